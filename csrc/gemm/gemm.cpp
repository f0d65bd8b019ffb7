#include "gemm/gemm.h"

#include <atomic>
#include <mutex>

#include "gemm/task.h"
#include "gemm/unpacked.h"

namespace halftile {
namespace {

// A signal handler may multiply on this thread while a task is paused in its poll, so a task takes
// the scratch away from the thread for as long as it runs.
class BorrowedScratch {
 public:
  BorrowedScratch()
      : home_(of_this_thread()), scratch_(home_ ? std::move(home_) : std::make_unique<Scratch>()) {}
  ~BorrowedScratch() { home_ = std::move(scratch_); }
  Scratch& operator*() const { return *scratch_; }

 private:
  static std::unique_ptr<Scratch>& of_this_thread() {
    thread_local std::unique_ptr<Scratch> scratch;
    return scratch;
  }

  std::unique_ptr<Scratch>& home_;
  std::unique_ptr<Scratch> scratch_;
};

// The kernel as the grid and the packing see it when it splits float32 weights into terms.
Multiplier reading_float32(Multiplier kernel) {
  kernel.b = Dtype::float32;
  kernel.k_step = 1;
  kernel.panels = 2;  // so that no two tasks share a float32 panel, which may be 64 columns wide
  return kernel;
}

}  // namespace

void gemm(Problem problem, const Multiplier& kernel, const GemmConfig& config, Executor& executor,
          Zones* zones, ForeignKernels foreign) {
  if (problem.m() == 0 || problem.n() == 0 || problem.members() == 0) return;
  problem.fold_batch();
  if (!foreign && streams_unpacked(problem, kernel)) {
    return stream_unpacked(problem, kernel, executor, zones);
  }
  const bool on_tiles = loads_tiles(kernel) && !foreign;
  GemmConfig limits = config;
  if (const Panels* b = problem.b[0].panels;
      b && b->is_compressed() && problem.m() > config.mc && !loads_tiles(kernel)) {
    // A slice is decoded again for each block of rows, so have fewer of those in the same cache.
    limits.mc *= 2;
    limits.kc = ceil_div(limits.kc, 2);
  }
  std::optional<Multiplier> splitting;
  if (problem.bf16_terms > 1 && problem.weight_dtype() == Dtype::float32) {
    splitting = reading_float32(kernel);
  }
  const Multiplier& reader = splitting ? *splitting : kernel;

  static std::atomic<std::uint64_t> calls = 0;
  const Call call{
      problem, reader,          config, foreign, Grid(problem, reader, limits, executor),
      ++calls, zones != nullptr};
  std::mutex zones_mutex;
  const auto run = [&](Size index, const Worker& worker) {
    const BorrowedScratch scratch;
    const auto driver = on_tiles ? run_on_tiles : run_on_vectors;
    const Zones own = driver(call, call.grid.block(index), *scratch, worker);
    if (!zones) return;
    const std::lock_guard lock(zones_mutex);
    zones->add(own, 1.0 / call.grid.threads());
  };
  executor.run(call.grid.tasks(), call.grid.threads(), std::cref(run));
}

}  // namespace halftile

#include "gemm/gemm.h"

#include <algorithm>
#include <cstring>
#include <mutex>

#include "gemm/convert.h"
#include "gemm/grid.h"
#include "gemm/quantize.h"
#include "gemm/side_work.h"

namespace halftile {
namespace {

// Which block of an operand a thread's scratch holds.
struct Kept {
  std::uint64_t call = 0;
  Size offset = 0;
  Size first = 0;
  bool operator==(const Kept&) const = default;
};

// Bounded by the config, whatever M and N are, and kept from call to call.
struct Scratch {
  Buffer a, row_scales, rotated, b[2], decoded, sums[2];
  Kept kept_a, kept_b;
};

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

// Long rows get an odd number of lines, so that they do not all fall into the same cache sets.
Size padded_stride(Size bytes) {
  return bytes <= 512 ? bytes : round_up(bytes, kCacheLine) | kCacheLine;
}

// For what must stay in L2. Small pages lie anywhere, and would crowd some of its sets.
char* in_huge_pages(Buffer& buffer, Size bytes) {
  return buffer.reserve(bytes > caches.l2 / 4 ? round_up(bytes, Buffer::kHugePage) : bytes);
}

// What the tasks of one product share.
struct Call {
  const Problem& problem;
  const Multiplier& kernel;
  Order order;
  ForeignKernels foreign;
  Grid grid;
  std::uint64_t number;
  Zones* zones;
  std::mutex zones_mutex = {};
};

// One block of the result, over all of K.
class Task {
 public:
  Task(const Call& call, const Block& block, Scratch& scratch)
      : call_(call),
        p_(call.problem),
        kernel_(call.kernel),
        grid_(call.grid),
        block_(block),
        scratch_(scratch),
        a_{call.number, block.a_offset, block.row},
        b_{call.number, block.b_offset, block.col},
        stopwatch_(call.zones) {}

  void run(const Worker& worker);
  const Zones& zones() const { return stopwatch_.zones(); }

 private:
  Matrix rows(Size k, Size depth) const {
    Matrix a = p_.a.block(block_.row, k, block_.rows, depth);
    a.data += block_.a_offset;
    return a;
  }

  Size left_stride(Size bytes) const {
    return loads_tiles(kernel_) ? bytes | kCacheLine : padded_stride(bytes);
  }

  // Part of an operand, ready for the kernel: rows of `a`, or panels of `b`.
  Source left_slice(Size k, Size depth);
  Source quantized_slice(Size k);
  Source right_slice(int operand, Size k, Size depth);

  // The panels that will be read after these.
  const char* next_panels(int operand, Size k, Size depth, Source panels) const;

  const Call& call_;
  const Problem& p_;
  const Multiplier& kernel_;
  const Grid& grid_;
  const Block block_;
  Scratch& scratch_;
  const Kept a_, b_;
  Stopwatch stopwatch_;
};

Source Task::left_slice(Size k, Size depth) {
  if (p_.is_quantized()) return quantized_slice(k);
  const Matrix a = rows(k, depth);
  const Size item = size_of(kernel_.a), padded = round_up(depth, kernel_.k_step);
  // Many rows far apart would fall into a few cache sets, so those are copied even as they are.
  const bool compact = block_.rows <= kernel_.mr || std::abs(a.row_stride) <= 2048 ||
                       (loads_tiles(kernel_) && grid_.keeps_a() && a.row_stride == p_.k() * item &&
                        a.row_stride % 2048);
  const bool aligned = (reinterpret_cast<std::uintptr_t>(a.data) | a.row_stride) % kCacheLine == 0;
  const bool placed = compact && !call_.foreign && (aligned || !loads_tiles(kernel_));
  if (a.dtype == kernel_.a && a.has_dense_rows() && depth == padded && placed) {
    return {a.data, a.row_stride};
  }

  const Size stride = left_stride(grid_.kc() * item), bytes = grid_.max_rows() * stride;
  const Size slices = grid_.keeps_a() ? ceil_div(p_.k(), grid_.kc()) : 1;
  char* to = in_huge_pages(scratch_.a, slices * bytes) + k / grid_.kc() % slices * bytes;
  if (scratch_.kept_a != a_) {
    scratch_.kept_a = {};
    copy_rows(a, kernel_.a, to, stride, *kernel_.routines);
    for (Size i = 0; i < a.rows && depth < padded; ++i) {
      std::memset(to + i * stride + depth * item, 0, (padded - depth) * item);
    }
    stopwatch_.lap(&Zones::convert);
  }
  return {to, stride};
}

// A row's scale depends on all of it, so whole rows are quantized at once.
Source Task::quantized_slice(Size k) {
  const Size stride = left_stride(round_up(p_.k(), kRotationBlock)),
             count = grid_.max_rows() * p_.terms();
  char* const codes = in_huge_pages(scratch_.a, count * stride);
  if (scratch_.kept_a != a_) {
    quantize_rows(rows(0, p_.k()), p_.terms(), kernel_, {codes, stride},
                  scratch_.row_scales.reserve<RowScale>(count), scratch_.rotated);
    scratch_.kept_a = a_;
    stopwatch_.lap(&Zones::convert);
  }
  return {codes + k, stride};
}

Source Task::right_slice(int operand, Size k, Size depth) {
  const Weights& b = p_.b[operand];
  if (b.panels) return {b.panels->at(block_.col, k), b.panels->panel_stride()};

  const Size stride = Layout::of(kernel_).panel_bytes(grid_.kc()) + kCacheLine;
  const Size bytes = grid_.max_cols() / kernel_.nr * stride;
  const Size slices = grid_.keeps_b() ? ceil_div(p_.k(), grid_.kc()) : 1;
  char* to = in_huge_pages(scratch_.b[operand], slices * bytes) + k / grid_.kc() % slices * bytes;
  if (scratch_.kept_b != b_) {
    scratch_.kept_b = {};
    Matrix plain = b.plain.block(block_.col, k, block_.cols, depth);
    plain.data += block_.b_offset;
    pack_block(plain, kernel_, to, stride);
    stopwatch_.lap(&Zones::pack);
  }
  return {to, stride};
}

// Panels run along K, and the next task most likely has the next columns.
const char* Task::next_panels(int operand, Size k, Size depth, Source panels) const {
  const Panels* next = p_.b[(operand + 1) % p_.operands].panels;
  if (!next) return panels.at(ceil_div(block_.cols, kernel_.nr), 0).data;
  if (operand + 1 < p_.operands) return next->at(block_.col, k);
  return k + depth < p_.k() ? next->at(block_.col, k + depth)
                            : next->at(block_.col + block_.cols, 0);
}

void Task::run(const Worker& worker) {
  stopwatch_.lap();
  const Size height = block_.rows * p_.terms(), panels = ceil_div(block_.cols, kernel_.nr);
  const Size sums_stride = padded_stride(grid_.max_cols() * sizeof(float));
  const Size sums_bytes = grid_.max_rows() * p_.terms() * sums_stride;
  Target sums[2] = {};
  for (int i = 0; i < p_.operands; ++i) {
    sums[i] = {scratch_.sums[i].reserve(sums_bytes), sums_stride};
    if (p_.k() == 0) std::memset(sums[i].data, 0, height * sums_stride);
  }
  if (p_.is_quantized()) quantized_slice(0);
  const RowScale* const row_scales =
      p_.is_quantized() ? scratch_.row_scales.data<RowScale>() : nullptr;
  const Source all_sums[] = {{sums[0].data, sums_stride}, {sums[1].data, sums_stride}};

  // A tile of a step or two leaves no time for other work.
  const bool on_the_side = loads_tiles(kernel_) && !call_.foreign && height > kernel_.mr &&
                           p_.k() * size_of(kernel_.a) > 2 * kCacheLine;
  const bool far =
      p_.k() > grid_.kc() && (sums_bytes * p_.operands > caches.l2 / 4 || !grid_.keeps_a());
  TileSideWork side_work(p_, *kernel_.routines, block_, all_sums[0], row_scales, far);
  // With nothing left to do to them, the last slice's sums go straight to the result.
  const bool direct = p_.out_dtype == Dtype::float32 && p_.is_bare() && p_.k() > 0 &&
                      block_.cols % kernel_.nr == 0 && !call_.foreign && !on_the_side;

  const SliceLoops loops{kernel_,          call_.order,
                         call_.foreign,    on_the_side ? &side_work : nullptr,
                         scratch_.decoded, stopwatch_};
  for (Size k = 0; k < p_.k(); k += grid_.kc()) {
    if (k > 0) worker.checkpoint();
    const Size depth = std::min(grid_.kc(), p_.k() - k);
    const Size padded = round_up(depth, p_.is_quantized() ? kRotationBlock : kernel_.k_step);
    const Size steps = padded * size_of(kernel_.a) / kCacheLine;
    const bool last = k + depth == p_.k();
    const Source a = left_slice(k, depth);
    if (on_the_side && !last && !grid_.keeps_a() && p_.a.has_dense_rows()) {
      const Matrix next = rows(k + depth, std::min(grid_.kc(), p_.k() - k - depth));
      side_work.rows_ahead = {{next.data, next.row_stride},
                              next.rows,
                              next.cols * size_of(next.dtype),
                              p_.operands * panels * ceil_div(height, kernel_.mr) *
                                  side_work.start_slice(false, steps)};
    }
    for (int i = 0; i < p_.operands; ++i) {
      const Source b = right_slice(i, k, depth);
      const Target c = direct && last ? p_.out_at(block_) : sums[i];
      const Panels* const stored = p_.b[i].panels;
      if (on_the_side) side_work.start_slice(last && i + 1 == p_.operands, steps);
      loops.multiply(
          {.whole = {.rows = static_cast<int>(height),
                     .panels = static_cast<int>(panels),
                     .depth = padded,
                     .a = a.data,
                     .a_stride = a.stride,
                     .b = b.data,
                     .panel_stride = b.stride,
                     .carry = k > 0 ? sums[i].data : nullptr,
                     .carry_stride = sums_stride,
                     .restart = p_.restart_sums,
                     .c = c.data,
                     .c_stride = c.stride,
                     .ahead = reinterpret_cast<std::uintptr_t>(next_panels(i, k, depth, b)),
                     .ahead_stride = b.stride},
           .cols = block_.cols,
           .compressed = stored && stored->is_compressed() ? stored : nullptr,
           .col = block_.col,
           .k = k});
      stopwatch_.lap(&Zones::multiply);
    }
  }
  if (on_the_side) {
    side_work.flush();
  } else if (!direct) {
    p_.finish(block_, all_sums, row_scales, *kernel_.routines);
  }
  stopwatch_.lap(&Zones::multiply);
  if (grid_.keeps_a()) scratch_.kept_a = a_;
  if (grid_.keeps_b()) scratch_.kept_b = b_;
}

}  // namespace

void gemm(Problem problem, const Multiplier& kernel, const GemmConfig& config, Executor& executor,
          Zones* zones, ForeignKernels foreign) {
  if (problem.m() == 0 || problem.n() == 0 || problem.members() == 0) return;
  problem.fold_batch();
  GemmConfig limits = config;
  if (const Panels* b = problem.b[0].panels;
      b && b->is_compressed() && problem.m() > config.mc && !loads_tiles(kernel)) {
    // A slice is decoded again for each block of rows, so have fewer of those in the same cache.
    limits.mc *= 2;
    limits.kc = ceil_div(limits.kc, 2);
  }
  static std::atomic<std::uint64_t> calls = 0;
  Call call{problem, kernel, config.order, foreign, Grid(problem, kernel, limits, executor),
            ++calls, zones};
  executor.run(call.grid.tasks(), call.grid.threads(), [&call](Size index, const Worker& worker) {
    const BorrowedScratch scratch;
    Task task(call, call.grid.block(index), *scratch);
    task.run(worker);
    if (!call.zones) return;
    const std::lock_guard lock(call.zones_mutex);
    call.zones->add(task.zones(), 1.0 / call.grid.threads());
  });
}

}  // namespace halftile

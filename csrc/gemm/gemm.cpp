#include "gemm/gemm.h"

#include <algorithm>
#include <cstring>

#include "gemm/convert.h"
#include "gemm/grid.h"

namespace halftile {
namespace {

// Bounded by the blocking, whatever M and N are, and kept from call to call.
struct Scratch {
  Buffer a;
  Buffer b[2];
  Buffer sums[2];
};

// Long rows get an odd line of padding, so that they do not all fall into the same cache sets.
Size padded_stride(Size bytes) { return bytes <= 512 ? bytes : bytes + kCacheLine; }

// Part of an operand, ready for the kernel: rows of `a`, or panels of `b`.
struct Slice {
  const char* data;
  Size stride;
};

// Which block a thread's scratch holds.
struct Kept {
  Size offset = 0;
  Size first = -1;
  bool operator==(const Kept&) const = default;
};

// One thread's part in one call.
class alignas(kCacheLine) Crew {
 public:
  Crew(const Problem& problem, const Multiplier& kernel, ForeignKernels foreign, const Grid& grid,
       bool timed)
      : p_(problem), kernel_(kernel), foreign_(foreign), grid_(grid), stopwatch_(timed) {}

  void run(const Block& block, Scratch& scratch, const Worker& worker);
  const Zones& zones() const { return stopwatch_.zones(); }

 private:
  Slice left_slice(const Block& block, Size k, Size depth, Buffer& buffer);
  Slice right_slice(const Block& block, const Weights& b, Size k, Size depth, Buffer& buffer);

  const Problem& p_;
  const Multiplier& kernel_;
  ForeignKernels foreign_;
  const Grid& grid_;
  Kept kept_a_;
  Kept kept_b_;
  Stopwatch stopwatch_;
};

Slice Crew::left_slice(const Block& block, Size k, Size depth, Buffer& buffer) {
  Matrix a = p_.a.block(block.row, k, block.rows, depth);
  a.data += block.a_offset;
  const Size item = size_of(kernel_.a), padded = round_up(depth, kernel_.k_step);
  // Many rows far apart would fall into a few cache sets, so those are copied even as they are.
  const bool compact = block.rows <= kernel_.mr || std::abs(a.row_stride) <= 2048;
  const bool aligned = (reinterpret_cast<std::uintptr_t>(a.data) | a.row_stride) % kCacheLine == 0;
  const bool placed = compact && !foreign_ && (aligned || !loads_tiles(kernel_));
  if (a.dtype == kernel_.a && a.has_dense_rows() && depth == padded && placed) {
    return {a.data, a.row_stride};
  }

  const Size stride = padded_stride(grid_.kc() * item), bytes = grid_.max_rows() * stride;
  const Size slices = grid_.keeps_a() ? ceil_div(p_.k(), grid_.kc()) : 1;
  char* to = buffer.reserve(slices * bytes) + k / grid_.kc() % slices * bytes;
  if (kept_a_ != Kept{block.a_offset, block.row}) {
    copy_rows(a, kernel_.a, to, stride, *kernel_.routines);
    for (Size i = 0; i < a.rows && depth < padded; ++i) {
      std::memset(to + i * stride + depth * item, 0, (padded - depth) * item);
    }
    stopwatch_.lap(&Zones::convert);
  }
  return {to, stride};
}

Slice Crew::right_slice(const Block& block, const Weights& b, Size k, Size depth, Buffer& buffer) {
  if (b.panels) return {b.panels->at(block.col, k), b.panels->panel_stride()};

  const Size stride = Layout::of(kernel_).panel_bytes(grid_.kc()) + kCacheLine;
  const Size bytes = grid_.max_cols() / kernel_.nr * stride;
  const Size slices = grid_.keeps_b() ? ceil_div(p_.k(), grid_.kc()) : 1;
  char* to = buffer.reserve(slices * bytes) + k / grid_.kc() % slices * bytes;
  if (kept_b_ != Kept{block.b_offset, block.col}) {
    Matrix plain = b.plain.block(block.col, k, block.cols, depth);
    plain.data += block.b_offset;
    pack_block(plain, kernel_, to, stride);
    stopwatch_.lap(&Zones::pack);
  }
  return {to, stride};
}

void Crew::run(const Block& block, Scratch& scratch, const Worker& worker) {
  stopwatch_.lap();
  char* const out =
      p_.out + block.out_offset + block.row * p_.out_stride + block.col * size_of(p_.out_dtype);
  const Size sums_stride = padded_stride(grid_.max_cols() * sizeof(float));
  char* sums[2] = {};
  for (int i = 0; i < p_.operands; ++i) {
    sums[i] = scratch.sums[i].reserve(grid_.max_rows() * sums_stride);
    if (p_.k() == 0) std::memset(sums[i], 0, block.rows * sums_stride);
  }
  // With nothing left to do to them, the last slice's sums go straight to the result.
  const bool direct = p_.out_dtype == Dtype::float32 && p_.operands == 1 && p_.scale == 1 &&
                      !p_.bias && p_.activation == Activation::none && p_.k() > 0 &&
                      block.cols % kernel_.nr == 0 && !foreign_;

  const SliceLoops loops{kernel_, grid_.order(), foreign_, stopwatch_};
  for (Size k = 0; k < p_.k(); k += grid_.kc()) {
    if (k > 0) worker.checkpoint();
    const Size depth = std::min(grid_.kc(), p_.k() - k);
    const bool last = k + depth == p_.k();
    const Slice a = left_slice(block, k, depth, scratch.a);
    for (int i = 0; i < p_.operands; ++i) {
      const Slice b = right_slice(block, p_.b[i], k, depth, scratch.b[i]);
      // Panels run along K, and the next task most likely has the next columns.
      const Panels* panels = p_.b[(i + 1) % p_.operands].panels;
      const bool same_k = i + 1 < p_.operands;
      const char* next = !panels  ? b.data + ceil_div(block.cols, kernel_.nr) * b.stride
                         : same_k ? panels->at(block.col, k)
                         : last   ? panels->at(block.col + block.cols, 0)
                                  : panels->at(block.col, k + depth);
      const Tile whole{.rows = static_cast<int>(block.rows),
                       .panels = static_cast<int>(ceil_div(block.cols, kernel_.nr)),
                       .depth = round_up(depth, kernel_.k_step),
                       .a = a.data,
                       .a_stride = a.stride,
                       .b = b.data,
                       .panel_stride = b.stride,
                       .carry = k > 0 ? sums[i] : nullptr,
                       .carry_stride = sums_stride,
                       .restart = p_.restart_sums,
                       .c = direct && last ? out : sums[i],
                       .c_stride = direct && last ? p_.out_stride : sums_stride,
                       .ahead = reinterpret_cast<std::uintptr_t>(next)};
      if (p_.b[i].coded()) {
        loops.multiply_coded({whole, block.cols}, *p_.b[i].coded(), block.col, k, scratch.b[i]);
      } else {
        loops.multiply({whole, block.cols});
      }
      stopwatch_.lap(&Zones::multiply);
    }
  }
  if (!direct) {
    p_.finish({sums[0], Dtype::float32, block.rows, block.cols, sums_stride, sizeof(float)},
              sums[1], block.col, out, *kernel_.routines);
  }
  stopwatch_.lap(&Zones::multiply);
  if (grid_.keeps_a()) kept_a_ = {block.a_offset, block.row};
  if (grid_.keeps_b()) kept_b_ = {block.b_offset, block.col};
}

// A signal handler may multiply on the calling thread while a call is paused in its poll, so the
// caller takes its scratch away from the thread for the length of the call.
thread_local Scratch thread_scratch;

class BorrowedScratch {
 public:
  BorrowedScratch() : scratch(std::move(thread_scratch)) {}
  ~BorrowedScratch() { thread_scratch = std::move(scratch); }
  Scratch scratch;
};

}  // namespace

void gemm(Problem problem, const Multiplier& kernel, Blocking limits, Executor& executor,
          Zones* zones, ForeignKernels foreign) {
  if (problem.m() == 0 || problem.n() == 0 || problem.members() == 0) return;
  problem.fold_batch();
  if (problem.b[0].coded() && problem.m() > limits.mc) {
    // A slice is decoded again for each block of rows, so have fewer of those in the same cache.
    limits.mc *= 2;
    limits.kc = ceil_div(limits.kc, 2);
  }
  const Grid grid(problem, kernel, limits, executor);

  BorrowedScratch own;
  std::vector<Crew> crews(grid.threads(), Crew(problem, kernel, foreign, grid, zones != nullptr));
  executor.run(grid.tasks(), grid.threads(), [&](Size task, const Worker& worker) {
    Scratch& scratch = worker.slot() == 0 ? own.scratch : thread_scratch;
    crews[worker.slot()].run(grid.block(task), scratch, worker);
  });

  if (!zones) return;
  for (const Crew& crew : crews) zones->add(crew.zones(), 1.0 / crews.size());
}

}  // namespace halftile

// What the two drivers share: a thread's scratch, and getting operands ready in it. A task is one
// block of the result, over all of K.
#pragma once

#include "base/executor.h"
#include "gemm/grid.h"
#include "gemm/slice.h"

namespace halftile {

// Which block of an operand a thread's scratch holds.
struct Kept {
  std::uint64_t call = 0;
  Size offset = 0;
  Size first = 0;
  bool operator==(const Kept&) const = default;
};

// Bounded by the config, whatever M and N are, and kept from call to call.
struct Scratch {
  Buffer a, row_scales, dense_rows, b[2], decoded, escapes, sums[2];
  Kept kept_a, kept_b;
};

// What the tasks of one product share.
struct Call {
  const Problem& problem;
  const Multiplier& kernel;  // in whose layout the right operands are, or will be packed
  const GemmConfig& config;
  ForeignKernels foreign;
  Grid grid;
  std::uint64_t number;
  bool timed;
};

struct RowCodes {
  Source codes;
  const RowScale* scales;
};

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
        stopwatch_(call.timed) {}

 protected:
  Matrix rows(Size k, Size depth) const {
    Matrix a = p_.a.block(block_.row, k, block_.rows, depth);
    a.data += block_.a_offset;
    return a;
  }

  // Room for the slice of the left operand that starts at `k`, and whether it is there already.
  std::pair<char*, bool> left_room(Size k, Size bytes);

  // A row's scale depends on all of it, so whole rows are quantized at once.
  RowCodes quantized_rows();

  // The panels of a slice of one right operand, and those that will be read after them.
  Source right_slice(int operand, Size k, Size depth);
  std::uintptr_t next_panels(int operand, Size k, Size depth, Source panels) const;

  // Leaves what the grid says to keep for this thread's next task.
  const Zones& end() {
    stopwatch_.lap(&Zones::multiply);
    if (grid_.keeps_a()) scratch_.kept_a = a_;
    if (grid_.keeps_b()) scratch_.kept_b = b_;
    return stopwatch_.zones();
  }

  const Call& call_;
  const Problem& p_;
  const Multiplier& kernel_;
  const Grid& grid_;
  const Block block_;
  Scratch& scratch_;
  const Kept a_, b_;
  Stopwatch stopwatch_;
};

// Long rows get an odd number of lines, so that they do not all fall into the same cache sets.
inline Size padded_stride(Size bytes) {
  return bytes <= 512 ? bytes : round_up(bytes, kCacheLine) | kCacheLine;
}

// The drivers. Another library's micro-kernels run under the first.
Zones run_on_vectors(const Call& call, const Block& block, Scratch& scratch, const Worker& worker);
Zones run_on_tiles(const Call& call, const Block& block, Scratch& scratch, const Worker& worker);

}  // namespace halftile

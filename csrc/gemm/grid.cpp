#include "gemm/grid.h"

#include <algorithm>

namespace halftile {
namespace {

// The most that a thread keeps of one operand. Past this, it converts again for each task.
constexpr Size kKeptBytes = 8 << 20;

// Multiply-adds that repay a thread. Reading a weight costs as much as a few rows do.
constexpr double kThreadGrain = 200e3;
constexpr Size kRowsPerRead = 4;

// Enough tasks that threads of unequal speed still finish together.
constexpr Size kTasksPerThread = 12;

}  // namespace

void fold_batch(Problem& p) {
  std::erase_if(p.batch, [](const BatchAxis& axis) { return axis.count == 1; });
  for (; !p.batch.empty() && p.batch.back().b_stride == 0; p.batch.pop_back()) {
    const BatchAxis& axis = p.batch.back();
    if (p.m() == 1) {
      p.a.row_stride = axis.a_stride;
      p.out_stride = axis.out_stride;
    } else if (axis.a_stride != p.m() * p.a.row_stride || axis.out_stride != p.m() * p.out_stride) {
      return;
    }
    p.a.rows *= axis.count;
  }
}

Grid::Grid(const Problem& p, const MatmulKernel& kernel, Blocking limits, const Executor& executor)
    : problem_(p), mr_(kernel.mr), row_tiles_(ceil_div(p.m(), kernel.mr)) {
  for (const BatchAxis& axis : p.batch) members_ *= axis.count;
  const Size depth = std::max<Size>(p.k(), 1);
  kc_ = round_up(ceil_div(depth, ceil_div(depth, limits.kc)), 2 * kCacheLine / 4);
  const double work = 1.0 * members_ * (p.m() + kRowsPerRead) * p.n() * depth * p.operands;
  threads_ = executor.threads_for(work, kThreadGrain);

  // Streaming kernels want several panels at once.
  col_unit_ = row_tiles_ == 1 ? round_up(64, kernel.nr) : kernel.nr;
  col_units_ = ceil_div(p.n(), col_unit_);
  row_blocks_ = ceil_div(row_tiles_, ceil_div(limits.mc, mr_));

  const Size blocks_wanted = threads_ == 1 ? 1 : ceil_div(kTasksPerThread * threads_, members_);
  const auto split_columns = [&](Size max_cols, Size at_least) {
    const Size blocks = std::max(ceil_div(col_units_, ceil_div(max_cols, col_unit_)), at_least);
    col_blocks_ = std::min(col_units_, blocks);
  };
  const bool packed = p.b[0].panels && p.b[p.operands - 1].panels;
  const Size keepable_cols = kKeptBytes / (depth * size_of(kernel.b) * p.operands);
  // Threads that share the short rows of a small result would fight over its cache lines.
  const bool by_rows = row_blocks_ > 1 || (p.n() <= 128 && p.m() >= p.n());
  if (!packed && by_rows && keepable_cols >= 4 * kernel.nr) {
    // Each thread packs columns of its own where there are enough, and rows make up the tasks.
    keeps_b_ = true;
    const Size max_cols = std::min(limits.nc, keepable_cols);
    const Size own = std::min(ceil_div(threads_, members_), ceil_div(p.n(), 128));
    split_columns(max_cols, round_up(ceil_div(p.n(), max_cols), own));
    const Size finest = std::min(row_tiles_, round_up(ceil_div(row_tiles_, 6), threads_));
    row_blocks_ = std::max(row_blocks_, std::min(finest, ceil_div(blocks_wanted, col_blocks_)));
  } else {
    keeps_a_ = max_rows() * depth * size_of(kernel.a) <= kKeptBytes;
    const Size narrowest = keeps_a_ ? 32 : 128;
    split_columns(limits.nc,
                  std::min(ceil_div(blocks_wanted, row_blocks_), ceil_div(p.n(), narrowest)));
    if (tasks() < threads_) {
      row_blocks_ = std::min(row_tiles_, ceil_div(threads_, members_ * col_blocks_));
    }
    keeps_a_ = keeps_a_ && col_blocks_ > 1;
  }
}

Block Grid::block(Size task) const {
  const Size inner = keeps_b_ ? row_blocks_ : col_blocks_;
  const Size outer = keeps_b_ ? col_blocks_ : row_blocks_;
  const Size i = keeps_b_ ? task % inner : task / inner % outer;
  const Size j = keeps_b_ ? task / inner % outer : task % inner;
  const auto row = [&](Size at) {
    return std::min(problem_.m(), row_tiles_ * at / row_blocks_ * mr_);
  };
  const auto col = [&](Size at) {
    return std::min(problem_.n(), col_units_ * at / col_blocks_ * col_unit_);
  };

  Block block{0, 0, 0, row(i), row(i + 1) - row(i), col(j), col(j + 1) - col(j)};
  Size member = task / (inner * outer);
  for (auto axis = problem_.batch.rbegin(); axis != problem_.batch.rend(); ++axis) {
    const Size at = member % axis->count;
    member /= axis->count;
    block.a_offset += at * axis->a_stride;
    block.b_offset += at * axis->b_stride;
    block.out_offset += at * axis->out_stride;
  }
  return block;
}

}  // namespace halftile

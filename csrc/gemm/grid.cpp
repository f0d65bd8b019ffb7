#include "gemm/grid.h"

#include <algorithm>

namespace halftile {
namespace {

// The most that a thread keeps of one operand. Past this, it converts again for each task.
constexpr Size kKeptBytes = 8 << 20;

// Multiply-adds that repay a thread. Reading a weight costs as much as a few rows do.
constexpr double kThreadGrain = 200e3;
constexpr Size kRowsPerRead = 4;

// What even an empty row takes, and an empty member of a batch, in multiply-adds.
constexpr double kRowCost = 100, kMemberCost = 4000;

// Enough tasks that threads of unequal speed still finish together.
constexpr Size kTasksPerThread = 12;

// With fewer tasks than this for each thread, an uneven last round costs over a tenth of the time.
constexpr Size kFewRounds = 8;

// Multiply-adds, with the reading of the weights and the fixed costs counted in, over those that
// repay a thread.
double thread_shares(const Problem& p) {
  const double products = 1.0 * (p.m() + kRowsPerRead) * p.n() * std::max<Size>(p.k(), 1);
  return p.members() * (products * p.operands + kRowCost * p.m() + kMemberCost) / kThreadGrain;
}

}  // namespace

bool repays_threads(const Problem& p) { return thread_shares(p) >= 2; }

int threads_for(const Problem& p, const Executor& executor) {
  return executor.threads_for(thread_shares(p), 1);
}

Grid::Grid(const Problem& p, const MatmulKernel& kernel, const GemmConfig& limits,
           const Executor& executor)
    : problem_(p),
      mr_(kernel.mr / p.terms()),
      row_tiles_(ceil_div(p.m(), mr_)),
      members_(p.members()) {
  const Size depth = std::max<Size>(p.k(), 1);
  kc_ = round_up(ceil_div(depth, ceil_div(depth, limits.kc)), kDepthUnit);
  const double shares = thread_shares(p);
  threads_ = threads_for(p, executor);

  // Streaming kernels want several panels at once, unless that leaves threads without a second
  // task.
  const Size streamed = round_up(threads_ > 1 && p.n() < 2 * 64 * threads_ ? 32 : 64, kernel.nr);
  col_unit_ = row_tiles_ == 1 && !loads_tiles(kernel) ? streamed : kernel.panels * kernel.nr;
  col_units_ = ceil_div(p.n(), col_unit_);
  row_blocks_ = ceil_div(row_tiles_, ceil_div(limits.mc, kernel.mr));

  const Size tasks_each = std::clamp<double>(shares / threads_, 2, kTasksPerThread);
  const Size blocks_wanted = threads_ == 1 ? 1 : ceil_div(tasks_each * threads_, members_);
  const auto split_columns = [&](Size max_cols, Size at_least) {
    const Size blocks = std::max(ceil_div(col_units_, ceil_div(max_cols, col_unit_)), at_least);
    col_blocks_ = std::min(col_units_, blocks);
  };
  const Size keepable_cols = kKeptBytes / (depth * size_of(kernel.b) * p.operands);
  // Threads that share the short rows of a small result would fight over its cache lines.
  const bool by_rows = row_blocks_ > 1 || (p.n() <= 128 && p.m() >= p.n());
  if (!p.only_panels.empty()) {
    col_unit_ = kernel.nr;
    band_ = col_blocks_ = col_units_ = std::ssize(p.only_panels);
    keeps_a_ = p.is_quantized();
  } else if (!p.is_packed() && by_rows && limits.split != Split::rows &&
             keepable_cols >= 4 * col_unit_) {
    // Each thread packs columns of its own where there are enough, and rows make up the tasks.
    keeps_b_ = true;
    const Size max_cols = std::min(limits.nc, keepable_cols);
    const Size own = std::min(ceil_div(threads_, members_), ceil_div(p.n(), 128));
    split_columns(max_cols, round_up(ceil_div(p.n(), max_cols), own));
    const Size finest = std::min(row_tiles_, round_up(ceil_div(row_tiles_, 6), threads_));
    row_blocks_ = std::max(row_blocks_, std::min(finest, ceil_div(blocks_wanted, col_blocks_)));
    band_ = 1;
  } else {
    if (limits.split == Split::rows) {
      row_blocks_ = std::min(row_tiles_, round_up(row_blocks_, threads_));
    }
    // Rows that do not stay in L2 come from afar for each task, which must be wide to repay that.
    const Size a_bytes = max_rows() * p.terms() * depth * size_of(kernel.a);
    const bool resident = a_bytes <= caches.l2 * 3 / 4;
    keeps_a_ = resident || p.is_quantized() || (a_bytes <= kKeptBytes && !loads_tiles(kernel));
    const Size narrowest = resident ? 32 : loads_tiles(kernel) ? limits.nc : 128;
    split_columns(limits.nc,
                  std::min(ceil_div(blocks_wanted, row_blocks_), ceil_div(p.n(), narrowest)));
    if (!resident && row_blocks_ % threads_ != 0)
      split_columns(limits.nc, round_up(col_blocks_, threads_));
    if (tasks() < threads_) {
      row_blocks_ = std::min(row_tiles_, ceil_div(threads_, members_ * col_blocks_));
    }
    band_ = col_blocks_;
    if (limits.split == Split::columns && round_up(col_blocks_, threads_) <= col_units_) {
      band_ = ceil_div(col_blocks_, threads_);
      col_blocks_ = band_ * threads_;
    }
    keeps_a_ = keeps_a_ && col_blocks_ > 1;
    even_out_rounds();
  }
}

// With a few tasks for each thread, the last round may leave most threads idle: 36 tasks take 32
// threads as long as 64 would. Shorter blocks can fill the rounds, but each reads the weights.
void Grid::even_out_rounds() {
  if (threads_ == 1 || tasks() >= kFewRounds * threads_) return;
  const auto duration = [&](Size row_blocks) {
    const Size rounds = ceil_div(members_ * row_blocks * col_blocks_, threads_);
    return rounds * (ceil_div(row_tiles_, row_blocks) * mr_ + 2 * kRowsPerRead);
  };
  const Size most =
      std::min(row_tiles_, ceil_div(2 * kFewRounds * threads_, members_ * col_blocks_));
  for (Size more = row_blocks_ + 1; more <= most; ++more) {
    if (duration(more) < 0.95 * duration(row_blocks_)) row_blocks_ = more;
  }
}

Block Grid::block(Size task) const {
  const Size per_member = row_blocks_ * col_blocks_, per_band = row_blocks_ * band_;
  const Size i = task % per_band / band_;
  const Size j = task % per_member / per_band * band_ + task % band_;
  const auto row = [&](Size at) {
    return std::min(problem_.m(), row_tiles_ * at / row_blocks_ * mr_);
  };
  const auto col = [&](Size at) {
    return std::min(problem_.n(), col_units_ * at / col_blocks_ * col_unit_);
  };

  const Size first = problem_.only_panels.empty() ? col(j) : problem_.only_panels[j] * col_unit_;
  const Size end =
      problem_.only_panels.empty() ? col(j + 1) : std::min(problem_.n(), first + col_unit_);
  return {problem_.member(task / per_member), row(i), row(i + 1) - row(i), first, end - first};
}

}  // namespace halftile

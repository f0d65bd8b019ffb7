// How a product is cut into tasks. A task owns a block of the result and all of its K, so threads
// never share a sum and never wait for each other.
#pragma once

#include "gemm/problem.h"

namespace halftile {

bool repays_threads(const Problem& problem);
int threads_for(const Problem& problem, const Executor& executor);

class Grid {
 public:
  Grid(const Problem& problem, const MatmulKernel& kernel, const GemmConfig& limits,
       const Executor& executor);

  int threads() const { return threads_; }
  Size tasks() const { return members_ * row_blocks_ * col_blocks_; }
  Block block(Size task) const;

  Size max_rows() const { return ceil_div(row_tiles_, row_blocks_) * mr_; }
  Size max_cols() const { return ceil_div(col_units_, col_blocks_) * col_unit_; }
  Size kc() const { return kc_; }

  // Consecutive tasks share one operand's block, and a thread keeps its converted copy between
  // them. That is the right operand if it needs packing, and else the left one.
  bool keeps_a() const { return keeps_a_; }
  bool keeps_b() const { return keeps_b_; }

 private:
  void even_out_rounds();

  const Problem& problem_;
  Size mr_;
  Size col_unit_;
  Size row_tiles_;
  Size col_units_;
  Size members_;
  Size row_blocks_;
  Size col_blocks_;
  Size band_;  // tasks go through the rows of this many blocks of columns before the next
  Size kc_;
  int threads_;
  bool keeps_a_ = false;
  bool keeps_b_ = false;
};

}  // namespace halftile

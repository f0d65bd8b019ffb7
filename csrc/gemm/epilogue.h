// The end of a task: from a block's sums to the result.
#pragma once

#include "gemm/weight.h"

namespace halftile {

struct BlockEpilogue {
  const Problem& problem;
  const MatmulRoutines& routines;
  const Block& block;
  Target first_sums;           // of the first operand, if there are two
  const RowScale* row_scales;  // if quantized

  // Finishes a part of the block, from the last operand's sums for that part. Rows are counted as
  // the kernel counts them, with one for each term.
  void finish(Size row, Size rows, Size col, Size cols, Target last_sums) const {
    const int terms = problem.terms();
    Target sums[2] = {last_sums, {}};
    if (problem.operands == 2) {
      sums[0] = first_sums.at(row, col * sizeof(float));
      sums[1] = last_sums;
    }
    const int shift = terms - 1;
    const Block part{block, block.row + (row >> shift), rows >> shift, block.col + col, cols};
    for (int i = 0; row_scales && i < problem.operands; ++i) {
      routines.dequantize({part.rows, cols, terms, sums[i], row_scales + row,
                           problem.b[i].packed->scales().data() + part.col});
    }
    problem.finish(part, {sums[0].data, sums[0].stride * terms},
                   {sums[1].data, sums[1].stride * terms}, routines);
  }
};

}  // namespace halftile

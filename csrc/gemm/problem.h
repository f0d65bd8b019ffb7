#pragma once

#include <vector>

#include "base/matrix.h"
#include "gemm/panels.h"

namespace halftile {

// An (N, K) right operand. With `panels`, only the shape of `plain` counts.
struct Weights {
  Matrix plain;
  const Panels* panels = nullptr;
};

// One axis of a batch. A stride of zero broadcasts the operand along it.
struct BatchAxis {
  Size count;
  Size a_stride;
  Size b_stride;
  Size out_stride;
};

// out = activation(scale * a @ b[0].T + bias), times a @ b[1].T when there are two right operands.
// Operands are float32 or BF16, with any strides. `out` has dense rows and overlaps no input.
struct Problem {
  Matrix a;
  Weights b[2];
  int operands = 1;

  char* out = nullptr;
  Dtype out_dtype = Dtype::float32;
  Size out_stride = 0;

  std::vector<BatchAxis> batch;  // outermost first

  float scale = 1;
  const float* bias = nullptr;
  Activation activation = Activation::none;

  // Sum each K block from zero. The error then grows with the block's length, not with K, but the
  // bits depend on the blocking.
  bool restart_sums = false;

  Size m() const { return a.rows; }
  Size n() const { return b[0].plain.rows; }
  Size k() const { return a.cols; }
};

// Upper limits on a task's block. Unless sums restart, they change the speed and never the bits.
struct Blocking {
  Size mc;
  Size nc;
  Size kc;
};

}  // namespace halftile

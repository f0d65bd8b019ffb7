#pragma once

#include <vector>

#include "base/matrix.h"
#include "gemm/panels.h"

namespace halftile {

class Reordered;

// An (N, K) right operand. When it is packed, only the shape of `plain` counts.
struct Weights {
  Matrix plain;
  const Panels* panels = nullptr;
  const Reordered* reordered = nullptr;  // for oneDNN's primitive only

  const CodedPanels* coded() const { return panels ? panels->coded() : nullptr; }
};

// One axis of a batch. A stride of zero broadcasts the operand along it.
struct BatchAxis {
  Size count;
  Size a_stride;
  Size b_stride;
  Size out_stride;
};

// Where one product of a batch lies, in bytes.
struct Member {
  Size a_offset = 0;
  Size b_offset = 0;
  Size out_offset = 0;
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

  Size members() const;
  Member member(Size index) const;

  // Merges batch axes into M where the right operand is the same along them.
  void fold_batch();

  // Writes a block of the result, whose first column is `col`, from float32 sums. `factors` are
  // the second operand's, with the same stride, or null.
  void finish(const Matrix& sums, const char* factors, Size col, char* to,
              const MatmulRoutines& routines) const;
};

// Which operand stays in L1 while the other passes over it from L2.
enum class Order { panels_outer, rows_outer };

// What each thread has to itself. `any` leaves it to the shape.
enum class Split { any, rows, columns };

// Upper limits on a task's block, and the order of the work. Unless sums restart, they change the
// speed and never the bits.
struct Blocking {
  Size mc;
  Size nc;
  Size kc;
  Order order = Order::panels_outer;
  Split split = Split::any;
};

}  // namespace halftile

#pragma once

#include "base/types.h"

namespace halftile {

// A borrowed two-dimensional view. Strides are in bytes, and may be zero or negative.
struct Matrix {
  const char* data = nullptr;
  Dtype dtype = Dtype::float32;
  Size rows = 0;
  Size cols = 0;
  Size row_stride = 0;
  Size col_stride = 0;

  bool operator==(const Matrix&) const = default;

  const char* row(Size i) const { return data + i * row_stride; }
  bool has_dense_rows() const { return col_stride == size_of(dtype) || cols <= 1; }
  Matrix transposed() const { return {data, dtype, cols, rows, col_stride, row_stride}; }

  Matrix block(Size first_row, Size first_col, Size n_rows, Size n_cols) const {
    return {row(first_row) + first_col * col_stride, dtype, n_rows, n_cols, row_stride, col_stride};
  }
};

}  // namespace halftile

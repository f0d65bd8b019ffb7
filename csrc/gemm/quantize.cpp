#include "gemm/quantize.h"

#include <algorithm>

#include "gemm/convert.h"

namespace halftile {

float rotate_row(const Matrix& row, float* to, const MatmulRoutines& routines) {
  const Size depth = round_up(row.cols, kRotationBlock);
  if (row.dtype == Dtype::float32 && row.has_dense_rows() && depth == row.cols) {
    return routines.rotate(row.data, to, depth);
  }
  char* const clean = reinterpret_cast<char*>(to);
  copy_rows(row, Dtype::float32, clean, 0, routines);
  std::fill(to + row.cols, to + depth, 0.f);
  return routines.rotate(clean, to, depth);
}

void quantize_rows(const Matrix& rows, int terms, const Multiplier& kernel, Target codes,
                   RowScale* scales, Buffer& scratch) {
  const Size depth = round_up(rows.cols, kRotationBlock);
  float* const values = scratch.reserve<float>(depth);
  for (Size i = 0; i < rows.rows; ++i) {
    Steps steps(rotate_row(rows.block(i, 0, 1, rows.cols), values, *kernel.routines),
                kernel.a_levels);
    for (int term = 0; term < terms; ++term) {
      char* const to = codes.at(i * terms + term, 0).data;
      const std::int32_t total =
          kernel.routines->quantize(values, steps.factor, term + 1 < terms, to, depth);
      *scales++ = {steps.scale, kernel.b_zero * total};
      steps.factor = 2 * kernel.a_levels;  // what is left is within half a step
      steps.scale /= steps.factor;
    }
  }
}

}  // namespace halftile

// Real rows as bytes, for the integer kernels.
//
// One scale for a whole row lets a kernel sum integers along all of K, at full speed, but a single
// outlier would then coarsen the rest. So both operands are first rotated, by a Walsh-Hadamard
// transform of each 64 values. That keeps every product, and spreads an outlier over its block.
#pragma once

#include "base/buffer.h"
#include "base/matrix.h"
#include "kernels/registry.h"

namespace halftile {

// Past this, integer sums could overflow.
inline constexpr Size kMostQuantizedDepth = 1 << 16;

// The transform lengthens a row by this much.
inline constexpr float kRotationGain = 8;

// Even steps up to a rotated row's largest magnitude. NaN and infinity carry over to the scale.
struct Steps {
  Steps(float largest, int levels)
      : factor(largest > 0x1p-120f ? levels / largest : 0),
        scale(largest / (levels * kRotationGain)) {}

  float factor;  // from a rotated value to its code
  float scale;   // from a code to a value under the normalised transform
};

// Rotates a float32 or BF16 row into whole blocks, and returns its largest magnitude.
float rotate_row(const Matrix& row, float* to, const MatmulRoutines& routines);

// Writes `terms` rows of codes and as many scales for each row, found from that row alone.
void quantize_rows(const Matrix& rows, int terms, const Multiplier& kernel, Target codes,
                   RowScale* scales, Buffer& scratch);

}  // namespace halftile

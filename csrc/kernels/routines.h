// The vector loops around a matmul kernel. They are written once, in simd/, and compiled for each
// vector width.
#pragma once

#include "base/types.h"
#include "kernels/compressed.h"

namespace halftile {

// The last is within 2.3e-4 of GELU at a third of the cost, for a model that rounds its results.
enum class Activation { none, relu, gelu, gelu_tanh, silu, gelu_coarse };

// Quantized operands are rotated in blocks of this many along K. See gemm/quantize.h.
inline constexpr Size kRotationBlock = 64;

// What turns a row of integer sums back into real numbers. A row of the left operand is one or two
// rows of codes, its terms, of which the second holds what the first rounded away.
struct RowScale {
  float scale;
  std::int32_t offset;  // in the sums, from the right operand's zero point
};

// Rows of activation(scale * sums + bias) * factors + residual, rounded once to `dtype`. The inputs
// are float32, and those after `sums` may be null.
struct Epilogue {
  Size cols;
  Source sums;
  float scale;
  const float* bias;
  Activation activation;
  Source factors;
  Source residual;
  Target out;  // may be `sums` or `residual`
  Dtype dtype;

  // With terms, the sums and the factors are int32, and have a row for each term.
  int terms = 0;
  const RowScale* row_scales = nullptr;
  const float* sum_scales = nullptr;  // of each column
  const float* factor_scales = nullptr;
};

// Whole panels of whole words, copied from a plain matrix of the same type.
struct PanelCopy {
  const char* from;
  Size stride;
  Size panels;
  Size words;  // along K
  int nr;
  char* to;
  Size panel_stride;
};

struct MatmulRoutines {
  // Between BF16 and float32. `narrow` rounds to nearest even and keeps subnormals.
  void (*widen)(const char* from, char* to, Size count);
  void (*narrow)(const char* from, char* to, Size count);

  void (*pack_transposing)(const PanelCopy& copy);  // any type, contiguous along K
  void (*pack_float32)(const PanelCopy& copy);      // contiguous along N
  void (*pack_bfloat16)(const PanelCopy& copy);     // contiguous along N

  // Compresses one unit of BF16, and says whether the table, whose bytes all differ, sufficed.
  bool (*encode)(const char* from, const std::uint8_t* table, char* to);
  Decode decode_bfloat12;
  Decode decode_int4;

  // The Walsh-Hadamard transform of each block, not normalised. Returns the largest magnitude, or
  // NaN if there is one. `from` is float32, and may be `to`.
  float (*rotate)(const char* from, float* to, Size count);
  // Rounds values * factor to signed bytes, and returns their total. With `keep_rest`, the values
  // become what was rounded away. `count` is a whole number of blocks.
  std::int32_t (*quantize)(float* values, float factor, bool keep_rest, char* to, Size count);

  void (*finish)(const Epilogue& block, Size first_row, Size rows);

  // Reads memory as fast as a thread can, to measure the bandwidth.
  std::uint32_t (*read)(const char* from, Size bytes);
};

}  // namespace halftile

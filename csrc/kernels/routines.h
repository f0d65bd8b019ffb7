// The vector loops around a matmul kernel. They are written once, in simd/, and compiled for each
// vector width.
#pragma once

#include "base/types.h"

namespace halftile {

enum class Activation { none, relu, gelu, gelu_tanh, silu };

// One row of activation(scale * sums + bias) * factors, rounded once to `dtype`.
struct Epilogue {
  const float* sums;
  float scale;
  const float* bias;  // or null
  Activation activation;
  const float* factors;  // or null
  char* out;             // may be `sums`
  Dtype dtype;
  Size count;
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

// Coded BF16 comes in units of three cache lines: the values' low bytes, and for each high byte a
// 4-bit code into a table. See gemm/coded.h.
inline constexpr Size kCodedUnit = 128;  // values
inline constexpr Size kCodedUnitBytes = 3 * kCacheLine;
inline constexpr int kCodes = 16;

struct Decoding {
  const char* from;
  Size from_stride;
  char* to;
  Size to_stride;
  Size panels;
  Size units;  // in each panel
  const std::uint8_t* table;
  const char* ahead;  // a line is prefetched for each unit, from here on and `from_stride` apart
};

struct MatmulRoutines {
  // Between BF16 and float32. `narrow` rounds to nearest even and keeps subnormals.
  void (*widen)(const char* from, char* to, Size count);
  void (*narrow)(const char* from, char* to, Size count);

  void (*pack_transposing)(const PanelCopy& copy);  // any type, contiguous along K
  void (*pack_float32)(const PanelCopy& copy);      // contiguous along N
  void (*pack_bfloat16)(const PanelCopy& copy);     // contiguous along N

  // Codes one unit, and says whether the table, whose bytes all differ, had every high byte.
  bool (*encode)(const char* from, const std::uint8_t* table, char* to);
  void (*decode)(const Decoding& job);

  void (*finish)(const Epilogue& row);

  // Reads memory as fast as a thread can, to measure the bandwidth.
  std::uint32_t (*read)(const char* from, Size bytes);
};

}  // namespace halftile

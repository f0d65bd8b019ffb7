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

struct MatmulRoutines {
  // Between BF16 and float32. `narrow` rounds to nearest even and keeps subnormals.
  void (*widen)(const char* from, char* to, Size count);
  void (*narrow)(const char* from, char* to, Size count);

  void (*pack_transposing)(const PanelCopy& copy);  // any type, contiguous along K
  void (*pack_float32)(const PanelCopy& copy);      // contiguous along N
  void (*pack_bfloat16)(const PanelCopy& copy);     // contiguous along N

  void (*finish)(const Epilogue& row);

  // Reads memory as fast as a thread can, to measure the bandwidth.
  std::uint32_t (*read)(const char* from, Size bytes);
};

}  // namespace halftile

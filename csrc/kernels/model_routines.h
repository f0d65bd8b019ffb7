// The vector loops between a model's products. They are written once, in simd/, and compiled for
// each vector width. Each takes a row alone, so a row's bits cannot depend on its batch.
#pragma once

#include "base/types.h"

namespace halftile {

// Attention sums over whole groups of this many positions, which is AMX's step along K in BF16.
inline constexpr Size kPositionUnit = 32;

// normalised(x) * weight + bias. Either result may be null, and `wide` may be `x` or `bias`.
struct Norm {
  const float* x;
  Size count;
  const float* weight;
  const float* bias;  // or null
  float epsilon;
  float* wide;
  char* narrow = nullptr;  // the same values, rounded to BF16
};

// Float32 rows of keys or values, on their way into the panels that kernel.h describes.
struct PanelRows {
  const char* from;
  Size stride;
  Size first;  // the first row's position in the panels
  Size rows;
  Size cols;
  Dtype dtype;  // of the panels
  int nr;
  char* to;
  Size panel_stride;
};

// Softmax weights before their division, from scale * scores, softly capped, plus a bias.
struct Softmax {
  float* scores;  // overwritten
  Size count;     // a multiple of kPositionUnit
  Size first;     // weights outside [first, end) are zero, whatever their scores
  Size end;
  float scale;        // above zero
  float soft_cap;     // or zero
  const float* bias;  // of the score at `first`, or null
  char* weights;      // may be `scores`
  Dtype dtype;
};

// What Softmax's weights must be multiplied by, as a power of two, and their sum.
struct SoftmaxTotals {
  float exponent;
  float sum;
};

// Joins sums of values, each under the weights of its own Softmax, into one weighted mean.
struct Merge {
  const char* sums;    // float32
  const char* totals;  // SoftmaxTotals
  Size stride;         // between parts, for both
  Size parts;
  Size count;
  char* out;
  Dtype dtype;
};

// The same weights as Softmax's, but for a factor, for consecutive queries that see the same keys.
// Rows are read and written up to a multiple of kPositionUnit, and the weights there are zero.
struct SoftmaxRows {
  Size rows;
  Size count;
  Target scores;  // float32; may be overwritten
  float scale;
  const float* bias;  // of the first row, or null. Each later row's begins one place earlier.
  Target weights;
  Dtype dtype;
  float* inverse_sums;
};

// Float32 rows, each times a factor of its own.
struct ScaledRows {
  Size rows;
  Size cols;
  Source from;
  const float* factors;
  Target to;
  Dtype dtype;
};

struct ModelRoutines {
  void (*rms_norm)(const Norm& row);
  void (*layer_norm)(const Norm& row);

  // Turns each pair (x[i], x[half + i]) by its angle.
  void (*rotate)(float* x, const float* cosines, const float* sines, Size half);

  // x = cap * tanh(x / cap)
  void (*soft_cap)(float* x, Size count, float cap);

  // The largest value that is not NaN, or minus infinity.
  float (*largest)(const float* x, Size count);

  // A key is a column of its panel. Values lie along K, and zeros follow the last one up to a
  // multiple of kPositionUnit.
  void (*store_keys)(const PanelRows& keys);
  void (*store_values)(const PanelRows& values);

  SoftmaxTotals (*softmax)(const Softmax& row);
  void (*merge)(const Merge& row);

  void (*softmax_rows)(const SoftmaxRows& block);
  void (*scale_rows)(const ScaledRows& block);
};

struct MatmulRoutines;

// Those of the same vector width.
const ModelRoutines& model_routines(const MatmulRoutines& beside);

}  // namespace halftile

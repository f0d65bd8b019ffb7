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

// The cosines and sines of position * frequencies, times a factor.
struct RotaryAngles {
  float position;
  const float* frequencies;
  Size count;
  float factor;
  float* cosines;
  float* sines;
};

// The positions [first, end) that a query sees.
struct Seen {
  Size first = 0;
  Size end = 0;
};

// What a row's weights must be multiplied by, as a power of two, and their sum.
struct SoftmaxTotals {
  float exponent;
  float sum;
};

// Whether weights that were made with no score subtracted have stayed well within range.
static constexpr bool is_safe_sum(float sum) { return sum > 0x1p-40f && sum < 0x1p100f; }

// Softmax weights before their division, from scale * scores, softly capped, plus a bias.
struct Softmax {
  Size rows;
  Size count;         // a multiple of kPositionUnit
  const Seen* seen;   // of each row. Its other weights are zero, whatever their scores.
  Target scores;      // float32; may be overwritten
  float scale;        // above zero
  float soft_cap;     // or zero
  const float* bias;  // of the first row, or null. Each later row's begins one place earlier.
  Target weights;
  Dtype dtype;
  Target totals;  // a row's SoftmaxTotals
};

// Some queries, at most a tile's, against the first positions of one head's panels.
struct AttentionStrip {
  Size rows;
  Size depth;  // of a query and a key
  Size positions;
  Size value_panels;
  Source queries;
  const Seen* seen;  // of each query
  Source keys;
  Source values;
  float scale;
  Size distance;  // to prefetch ahead of the panels, or zero
  Target sums;    // of the weighted values, in float32
  Target totals;  // a row's SoftmaxTotals
};

// Float32 sums of weighted values, each row divided by the sum of its weights.
struct DividedRows {
  Size rows;
  Size cols;
  Source from;
  const SoftmaxTotals* totals;
  Target to;
  Dtype dtype;
};

// Joins sums of values, each under the weights of its own Softmax, into one weighted mean.
struct Merge {
  const char* sums;  // float32
  char* totals;      // SoftmaxTotals; overwritten
  Size stride;       // between parts, for both
  Size parts;
  Size count;
  char* out;
  Dtype dtype;
};

struct ModelRoutines {
  void (*rms_norm)(const Norm& row);
  void (*layer_norm)(const Norm& row);

  void (*rotary_angles)(const RotaryAngles& position);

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

  void (*softmax)(const Softmax& strip);
  void (*divide_rows)(const DividedRows& strip);
  void (*merge)(const Merge& row);
};

struct MatmulRoutines;

// Those of the same vector width.
const ModelRoutines& model_routines(const MatmulRoutines& beside);

}  // namespace halftile

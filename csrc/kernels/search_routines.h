// The vector loops around a filter kernel, compiled for each vector width.
//
// The float64 sums here define "exact". Term i goes to lane i % 16, and the lanes are added from
// left to right, with no fused multiply-add, so every instruction set gives the same bits.
#pragma once

#include "kernels/filter.h"
#include "kernels/routines.h"

namespace halftile {

inline constexpr int kSumLanes = 16;
inline constexpr int kSiftColumns = 32;

// For rows stored in one type. `query` and `to` are float64.
struct RowRoutines {
  // Returns the largest magnitude, or NaN if a value is not finite.
  double (*widen)(const char* row, Size count, double* to);
  double (*squared_distance)(const double* query, const char* row, Size count);
  double (*dot)(const double* query, const char* row, Size count);
  double (*dot_and_square)(const double* query, const char* row, Size count, double* square);
};

// How a filter's operand is rounded.
struct Coding {
  Dtype dtype;
  int levels;      // for integers
  int zero_point;  // likewise
};

// A rounded row is `scale` times its codes. Sums are float32, except those over integers.
struct Rounded {
  float scale;
  double square;    // of its norm
  double residual;  // the square of the distance to the row before rounding
  std::int32_t code_sum;
};

struct SearchRoutines {
  RowRoutines rows[6];  // by Dtype

  // A box is `count` lower edges and then `count` upper ones.
  void (*extend_box)(const double* x, Size count, double* box);
  // The squared distance to the box's nearest point. It is at most that to any row inside.
  double (*box_gap)(const double* query, const double* box, Size count);
  // The largest product with any point of the box. It is at least that with any row inside.
  double (*box_dot)(const double* query, const double* box, Size count);

  // The arrays of the rest are padded with zeros to a multiple of kSumLanes, as is `count`.

  void (*scale)(double* x, Size count, double factor);
  // z = float32(scale * (x - centre)). Returns the largest magnitude.
  float (*shift)(const double* x, const double* centre, double scale, Size count, float* z);
  Rounded (*round)(const float* z, float largest, Size count, Coding coding, char* codes);
  // Lane i of `sketch` is the sum of z[j] * signs[j] over j % 16 == i.
  void (*fold)(const float* z, const float* signs, Size count, float* sketch);
  void (*pack_transposing)(const PanelCopy& copy);

  // The test of filter.h, on kSiftColumns sums for each query, those of the rows from `first` on.
  // Integer sums have no bias yet. Lists the hits, and returns their count.
  int (*sift_floats)(const FilterRun& run, const char* sums, int first, Hit* hits);
  int (*sift_integers)(const FilterRun& run, const char* sums, int first, Hit* hits);
};

// Those of the widest vectors that this machine has.
const SearchRoutines& widest_search_routines();

}  // namespace halftile

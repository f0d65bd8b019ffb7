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
  // `extend_box` and `shift` in one pass, which also fetches the row at `next`. Returns the largest
  // magnitude in z, or NaN if a value is not finite. `box` may be null.
  float (*take_in)(const char* row, const char* next, Size count, const double* centre,
                   double scale, double* box, float* z);
  // sums += weight * (row - origin)
  void (*add_difference)(const char* row, const double* origin, double weight, Size count,
                         double* sums);
};

// How a filter's operand is rounded.
struct Coding {
  Dtype dtype;
  int levels;      // for integers
  int zero_point;  // likewise
  bool nibbles = false;
  int chunk = 0;    // as in filter.h
  int cancels = 0;  // for a query with chunks, the zero point that its biases are for
};

// A rounded row is `scale` times its codes. Sums are float32, except those over integers.
struct Rounded {
  float scale;
  double square;    // of its norm; with nibbles, of its norm before rounding
  double residual;  // the square of the distance to the row before rounding
  std::int32_t code_sum;
};

// One panel's sums in memory, for the test of filter.h. All the queries are given the longest of
// their reaches, which saves a fifth of the arithmetic and rules out a few pairs fewer.
struct Sieve {
  alignas(kCacheLine) std::int32_t sums[kMaxFilterRows][kSiftColumns];  // or the bits of floats
  std::uint16_t ruled_out[kMaxFilterRows][kSiftColumns / 16];           // a bit for each row
  const FilterQuery* queries;
  float reach;
  const float* scales;
  const float* errors;
  const float* offsets;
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
  // With `coding.cancels`, the biases follow the `count` codes.
  Rounded (*round)(const float* z, float largest, Size count, Coding coding, char* codes);
  // Lane i of `sketch` is the sum of z[j] * signs[j] over j % 16 == i.
  void (*fold)(const float* z, const float* signs, Size count, float* sketch);
  // Lane i of `sketch` is the sum of z[j] * basis[16 * j + i].
  void (*project)(const float* z, const float* basis, Size count, float* sketch);
  void (*pack_transposing)(const PanelCopy& copy);

  // Puts x in its place among `count` ascending values, and drops the highest.
  void (*insert_sorted)(double* sorted, Size count, double x);

  // Fills in `ruled_out` for queries [first, last).
  void (*sift_floats)(Sieve& sieve, int first, int last);
  void (*sift_integers)(Sieve& sieve, int first, int last);
};

// Those of the widest vectors that this machine has.
const SearchRoutines& widest_search_routines();

}  // namespace halftile

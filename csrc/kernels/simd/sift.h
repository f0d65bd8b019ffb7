// The first look at a tile's sums in memory, for kernels whose products are not in vector
// registers.
#pragma once

#include "kernels/search_routines.h"
#include "kernels/simd/vector.h"

namespace halftile {
namespace {

// With `kOwnReach` each query has its own reach, and the sieve's is ignored.
template <bool kInteger, bool kOwnReach = false>
HALFTILE_INLINE void sift(Sieve& sieve, int first, int last) {
  constexpr int kVectors = kSiftColumns / kLanes;
  Floats scales[kVectors], errors[kVectors], slacks[kVectors];
  HALFTILE_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    if constexpr (kInteger) scales[v] = load<Floats>(sieve.scales + v * kLanes);
    errors[v] = load<Floats>(sieve.errors + v * kLanes);
    slacks[v] = -load<Floats>(sieve.offsets + v * kLanes);
    if constexpr (!kOwnReach)
      slacks[v] = multiply_add(splat<Floats>(sieve.reach), errors[v], slacks[v]);
  }
  const FilterQuery* const queries = sieve.queries;
#pragma GCC unroll 4
  for (int q = first; q < last; ++q) {
    const Floats scale = splat<Floats>(queries[q].scale), floor = splat<Floats>(queries[q].floor);
    std::uint32_t out = 0;
    HALFTILE_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      Floats product = load<Floats>(&sieve.sums[q][v * kLanes]);
      if constexpr (kInteger) product = convert<Floats>(as<Ints>(product)) * scales[v];
      Floats slack = slacks[v];
      if constexpr (kOwnReach)
        slack = multiply_add(splat<Floats>(queries[q].reach), errors[v], slack);
      const unsigned bits = less_bits(multiply_add(scale, product, slack), floor);
      // A store straight from the mask register takes no vector port.
      if constexpr (kLanes == 16) {
        static_cast<volatile std::uint16_t&>(sieve.ruled_out[q][v]) = bits;
      } else {
        out |= bits << v * kLanes;
      }
    }
    if constexpr (kLanes < 16) store(sieve.ruled_out[q], out);
  }
}

}  // namespace
}  // namespace halftile

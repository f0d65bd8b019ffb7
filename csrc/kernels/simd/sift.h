// The test of filter.h on sums in memory, for kernels whose products are not in vector registers.
#pragma once

#include "kernels/search_routines.h"
#include "kernels/simd/filter_tile.h"

namespace halftile {
namespace {

template <bool kInteger>
int sift(const FilterRun& run, const char* sums, int first, Hit* hits) {
  constexpr int kVectors = kSiftColumns / kLanes;
  // Copies, which the stores to the strips cannot alias, and so may stay in registers.
  float scales[kSiftColumns], errors[kSiftColumns], offsets[kSiftColumns];
  HALFTILE_UNROLL
  for (int i = 0; i < kSiftColumns; i += kLanes) {
    if constexpr (kInteger) store(scales + i, load<Floats>(run.scales + first + i));
    store(errors + i, load<Floats>(run.errors + first + i));
    store(offsets + i, load<Floats>(run.offsets + first + i));
  }

  Strip<kVectors> strips[kMaxFilterRows];
  Strip<kVectors>* strip = strips;
  int count = 0;
  for (int r = 0; r < run.rows; ++r, sums += 4 * kSiftColumns) {
    const FilterQuery query = run.queries[r];
    std::uint64_t in = ~std::uint64_t{0} >> (64 - kSiftColumns);
    HALFTILE_UNROLL
    for (int i = 0; i < kSiftColumns; i += kLanes) {
      Floats product = load<Floats>(sums + 4 * i);
      if constexpr (kInteger) {
        product = convert<Floats>(as<Ints>(product) + query.bias) * load<Floats>(scales + i);
      }
      in ^= ruled_out(query, product, errors + i, offsets + i) << i;
      strip->products[i / kLanes] = product;
    }
    strip->hits = in;
    strip->query = r;
    strip->first = first;
    strip += in != 0;
    count += __builtin_popcountll(in);
  }
  list_hits(strips, hits, count);
  return count;
}

}  // namespace
}  // namespace halftile

// float32 values as sums of BF16 terms, at this file's vector width.
#pragma once

#include "kernels/simd/vector.h"
#include "kernels/tile_routines.h"

namespace halftile {
namespace {

// The nearest BF16, with ties away from zero. It may lose a NaN, which then stays in what is left.
HALFTILE_INLINE Floats leading_term(Floats x) {
  return as<Floats>((as<Words>(x) + 0x8000) & 0xffff0000);
}

// Calls put(term, x, y) for two or three terms, which are in the high halves of x and y.
HALFTILE_INLINE void for_each_term(Floats x, Floats y, int terms, const auto& put) {
  const auto take = [&](int term) __attribute__((always_inline)) {
    const Floats high_x = leading_term(x), high_y = leading_term(y);
    put(term, as<Words>(high_x), as<Words>(high_y));
    x -= high_x;
    y -= high_y;
  };
  take(0);
  if (terms == 2) return put(1, rounded_bits(x), rounded_bits(y));
  take(1);
  put(2, as<Words>(x), as<Words>(y));  // at most eight bits are left
}

// Two vectors that follow each other along a row.
HALFTILE_INLINE void store_terms(char* to, Size term_stride, int terms, Floats x, Floats y) {
  if (terms == 1) return store(to, narrow(x, y));
  for_each_term(x, y, terms, [&](int term, Words low, Words high) __attribute__((always_inline)) {
    using Both = Vector<std::uint16_t, 2 * kLanes>;
    constexpr auto kHighHalves = [](int i) { return 2 * i + 1; };
    store(to + term * term_stride, shuffle<2 * kLanes, kHighHalves>(as<Both>(low), as<Both>(high)));
  });
}

// Two rows of a float32 panel, which make one row of words in a BF16 panel.
HALFTILE_INLINE void store_paired_terms(char* to, Size term_stride, int terms, Floats even,
                                        Floats odd) {
  for_each_term(even, odd, terms,
                [&](int term, Words low, Words high) __attribute__((always_inline)) {
                  store(to + term * term_stride, low >> 16 | (high & 0xffff0000));
                });
}

void store_row(const char* from, Dtype dtype, Size count, const TiledTarget& target, int terms) {
  const Size item = size_of(dtype), term_stride = target.term_stride, stride = target.group_stride;
  const auto store_step = [&](const char* values, char* to) __attribute__((always_inline)) {
    HALFTILE_UNROLL
    for (Size i = 0; i < kCacheLine; i += kVectorBytes) {
      if (dtype == Dtype::float32) {
        store_terms(to + i, term_stride, terms, load<Floats>(values + 2 * i),
                    load<Floats>(values + 2 * i + kVectorBytes));
      } else {
        store(to + i, load<Words>(values + i));
        for (int term = 1; term < terms; ++term) store(to + i + term * term_stride, Words{});
      }
    }
  };
  char* to = target.data;
  for (; count >= kTileSide; count -= kTileSide, from += kTileSide * item, to += stride) {
    store_step(from, to);
  }
  if (count == 0) return;
  char padded[kTileSide * sizeof(float)] = {};
  __builtin_memcpy(padded, from, count * item);
  store_step(padded, to);
}

void measure(const char* from, Size count, Magnitudes& seen) {
  // The least is kept less one, so that zero wraps around and never wins.
  Words least = splat<Words>(seen.least - 1), greatest = splat<Words>(seen.greatest);
  for_each_vector(count, [&](Size i, auto lanes) {
    const Words bits = load_part<Words>(from + 4 * i, 4 * lanes) & 0x7fffffff;
    least = lesser(least, bits - 1);
    greatest = greater(greatest, bits);
  });
  seen = {~largest_of(~least) + 1, largest_of(greatest)};
}

}  // namespace
}  // namespace halftile

// Transposing 32-bit words, from rows into panels.
#pragma once

#include "kernels/simd/vector.h"

namespace halftile {
namespace {

// Four words from every fourth row, side by side.
template <int kCount = kLanes>
HALFTILE_INLINE auto load_quads(const char* from, Size stride) {
  if constexpr (kCount == 4) {
    return load<Vector<std::uint32_t, 4>>(from);
  } else {
    return shuffle<kCount, [](int i) { return i; }>(
        load_quads<kCount / 2>(from, stride),
        load_quads<kCount / 2>(from + kCount / 2 * stride, stride));
  }
}

// Zips units of kUnit words from one half of each group of four lanes.
template <int kUnit, int kHalf>
constexpr int zip_source(int lane) {
  const int unit = lane % 4 / kUnit;
  return lane / 4 * 4 + unit % 2 * kLanes + 2 * kHalf + unit / 2 + lane % kUnit;
}

// Transposes kLanes rows of four words. The loads do the part that would cross 128-bit lanes.
HALFTILE_INLINE void transpose_quads(const char* from, Size stride, char* to, Size to_stride) {
  Words rows[4];
  HALFTILE_UNROLL
  for (int i = 0; i < 4; ++i) rows[i] = load_quads(from + i * stride, stride);
  const auto put = [&](int word, Words upper, Words lower) {
    store(to + word * to_stride, shuffle<kLanes, zip_source<2, 0>>(upper, lower));
    store(to + (word + 1) * to_stride, shuffle<kLanes, zip_source<2, 1>>(upper, lower));
  };
  put(0, shuffle<kLanes, zip_source<1, 0>>(rows[0], rows[1]),
      shuffle<kLanes, zip_source<1, 0>>(rows[2], rows[3]));
  put(2, shuffle<kLanes, zip_source<1, 1>>(rows[0], rows[1]),
      shuffle<kLanes, zip_source<1, 1>>(rows[2], rows[3]));
}

}  // namespace
}  // namespace halftile

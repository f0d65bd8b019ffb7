// The routines around an integer product, at this file's vector width. gemm/quantize.h explains it.
#pragma once

#include "kernels/routines.h"
#include "kernels/simd/vector.h"

namespace halftile {
namespace {

// The stages of the transform that pair lanes of one vector, from kDistance apart on.
template <int kDistance = 1>
HALFTILE_INLINE Floats butterflies(Floats x) {
  if constexpr (kDistance == kLanes) {
    return x;
  } else {
    const Floats signs = []<int... kLane>(std::integer_sequence<int, kLane...>) {
      return Floats{(kLane & kDistance ? -1.f : 1.f)...};
    }(std::make_integer_sequence<int, kLanes>());
    const Floats partners = shuffle<kLanes, [](int i) { return i ^ kDistance; }>(x, x);
    return butterflies<2 * kDistance>(multiply_add(x, signs, partners));
  }
}

float rotate_blocks(const char* from, float* to, Size count) {
  constexpr int kVectors = kRotationBlock / kLanes;
  Ints largest{};  // as bits, among which NaN is the greatest
  for (Size first = 0; first < count; first += kRotationBlock) {
    Floats x[kVectors];
    HALFTILE_UNROLL
    for (int v = 0; v < kVectors; ++v)
      x[v] = butterflies(load<Floats>(from + 4 * (first + v * kLanes)));
    HALFTILE_UNROLL
    for (int distance = 1; distance < kVectors; distance *= 2) {
      HALFTILE_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        if (v & distance) continue;
        const Floats sum = x[v] + x[v + distance];
        x[v + distance] = x[v] - x[v + distance];
        x[v] = sum;
      }
    }
    HALFTILE_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      store(to + first + v * kLanes, x[v]);
      largest = greater(largest, as<Ints>(magnitude(x[v])));
    }
  }
  return as<float>(largest_of(largest));
}

// The lowest byte of each lane, in order.
HALFTILE_INLINE auto low_bytes(const Words (&x)[4]) {
#if HALFTILE_VECTOR_BYTES == 64 && \
    !defined(HALFTILE_EMULATOR)  // which has no shuffle of bytes across lanes
  const __m512i packed =
      _mm512_packus_epi16(_mm512_packus_epi32(as<__m512i>(x[0] & 255), as<__m512i>(x[1] & 255)),
                          _mm512_packus_epi32(as<__m512i>(x[2] & 255), as<__m512i>(x[3] & 255)));
  return shuffle<kLanes, [](int i) { return i % 4 * 4 + i / 4; }>(as<Words>(packed),
                                                                  as<Words>(packed));
#else
  using Shorts = Vector<std::uint16_t, 2 * kLanes>;
  using Bytes = Vector<std::uint8_t, 4 * kLanes>;
  constexpr auto kEven = [](int i) { return 2 * i; };
  const Shorts first = shuffle<2 * kLanes, kEven>(as<Shorts>(x[0]), as<Shorts>(x[1]));
  const Shorts second = shuffle<2 * kLanes, kEven>(as<Shorts>(x[2]), as<Shorts>(x[3]));
  return shuffle<4 * kLanes, kEven>(as<Bytes>(first), as<Bytes>(second));
#endif
}

std::int32_t quantize_row(float* values, float factor, bool keep_rest, char* to, Size count) {
  constexpr float kRounder = 0x1.8p23f;  // adding it leaves an integer in the low bits
  Words total{};
  for (Size i = 0; i < count; i += 4 * kLanes) {
    Words codes[4];
    HALFTILE_UNROLL
    for (int v = 0; v < 4; ++v) {
      float* const at = values + i + v * kLanes;
      const Floats x = load<Floats>(at) * factor, shifted = x + kRounder;
      if (keep_rest) store(at, x - (shifted - kRounder));
      total += codes[v] = as<Words>(shifted);
    }
    store(to + i, low_bytes(codes));
  }
  return sum_of(total) - static_cast<std::uint32_t>(count) * as<std::uint32_t>(kRounder);
}

}  // namespace
}  // namespace halftile

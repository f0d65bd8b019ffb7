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

std::int32_t quantize_row(float* values, float factor, bool keep_rest, char* to, Size count) {
  constexpr float kRounder = 0x1.8p23f;  // adding it leaves an integer in the low bits
  Words total{};
  for (Size i = 0; i < count; i += kLanes) {
    const Floats x = load<Floats>(values + i) * factor, shifted = x + kRounder;
    if (keep_rest) store(values + i, x - (shifted - kRounder));
    total += as<Words>(shifted);
    store(to + i, convert<Vector<std::uint8_t, kLanes>>(as<Words>(shifted)));
  }
  return sum_of(total) - static_cast<std::uint32_t>(count) * as<std::uint32_t>(kRounder);
}

void dequantize_block(const Dequantization& block) {
  const Dequantization d = block;  // a copy, which the stores cannot alias
  for (Size row = 0; row < d.rows * d.terms; row += d.terms) {
    for_each_vector(d.cols, [&](Size i, auto lanes) __attribute__((always_inline)) {
      const auto term = [&](Size r) {
        const Words sums = load_part<Words>(d.sums.at(r, 4 * i).data, 4 * lanes);
        const RowScale& scale = d.row_scales[r];
        return convert<Floats>(as<Ints>(sums - static_cast<std::uint32_t>(scale.offset))) *
               scale.scale;
      };
      const Floats x = d.terms == 1 ? term(row) : term(row) + term(row + 1);
      store_part(d.sums.at(row, 4 * i).data, x * load_part<Floats>(d.col_scales + i, 4 * lanes),
                 4 * lanes);
    });
  }
}

}  // namespace
}  // namespace halftile

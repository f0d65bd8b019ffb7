// The parts of attention that are not products: filling the panels, and the softmax.
#pragma once

#include "kernels/model_routines.h"
#include "kernels/simd/activations.h"

namespace halftile {
namespace {

constexpr float kMinusInfinity = -__builtin_inff(), kLog2OfE = 1.44269504f;

// 2^x for |x| <= 1/2.
constexpr float kPowerFit[] = {0.00132647273f, 0.00967151305f, 0.0555073375f,
                               0.240222421f,   0.693146978f,   1};

// 2^x for x <= 0, within 3e-7 relative. It is zero below 2^-64: such a weight adds nothing beside
// the largest, which is 1, and its products could be subnormal, which is slow.
HALFTILE_INLINE Floats power_of_two(Floats x) {
  constexpr float kRounder = 0x1.8p23f;
  const Floats shifted = x + kRounder;
  const Floats power = polynomial(x - (shifted - kRounder), kPowerFit);
  return x < -64.f ? Floats{} : as<Floats>(as<Words>(power) + (as<Words>(shifted) << 23));
}

HALFTILE_INLINE Floats softly_capped(Floats x, float cap) {
  const Floats e = exp_of_negative(magnitude(x) * (-2 / cap));
  const Floats size = cap * (1.f - e) / (1.f + e);
  return x < 0.f ? -size : size;
}

HALFTILE_INLINE Ints lane_numbers() {
  return []<int... kLane>(std::integer_sequence<int, kLane...>) {
    return Ints{kLane...};
  }(std::make_integer_sequence<int, kLanes>());
}

// Lane i of the result is that of x if first <= i < end, and minus infinity otherwise.
HALFTILE_INLINE Floats only_lanes(Floats x, Size first, Size end) {
  const Words inside = as<Words>(lane_numbers() - static_cast<int>(first));
  return inside < static_cast<std::uint32_t>(end - first) ? x : splat<Floats>(kMinusInfinity);
}

void store_keys(const PanelRows& keys) {
  const auto [from, stride, first, rows, cols, dtype, nr, target, panel_stride] = keys;
  for (Size r = 0; r < rows; ++r) {
    const char* const key = from + r * stride;
    char* to = target + (first + r) / nr * panel_stride + (first + r) % nr * 4;
    const auto scatter = [&](auto words, Size count) {
      for (Size w = 0; w < count; ++w, to += 4 * nr) store<std::uint32_t>(to, words[w]);
    };
    for_each_vector(cols, [&](Size i, auto lanes) {
      const Floats x = load_part<Floats>(key + 4 * i, 4 * lanes);
      if (dtype == Dtype::float32) return scatter(as<Words>(x), lanes);
      scatter(as<Vector<std::uint32_t, kLanes / 2>>(narrow(x)), ceil_div(lanes, 2));
    });
  }
}

void store_values(const PanelRows& values) {
  const auto [from, stride, first, rows, cols, dtype, nr, target, panel_stride] = values;
  const Size per_word = 4 / size_of(dtype), word_row = 4 * nr, end = first + rows;
  for (Size col = 0; col < round_up(cols, nr); col += kLanes) {
    char* const column = target + col / nr * panel_stride + col % nr * 4;
    const Size lanes = greater<Size>(cols - col, 0);
    const auto value = [&](Size position) {
      if (position >= end || lanes == 0) return Floats{};
      const char* const at = from + (position - first) * stride + 4 * col;
      return lanes >= kLanes ? load<Floats>(at) : load_part<Floats>(at, 4 * lanes);
    };
    for (Size word = first / per_word; word < round_up(end, kPositionUnit) / per_word; ++word) {
      char* const to = column + word * word_row;
      if (dtype == Dtype::float32) {
        store(to, value(word));
      } else {
        const Words even =
            2 * word < first ? load<Words>(to) & 0xffff : rounded_bits(value(2 * word)) >> 16;
        store(to, even | (rounded_bits(value(2 * word + 1)) & 0xffff0000));
      }
    }
  }
}

template <Dtype kDtype>
HALFTILE_INLINE void store_weights(char* weights, Size i, Floats low, Floats high) {
  if constexpr (kDtype == Dtype::float32) {
    store(weights + 4 * i, low);
    store(weights + 4 * (i + kLanes), high);
  } else {
    // Ties go up, which takes one instruction where ties to even take four.
    using Both = Vector<std::uint16_t, 2 * kLanes>;
    store(weights + 2 * i,
          shuffle<2 * kLanes, [](int lane) { return 2 * lane + 1; }>(
              as<Both>(as<Words>(low) + 0x8000), as<Both>(as<Words>(high) + 0x8000)));
  }
}

// A lane always holds the same positions, and the masked ones add zero. So the bits of the sum do
// not depend on `count`.
template <Dtype kDtype>
SoftmaxTotals softmax_as(const Softmax row) {
  constexpr Size kStep = 2 * kLanes, kBytes = size_of(kDtype);
  static_assert(kPositionUnit % kStep == 0);
  float* const scores = row.scores;
  const Size begin = row.first / kStep * kStep, stop = round_up(row.end, kStep);

  float scale = row.scale;
  if (row.soft_cap != 0 || row.bias) {
    for_each_vector(row.end - row.first, [&](Size i, auto lanes) {
      Floats x = load_part<Floats>(scores + row.first + i, 4 * lanes) * row.scale;
      if (row.soft_cap != 0) x = softly_capped(x, row.soft_cap);
      if (row.bias) x += load_part<Floats>(row.bias + i, 4 * lanes);
      store_part(scores + row.first + i, x, 4 * lanes);
    });
    scale = 1;
  }
  const auto mask = [&](Size i) {
    store(scores + i, only_lanes(load<Floats>(scores + i), row.first - i, row.end - i));
  };
  if (begin < row.first) mask(begin), mask(begin + kLanes);
  if (stop > row.end) mask(stop - kStep), mask(stop - kLanes);

  Floats top = splat<Floats>(kMinusInfinity);
  for (Size i = begin; i < stop; i += kStep) {
    top = greater(greater(load<Floats>(scores + i), load<Floats>(scores + i + kLanes)), top);
  }
  const float largest = largest_of(top), to_binary = scale * kLog2OfE;

  Floats sums{};
  for (Size i = begin; i < stop; i += kStep) {
    const Floats low = power_of_two((load<Floats>(scores + i) - largest) * to_binary);
    const Floats high = power_of_two((load<Floats>(scores + i + kLanes) - largest) * to_binary);
    sums += low + high;
    store_weights<kDtype>(row.weights, i, low, high);
  }
  if (begin > 0) __builtin_memset(row.weights, 0, begin * kBytes);
  if (stop < row.count)
    __builtin_memset(row.weights + stop * kBytes, 0, (row.count - stop) * kBytes);
  return {largest * to_binary, sum_of(sums)};
}

SoftmaxTotals softmax(const Softmax& row) {
  return row.dtype == Dtype::float32 ? softmax_as<Dtype::float32>(row)
                                     : softmax_as<Dtype::bfloat16>(row);
}

void merge(const Merge& row) {
  const auto [sums, totals, stride, parts, count, out, dtype] = row;
  const auto totals_of = [&](Size part) { return load<SoftmaxTotals>(totals + part * stride); };
  float top = kMinusInfinity;
  for (Size part = 0; part < parts; ++part) top = greater(totals_of(part).exponent, top);
  const auto share = [&](Size part) {
    return parts == 1 ? splat<Floats>(1.f)
                      : power_of_two(splat<Floats>(totals_of(part).exponent - top));
  };
  Floats total{};
  for (Size part = 0; part < parts; ++part) total += share(part) * totals_of(part).sum;
  const float inverse = 1 / total[0];

  for_each_vector(count, [&](Size i, auto lanes) {
    Floats mean{};
    for (Size part = 0; part < parts; ++part) {
      const Floats sum = load_part<Floats>(sums + part * stride + 4 * i, 4 * lanes);
      mean = multiply_add(share(part), sum, mean);
    }
    mean *= inverse;
    if (dtype == Dtype::float32) return store_part(out + 4 * i, mean, 4 * lanes);
    store_part(out + 2 * i, narrow(mean), 2 * lanes);
  });
}

}  // namespace
}  // namespace halftile

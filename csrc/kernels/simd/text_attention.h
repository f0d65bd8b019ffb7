// The loops between the two products of an encoder's attention.
#pragma once

#include "kernels/simd/attention.h"

namespace halftile {
namespace {

// 2^x, kept between 2^-100 and 2^110. For a BF16 result it need only be within 8e-5.
template <Dtype kDtype>
HALFTILE_INLINE Floats bounded_power_of_two(Floats x) {
  constexpr float kRounder = 0x1.8p23f + 127;  // adding it leaves an exponent in the low bits
  constexpr float kCoarseFit[] = {0.0551717656f, 0.24261123f, 0.693260978f, 0.999928072f};
  x = lesser(splat<Floats>(110.f), greater(splat<Floats>(-100.f), x));
  const Floats shifted = x + kRounder, rest = x - (shifted - kRounder);
  return as<Floats>(as<Words>(shifted) << 23) *
         (kDtype == Dtype::float32 ? polynomial(rest, kPowerFit) : polynomial(rest, kCoarseFit));
}

// A softmax subtracts its largest score only to keep the powers in range, and they nearly always
// are in range as they stand. So this makes one pass, and does a row again if its sum says so.
template <Dtype kDtype, bool kBiased>
void softmax_rows_as(const SoftmaxRows block) {
  constexpr Size kStep = 2 * kLanes;
  const Size whole = block.count / kStep * kStep, padded = round_up(block.count, kPositionUnit);
  const float to_binary = block.scale * kLog2OfE;
  for (Size r = 0; r < block.rows; ++r) {
    float* const scores = reinterpret_cast<float*>(block.scores.at(r, 0).data);
    const float* const bias = kBiased ? block.bias - r : nullptr;
    char* const weights = block.weights.at(r, 0).data;
    const auto weight = [&](Size i) __attribute__((always_inline)) {
      Floats x = load<Floats>(scores + i) * to_binary;
      if constexpr (kBiased) x = multiply_add(load<Floats>(bias + i), splat<Floats>(kLog2OfE), x);
      return bounded_power_of_two<kDtype>(x);
    };
    Floats sums{};
    const auto put = [&](Size i, Floats low, Floats high) __attribute__((always_inline)) {
      sums += low + high;
      store_weights<kDtype>(weights, i, low, high);
    };
    for (Size i = 0; i < whole; i += kStep) put(i, weight(i), weight(i + kLanes));
    const auto last = [&](Size i) __attribute__((always_inline)) {
      if (i >= block.count) return Floats{};
      return lane_numbers() < static_cast<int>(block.count - i) ? weight(i) : Floats{};
    };
    for (Size i = whole; i < padded; i += kStep) put(i, last(i), last(i + kLanes));

    float sum = sum_of(sums);
    if (!(sum > 0x1p-40f && sum < 0x1p100f)) {
      sum = softmax({scores, padded, 0, block.count, block.scale, 0, bias, weights, kDtype}).sum;
    }
    block.inverse_sums[r] = 1 / sum;
  }
}

void softmax_rows(const SoftmaxRows& block) {
  using enum Dtype;
  if (block.dtype == float32) {
    block.bias ? softmax_rows_as<float32, true>(block) : softmax_rows_as<float32, false>(block);
  } else {
    block.bias ? softmax_rows_as<bfloat16, true>(block) : softmax_rows_as<bfloat16, false>(block);
  }
}

void scale_rows(const ScaledRows& block) {
  const auto [rows, cols, from, factors, to, dtype] = block;
  for (Size r = 0; r < rows; ++r) {
    const float factor = factors[r];
    const char* const row = from.at(r, 0).data;
    char* const out = to.at(r, 0).data;
    const auto value = [&](Size i, Size lanes) __attribute__((always_inline)) {
      return load_part<Floats>(row + 4 * i, 4 * lanes) * factor;
    };
    Size i = 0;
    for (; dtype == Dtype::bfloat16 && i + 2 * kLanes <= cols; i += 2 * kLanes) {
      store(out + 2 * i, narrow(value(i, kLanes), value(i + kLanes, kLanes)));
    }
    for_each_vector(cols - i, [&](Size j, auto lanes) __attribute__((always_inline)) {
      const Floats x = value(i + j, lanes);
      if (dtype == Dtype::float32) return store_part(out + 4 * j, x, 4 * lanes);
      store_part(out + 2 * (i + j), narrow(x), 2 * lanes);
    });
  }
}

}  // namespace
}  // namespace halftile

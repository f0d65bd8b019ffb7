// Attention's softmax, up to its division.
//
// A softmax subtracts its largest score only to keep the powers in range, and they nearly always
// are in range as they stand. So one pass scales, exponentiates, sums and converts, and a row is
// done again with that subtraction only if its sum says so.
//
// A lane always holds the same positions, and the masked ones add zero. So a row's bits depend only
// on the positions that it sees, and not on how many others are scored beside them.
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

HALFTILE_INLINE Ints lanes_within(Size first, Size end) {
  return as<Words>(lane_numbers() - static_cast<int>(first)) <
         static_cast<std::uint32_t>(end - first);
}

// Lane i of the result is that of x if first <= i < end, and minus infinity otherwise.
HALFTILE_INLINE Floats only_lanes(Floats x, Size first, Size end) {
  return lanes_within(first, end) ? x : splat<Floats>(kMinusInfinity);
}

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

// The one pass, over a row's kPositionUnit scores that begin at position `start`. It adds their
// weights to the lanes of `sums`.
template <Dtype kDtype, bool kBiased = false>
HALFTILE_INLINE void weigh_unit(const float* scores, const float* bias, float to_binary, Size start,
                                Seen seen, char* weights, Floats& sums) {
  const auto weight = [&](Size i) __attribute__((always_inline)) {
    Floats x = load<Floats>(scores + i) * to_binary;
    if constexpr (kBiased) x = multiply_add(load<Floats>(bias + i), splat<Floats>(kLog2OfE), x);
    return bounded_power_of_two<kDtype>(x);
  };
  const auto put = [&](Size i, Floats low, Floats high) __attribute__((always_inline)) {
    sums += low + high;
    store_weights<kDtype>(weights, i, low, high);
  };
  if (seen.first <= start && start + kPositionUnit <= seen.end) {
    HALFTILE_UNROLL
    for (Size i = 0; i < kPositionUnit; i += 2 * kLanes) put(i, weight(i), weight(i + kLanes));
    return;
  }
  const Size first = seen.first - start, end = seen.end - start;
  const auto masked = [&](Size i) __attribute__((always_inline)) {
    if (i >= end || i + kLanes <= first) return Floats{};
    const Floats x = weight(i);
    if (first <= i && i + kLanes <= end) return x;
    return lanes_within(first - i, end - i) ? x : Floats{};
  };
  HALFTILE_UNROLL
  for (Size i = 0; i < kPositionUnit; i += 2 * kLanes) put(i, masked(i), masked(i + kLanes));
}

}  // namespace
}  // namespace halftile

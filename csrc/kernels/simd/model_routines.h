// ModelRoutines at this file's vector width.
#pragma once

#include "kernels/simd/attention.h"
#include "kernels/simd/rotary.h"

namespace halftile {
namespace {

// The mean of term(x) over a row. The lanes past its end count for nothing.
HALFTILE_INLINE float mean_of(const float* x, Size count, const auto& term) {
  Floats sums[2] = {};
  Size i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    sums[0] += term(load<Floats>(x + i));
    sums[1] += term(load<Floats>(x + i + kLanes));
  }
  for_each_vector(count - i, [&](Size j, auto lanes) {
    const Floats terms = term(load_part<Floats>(x + i + j, 4 * lanes));
    sums[0] += lane_numbers() < static_cast<int>(lanes) ? terms : Floats{};
  });
  return sum_of(sums[0] + sums[1]) / count;
}

template <bool kCentred>
void normalise(const Norm& given) {
  const Norm row = given;
  const float mean = kCentred ? mean_of(row.x, row.count, [](Floats x) { return x; }) : 0;
  const auto centred = [&](Floats x) { return kCentred ? x - mean : x; };
  const float variance =
      mean_of(row.x, row.count, [&](Floats x) { return centred(x) * centred(x); });
  const float scale = 1 / __builtin_sqrtf(variance + row.epsilon);
  const auto normalised = [&](Size i, auto lanes) __attribute__((always_inline)) {
    Floats y = centred(load_part<Floats>(row.x + i, 4 * lanes)) * scale *
               load_part<Floats>(row.weight + i, 4 * lanes);
    if (row.bias) y += load_part<Floats>(row.bias + i, 4 * lanes);
    if (row.wide) store_part(row.wide + i, y, 4 * lanes);
    return y;
  };
  Size i = 0;
  for (constexpr Constant<kLanes> whole; i + 2 * kLanes <= row.count; i += 2 * kLanes) {
    const Floats low = normalised(i, whole), high = normalised(i + kLanes, whole);
    if (row.narrow) store(row.narrow + 2 * i, narrow(low, high));
  }
  for_each_vector(row.count - i, [&](Size j, auto lanes) {
    const Floats y = normalised(i + j, lanes);
    if (row.narrow) store_part(row.narrow + 2 * (i + j), narrow(y), 2 * lanes);
  });
}

void soft_cap(float* x, Size count, float cap) {
  for_each_vector(count, [&](Size i, auto lanes) {
    store_part(x + i, softly_capped(load_part<Floats>(x + i, 4 * lanes), cap), 4 * lanes);
  });
}

float largest(const float* x, Size count) {
  Floats top = splat<Floats>(kMinusInfinity);
  for_each_vector(count, [&](Size i, auto lanes) {
    top = greater(only_lanes(load_part<Floats>(x + i, 4 * lanes), 0, lanes), top);
  });
  return largest_of(top);
}

constexpr ModelRoutines kModelRoutines = {
    .rms_norm = normalise<false>,
    .layer_norm = normalise<true>,
    .rotary_angles = rotary_angles,
    .rotate = rotate,
    .soft_cap = soft_cap,
    .largest = largest,
    .store_keys = store_keys,
    .store_values = store_values,
    .softmax = softmax,
    .divide_rows = divide_rows,
    .merge = merge,
};

}  // namespace
}  // namespace halftile

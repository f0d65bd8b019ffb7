// Activations in float32, accurate relative to their own value, far into the negative tail too.
#pragma once

#include "kernels/routines.h"
#include "kernels/simd/vector.h"

namespace halftile {
namespace {

// Coefficients go from the highest power down.
template <int kCount>
HALFTILE_INLINE Floats polynomial(Floats x, const float (&coefficients)[kCount]) {
  Floats y = splat<Floats>(coefficients[0]);
  HALFTILE_UNROLL
  for (int i = 1; i < kCount; ++i) y = multiply_add(y, x, splat<Floats>(coefficients[i]));
  return y;
}

// e^x for x <= 0, and 0 where that is no normal number.
HALFTILE_INLINE Floats exp_of_negative(Floats x) {
  constexpr float kRounder = 0x1.8p23f;  // adding it leaves an integer in the low bits
  constexpr float kLog2High = 0.693359375f, kLog2Low = -2.12194440e-4f;
  constexpr float kTaylor[] = {1.f / 5040, 1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, .5f, 1, 1};
  const Floats shifted = x * 1.44269504f + kRounder;
  const Floats n = shifted - kRounder;
  const Floats rest = x - n * kLog2High - n * kLog2Low;
  const Floats two_to_n = as<Floats>((as<Words>(shifted) + 127) << 23);
  return x < -87.f ? Floats{} : polynomial(rest, kTaylor) * two_to_n;
}

HALFTILE_INLINE Floats sigmoid(Floats x) {
  const Floats e = exp_of_negative(-magnitude(x));
  return (x < 0.f ? e : splat<Floats>(1.f)) / (1.f + e);
}

// The normal distribution's tail is t p(t) e^(-x^2 / 2) with t = 1 / (1 + |x| / 4). The polynomial
// is a least-squares fit over |x| <= 15, within 1e-7 relative.
HALFTILE_INLINE Floats normal_cdf(Floats x) {
  constexpr float kFit[] = {0.0250844769f, -0.149561077f, 0.289091438f,  -0.19734247f, 0.19562614f,
                            0.0356808677f, 0.103002772f,  0.0986272246f, 0.0997906104f};
  const Floats t = 1.f / (1.f + magnitude(x) * .25f);
  const Floats tail = t * polynomial(t, kFit) * exp_of_negative(x * x * -.5f);
  return x < 0.f ? tail : 1.f - tail;
}

// The distribution as an odd polynomial about 1/2, which reaches 0 and 1 at -4 and 4. It is the
// minimax fit for the product, whose error is absolute here.
HALFTILE_INLINE Floats coarse_gelu(Floats x) {
  constexpr float kFit[] = {2.3681692e-08f, -1.65268235e-06f, 4.92383482e-05f, -0.000829210771f,
                            0.00886558043f, -0.0648467303f,   0.398172213f};
  // Against a known constant, GCC 12 makes a comparison and a blend of each minimum and maximum.
  std::uint32_t four = as<std::uint32_t>(4.f);
  asm("" : "+r"(four));
  const Floats limit = splat<Floats>(as<float>(four));
  x = greater(-limit, x);
  const Floats t = lesser(limit, x);
  return x * multiply_add(t, polynomial(t * t, kFit), splat<Floats>(.5f));
}

template <Activation kActivation>
HALFTILE_INLINE Floats activate(Floats x) {
  if constexpr (kActivation == Activation::relu) {
    return x < 0.f ? Floats{} : x;  // in this order, NaN stays NaN
  } else if constexpr (kActivation == Activation::gelu) {
    return x * normal_cdf(x);
  } else if constexpr (kActivation == Activation::gelu_tanh) {
    // (1 + tanh u) / 2 is sigmoid(2u), which does not cancel for negative u.
    return x * sigmoid(x * (1.59576912f + 0.0713548163f * x * x));
  } else if constexpr (kActivation == Activation::silu) {
    return x * sigmoid(x);
  } else if constexpr (kActivation == Activation::gelu_coarse) {
    return coarse_gelu(x);
  } else {
    return x;
  }
}

}  // namespace
}  // namespace halftile

// Rotary positions: the angles of a position, and turning a head by them.
#pragma once

#include "kernels/simd/vector.h"

namespace halftile {
namespace {

// 1 - y / (n (n + 1)) (1 - y / ((n + 2) (n + 3)) (...)). For y = x^2 and |x| <= pi / 4, that is
// within 1e-13 of cos x from n = 1, and of sin x / x from n = 2.
template <int kFirst, class V>
HALFTILE_INLINE V taylor_series(V y) {
  V sum = splat<V>(1.0);
  HALFTILE_UNROLL
  for (int n = kFirst + 12; n >= kFirst; n -= 2) sum = 1.0 - y * (1.0 / (n * (n + 1))) * sum;
  return sum;
}

// The angle is rounded to float32, as it is in training. The rest is float64, so that the results
// are correctly rounded but for about one in a million, and the same on every CPU.
void rotary_angles(const RotaryAngles& given) {
  constexpr int kAngles = kLanes / 2;
  using Wide = Vector<double, kAngles>;
  using Singles = Vector<float, kAngles>;
  using Bits = Vector<std::uint64_t, kAngles>;
  constexpr double kRounder = 0x1.8p52;  // adding it leaves an integer in the low bits
  // A quarter turn in two parts, of which the first has an exact product with any count of them.
  constexpr double kQuarter = 0x1.921fb5p0, kQuarterRest = 1.5893254773528196e-8;
  const RotaryAngles a = given;
  for_each_vector<kAngles>(a.count, [&](Size i, auto lanes) {
    const auto x = convert<Wide>(a.position * load_part<Singles>(a.frequencies + i, 4 * lanes));
    const Wide shifted = x * (1 / (kQuarter + kQuarterRest)) + kRounder;
    const Wide rest = x - (shifted - kRounder) * kQuarter - (shifted - kRounder) * kQuarterRest;
    const Bits cosine = as<Bits>(taylor_series<1>(rest * rest));
    const Bits sine = as<Bits>(rest * taylor_series<2>(rest * rest));
    const auto put = [&](float* to, Bits quarters) __attribute__((always_inline)) {
      const Bits odd = -(quarters & 1);
      const Bits turned = ((cosine & odd) | (sine & ~odd)) ^ ((quarters & 2) << 62);
      store_part(to + i, convert<Singles>(as<Wide>(turned)) * a.factor, 4 * lanes);
    };
    put(a.sines, as<Bits>(shifted));
    put(a.cosines, as<Bits>(shifted) + 1);
  });
}

void rotate(float* x, const float* cosines, const float* sines, Size half) {
  for_each_vector(half, [&](Size i, auto lanes) {
    const auto at = [&](const float* row) { return load_part<Floats>(row + i, 4 * lanes); };
    const Floats a = at(x), b = at(x + half), cosine = at(cosines), sine = at(sines);
    store_part(x + i, a * cosine - b * sine, 4 * lanes);
    store_part(x + half + i, b * cosine + a * sine, 4 * lanes);
  });
}

}  // namespace
}  // namespace halftile

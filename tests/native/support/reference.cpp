#include "support/reference.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

namespace halftile::test {
namespace {

// No activation is steeper than this; GELU's slope peaks at 1.129.
constexpr double kSteepest = 1.13;

// Activations take an exponential below e^-87 as zero, and its factor is then less than 128.
constexpr double kUnderflow = 128 * 0x1p-125;

// An activation's own error: a few roundings, and on the negative side those of the exponential's
// argument, which the exponential magnifies by that argument's size.
Expected through_exponential(double value, double argument, double argument_ulps) {
  constexpr double kOwnUlps = 4;
  return {value, (kOwnUlps + argument_ulps * std::max(0.0, -argument)) * kUlp * std::abs(value) +
                     kUnderflow};
}

Expected activated_exactly(double x, Activation activation) {
  using std::numbers::pi;
  switch (activation) {
    case Activation::none:
      return {x};
    case Activation::relu:
      return {x < 0 ? 0 : x};
    case Activation::gelu:
      return through_exponential(x * std::erfc(-x / std::sqrt(2.0)) / 2, x * std::abs(x) / 2, 0.5);
    case Activation::gelu_tanh: {
      // (1 + tanh u) / 2, in a form that float64 can follow into the tail.
      const double twice_u = 2 * std::sqrt(2 / pi) * (x + 0.044715 * x * x * x);
      return through_exponential(x / (1 + std::exp(-twice_u)), twice_u, 2.5);
    }
    case Activation::silu:
      return through_exponential(x / (1 + std::exp(-x)), x, 0);
    case Activation::gelu_coarse:
      return {activated_exactly(x, Activation::gelu).value, 2.3e-4 + 1e-5 * std::max(x, 0.0)};
  }
  return {NAN};
}

}  // namespace

double rounded(double value, Dtype dtype) {
  if (dtype == Dtype::float32) return static_cast<float>(value);
  if (!std::isfinite(value) || value == 0) return value;
  const int last_place = std::max(std::ilogb(value), -126) - 7;
  return static_cast<float>(std::ldexp(std::nearbyint(std::ldexp(value, -last_place)), last_place));
}

double read_item(const char* from, Dtype dtype) {
  if (dtype == Dtype::float32) return load<float>(from);
  return std::bit_cast<float>(std::uint32_t{load<std::uint16_t>(from)} << 16);
}

void write_item(char* to, Dtype dtype, double value) {
  const float exact = rounded(value, dtype);
  if (dtype == Dtype::float32) return store(to, exact);
  store<std::uint16_t>(to, std::bit_cast<std::uint32_t>(exact) >> 16);
}

bool identical(double a, double b) {
  return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
}

bool Expected::admits(double computed) const {
  return std::isfinite(value) ? std::abs(computed - value) <= error : identical(computed, value);
}

Expected dot(std::span<const double> a, std::span<const double> b, double start) {
  double sum = start, magnitude = std::abs(start);
  for (std::size_t k = 0; k < a.size(); ++k) {
    const double term = a[k] * b[k];
    sum += term;
    magnitude += std::abs(term);
  }
  // A term is rounded as a product, and then by at most one addition for each term.
  const double growth = (a.size() + 1) * kUlp;
  return {sum, growth / (1 - growth) * magnitude};
}

Expected affine(Expected x, double scale, double bias) {
  const Expected scaled = times(x, {scale});
  const double value = scaled.value + bias;
  return {value, scaled.error + kUlp * (std::abs(value) + scaled.error)};
}

Expected activated(Expected x, Activation activation) {
  const Expected y = activated_exactly(x.value, activation);
  return {y.value, y.error + kSteepest * x.error};
}

Expected times(Expected x, Expected y) {
  const double value = x.value * y.value;
  const double largest = (std::abs(x.value) + x.error) * (std::abs(y.value) + y.error);
  return {value, largest * (1 + kUlp) - std::abs(value)};
}

Expected stored(Expected x, Dtype dtype) {
  if (dtype == Dtype::float32) return x;
  return {x.value, x.error + 0x1p-8 * (std::abs(x.value) + x.error)};
}

}  // namespace halftile::test

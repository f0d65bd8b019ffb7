// Rows of any stored type in guarded memory, and their exact costs from plain scalar sums.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "search/metric.h"
#include "support/guarded.h"
#include "support/random.h"
#include "support/reference.h"

namespace halftile::test {

inline constexpr Dtype kStoredTypes[] = {Dtype::float64,  Dtype::float32, Dtype::float16,
                                         Dtype::bfloat16, Dtype::int8,    Dtype::uint8};

inline double float16_value(unsigned bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  const double magnitude = exponent == 31  ? (fraction ? NAN : INFINITY)
                           : exponent == 0 ? std::ldexp(fraction, -24)
                                           : std::ldexp(1024 + fraction, exponent - 25);
  return bits >> 15 ? -magnitude : magnitude;
}

// Writes a value near `x`, which is within 1 of zero, and returns it. Integers span their range.
inline double write_near(char* to, Dtype dtype, double x) {
  if (dtype == Dtype::float64) {
    store(to, x / 3);  // so that every bit is in use
    return x / 3;
  }
  if (dtype == Dtype::float16) {
    const std::uint16_t bits = (x < 0) << 15 | static_cast<int>(std::abs(x) * 0x4000);
    store(to, bits);
    return float16_value(bits);
  }
  if (size_of(dtype) == 1) {
    const int value = std::min<int>(std::floor(128 * x), 127) + (dtype == Dtype::uint8 ? 128 : 0);
    store<std::uint8_t>(to, value);
    return value;
  }
  write_item(to, dtype, x);
  return read_item(to, dtype);
}

// Term i goes to lane i % 16, and then the lanes are added from left to right.
template <class Term>
double sum_in_lanes(Size count, const Term& term) {
  double lanes[16] = {}, total = 0;
  for (Size i = 0; i < count; ++i) lanes[i % 16] += term(i);
  for (Size i = 0; i < std::min<Size>(count, 16); ++i) total += lanes[i];
  return total;
}

inline double plain_dot(const double* a, const double* b, Size count) {
  return sum_in_lanes(count, [&](Size i) { return a[i] * b[i]; });
}

inline double plain_squared_distance(const double* a, const double* b, Size count) {
  return sum_in_lanes(count, [&](Size i) { return (a[i] - b[i]) * (a[i] - b[i]); });
}

// For values of ordinary size, on which cosine's scaling by a power of two has no effect.
inline double plain_cost(MetricType metric, const double* a, const double* b, Size count) {
  if (metric == MetricType::dot) return -plain_dot(a, b, count);
  if (metric == MetricType::cosine) {
    const double squares = plain_dot(a, a, count) * plain_dot(b, b, count);
    if (squares == 0) return 1;
    return std::clamp(1 - plain_dot(a, b, count) / std::sqrt(squares), 0.0, 2.0);
  }
  const double sum = plain_squared_distance(a, b, count);
  return metric == MetricType::euclidean ? std::sqrt(sum) : sum;
}

// Rows are an odd number of bytes apart, with NaN between them.
class SearchRows {
 public:
  // value(i, j) is as for write_near.
  template <class Value>
  SearchRows(Size rows, Size cols, Dtype dtype, Edge edge, const Value& value)
      : memory_(rows * (cols * size_of(dtype) + 1) - 1, edge),
        view_{memory_.data(), dtype, rows, cols, cols * size_of(dtype) + 1, size_of(dtype)} {
    for (Size i = 0; i < rows; ++i) {
      char* const row = memory_.data() + i * view_.row_stride;
      for (Size j = 0; j < cols; ++j) {
        values_.push_back(write_near(row + j * size_of(dtype), dtype, value(i, j)));
      }
    }
  }

  const Matrix& view() const { return view_; }
  Size size() const { return view_.rows; }
  const double* operator[](Size i) const { return &values_[i * view_.cols]; }

 private:
  Guarded memory_;
  Matrix view_;
  std::vector<double> values_;
};

}  // namespace halftile::test

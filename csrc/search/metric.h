// Metrics, and the exact cost of a pair. A cost is a distance, or a product negated, so that less
// is always nearer.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>
#include <vector>

#include "base/matrix.h"
#include "kernels/search_routines.h"
#include "search/aligned.h"
#include "search/sphere.h"

namespace halftile {

enum class MetricType { euclidean, sqeuclidean, cosine, dot, haversine };

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// A row has NaN or infinity, or a value beyond the range that its metric takes.
struct BadValue : std::domain_error {
  BadValue() : std::domain_error("a row has a value that cannot be searched") {}
};

// A row in float64, in memory that its holder owns. The arrays are padded with zeros.
struct Point {
  double* exact;      // what the exact sums read; under cosine, scaled by a power of two
  double* embedded;   // what the filter and the boxes see: the same, or else a unit vector
  double square = 0;  // of `exact`'s norm, under cosine
  double largest = 0;
};

class Metric {
 public:
  Metric(MetricType type, Size columns, const SearchRoutines& routines)
      : type_(type), columns_(columns), row_columns_(columns), routines_(&routines) {
    if (type != MetricType::haversine) return;
    if (columns != sphere::kAngles) throw std::invalid_argument("haversine takes two columns");
    columns_ = sphere::kDimensions;
  }

  MetricType type() const { return type_; }
  Size columns() const { return columns_; }  // of an embedding
  Size row_columns() const { return row_columns_; }
  bool embeds() const { return type_ == MetricType::cosine || type_ == MetricType::haversine; }
  Size padded() const { return round_up(columns_, kSumLanes); }
  const SearchRoutines& routines() const { return *routines_; }

  // Throws BadValue for NaN, or a magnitude that this metric does not take.
  void check_range(double largest) const {
    if (!(largest <= (type_ == MetricType::dot ? 0x1p480 : kInfinity))) throw BadValue();
  }

  // Reads row i. Throws BadValue.
  void read(const Matrix& rows, Size i, Point& point) const;

  // The point has no direction, so the filter's bounds do not hold for it.
  bool is_degenerate(const Point& point) const {
    return type_ == MetricType::cosine && point.largest == 0;
  }

  // `spare` is room for one row.
  double cost(const Point& query, const Matrix& rows, Size i, double* spare) const {
    const RowRoutines& row = routines_->rows[static_cast<int>(rows.dtype)];
    const double value = type_ == MetricType::cosine      ? cosine(query, rows, i, spare)
                         : type_ == MetricType::haversine ? arc(query, rows, i, spare)
                         : type_ == MetricType::dot
                             ? -row.dot(query.exact, rows.row(i), columns_)
                             : from_sum(row.squared_distance(query.exact, rows.row(i), columns_));
    return value == value ? value : kInfinity;  // borrowed rows may have been overwritten
  }

  // At most the cost of any row whose embedding lies in the box.
  double box_cost(const Point& query, const double* box) const {
    if (type_ == MetricType::dot) return -routines_->box_dot(query.embedded, box, columns_);
    const double gap = routines_->box_gap(query.embedded, box, columns_);
    if (type_ == MetricType::haversine) return sphere::arc_of(std::sqrt(gap) - sphere::kSlack);
    return type_ == MetricType::cosine ? gap / 2 - 8 * rounding() : from_sum(gap);
  }

  // A bound on the relative error of a float64 sum over the columns.
  double rounding() const { return (columns_ + 8) * 0x1p-52; }

  // The value that users see.
  double returned(double cost) const { return type_ == MetricType::dot ? -cost : cost; }

 private:
  double from_sum(double sum) const {
    return type_ == MetricType::euclidean ? std::sqrt(sum) : sum;
  }
  double cosine(const Point& query, const Matrix& rows, Size i, double* spare) const;
  double arc(const Point& query, const Matrix& rows, Size i, double* spare) const;

  MetricType type_;
  Size columns_;
  Size row_columns_;
  const SearchRoutines* routines_;
};

// Memory for some points, and a spare row.
class Points {
 public:
  Points(const Metric& metric, Size count);
  Points(Points&&) = default;

  Point& operator[](Size i) { return points_[i]; }
  const Point& operator[](Size i) const { return points_[i]; }
  double* spare() { return values_.data(); }

 private:
  AlignedVector<double> values_;
  std::vector<Point> points_;
};

// A power of two that brings `magnitude` near 1, within 2^limit either way.
inline double unit_scale(double magnitude, int limit) {
  return magnitude > 0 ? std::ldexp(1.0, -std::clamp(std::ilogb(magnitude), -limit, limit)) : 1.0;
}

// Inlined by force: GCC takes a function that only prefetches to have no effect, and drops the
// call.
[[gnu::always_inline]] inline void prefetch_row(const Matrix& rows, Size i) {
  const Size bytes = std::min<Size>(rows.cols * size_of(rows.dtype), 4096);
  for (Size at = 0; at < bytes; at += kCacheLine) __builtin_prefetch(rows.row(i) + at, 0, 2);
  __builtin_prefetch(rows.row(i) + bytes - 1, 0, 2);
}

// How far ahead to prefetch scattered rows.
inline Size rows_ahead(Size row_bytes) { return std::clamp<Size>(4096 / row_bytes, 2, 16); }

// Visits each item, while the rows of the next few are fetched.
template <class Items, class RowOf, class Visit>
void for_fetched(const Matrix& rows, const Items& items, const RowOf& row_of, const Visit& visit) {
  const Size ahead = rows_ahead(rows.cols * size_of(rows.dtype));
  for (Size i = -ahead; i < std::ssize(items); ++i) {
    if (i + ahead < std::ssize(items)) prefetch_row(rows, row_of(items[i + ahead]));
    if (i >= 0) visit(items[i]);
  }
}

}  // namespace halftile

// The proof that the filter loses nothing.
//
// A row x is shifted to z and rounded to x^, and e >= |z - x^| is measured. For two rows, with p
// the kernel's product and n = |x^|^2, the squared distance of the rounded rows is
//
//     S = nx + ny - 2p,  within  M = G (nx + ny) + A,
//
// and by the triangle inequality the distance of the shifted rows lies in
//
//     [sqrt(S - M) - ex - ey,  sqrt(S + M) + ex + ey].
//
// So a row can be within T of a query only if S - M <= (R + ey)^2, with R = T + ex. That is
//
//     p + R ey - ((1 - G) ny - ey^2) / 2  >=  ((1 - G) nx - A - R^2) / 2,
//
// the test of filter.h. Under dot only the rows are centred, and with Ny >= |y^| + ey the product
// of the shifted rows is within B Ny + |x^| ey + A of p, where B = ex + G |x^|. Dividing by B gives
// the same test.
//
// Rows of four bits keep the norms that they had before rounding. Then only the product errs, by at
// most |x^| ey, so M grows by twice that and ey leaves the interval. The test becomes
//
//     p + |x^| ey - (1 - G) ny / 2  >=  ((1 - G) nx - A - R^2) / 2,
//
// which is tighter when neighbours are farther apart than the query is from the centre.
//
// The kernel evaluates the test in float32, with errors of a few 2^-24 of each term. Each term is
// moved outwards by 2^-20 to cover them.
#pragma once

#include <cfloat>

#include "kernels/filter.h"
#include "search/scaler.h"

namespace halftile {

struct Bounds {
  double low;
  double high;
};

// What is kept of a row besides its codes.
struct RowTerms {
  float scale;
  float error;
  float offset;
  float square;  // infinite for a row that bypasses the filter
};

// A query, rounded for one scaler.
struct QueryTerms {
  std::int32_t bias;
  float scale;
  double error;
  double square;  // infinite for a query that bypasses the filter
  double unit;    // what 1 is worth, in the scaled distances or products
  double norm;    // at least the rounded query's

  // Under dot only.
  double base;   // the product with the centre
  double slack;  // the float64 rounding of that and of the exact product
};

class Margins {
 public:
  // A `width` of 0 takes the margins away, which is of use only to show that they are needed.
  Margins(const Metric& metric, const FilterKernel& kernel, double width);

  // `z` is room for one padded row, and `codes` for that and any biases.
  QueryTerms round_query(const Point& query, const Scaler& scaler, float* z, char* codes) const;

  // For a padded `z` that is shifted already, has no magnitude above `largest`, and is within
  // `error` of where it should be. An infinite error bypasses the filter. Not for a query under
  // dot.
  RowTerms round_row(float* z, float largest, double error, char* codes) const;
  QueryTerms round_query(float* z, float largest, double error, double unit, char* codes) const;

  // The farthest that a row's embedding can be, if its cost is at most `limit`.
  double distance_at(double limit) const {
    const double g = metric_.rounding();
    if (metric_.type() == MetricType::cosine) return std::sqrt(2 * (limit + 4 * g)) * (1 + g);
    if (metric_.type() == MetricType::haversine) return sphere::chord_of(limit) + sphere::kSlack;
    const double distance = metric_.type() == MetricType::euclidean ? limit : std::sqrt(limit);
    return distance < kOverflow ? (distance + underflow_) * (1 + 2 * g) : kInfinity;
  }

  // The query for a kernel that is to keep every row whose cost may be at most `limit`.
  FilterQuery filter_query(const QueryTerms& query, const char* codes, double limit) const {
    if (metric_.type() != MetricType::dot) return query_within(query, codes, distance_at(limit));
    if (query.square == kInfinity) return open(query, codes);
    const double spread = query.error + relative_ * query.norm;
    const double least = (-limit - query.base - query.slack) / query.unit - absolute_;
    return {codes, query.bias, static_cast<float>(query.scale / spread), up(query.norm / spread),
            down(least / spread)};
  }

  // The query for a kernel that is to keep every row whose embedding may be within `distance`.
  FilterQuery query_within(const QueryTerms& query, const char* codes, double distance) const {
    const double reach = distance / query.unit + query.error;
    if (query.square == kInfinity || !(reach < kEverywhere)) return open(query, codes);
    const double floor =
        ((1 - relative_) * query.square - absolute_ - reach * reach * kOutwards) / 2;
    return {codes, query.bias, query.scale, up(true_norms() ? query.norm : reach), down(floor)};
  }

  // Bounds on the exact cost of a hit.
  Bounds bounds(const QueryTerms& query, float product, float error, float square) const {
    const double squares = query.square + square, p = double{product} * query.scale;
    if (squares == kInfinity) return {-kInfinity, kInfinity};
    if (metric_.type() == MetricType::dot) {
      const double spread = query.error + relative_ * query.norm;
      const double norm = (std::sqrt(square) + error) * kOutwards;
      const double margin =
          (spread * norm + query.norm * error + absolute_) * query.unit + query.slack;
      const double middle = -(query.base + p * query.unit);
      return {middle - margin, middle + margin};
    }
    double m = relative_ * squares + absolute_, e = query.error;
    true_norms() ? m += 2 * query.norm* error : e += error;
    const Ends sums = at_least_zero(squares - 2 * p + kOutward * m);
    const Ends roots{std::sqrt(sums[0]), std::sqrt(sums[1])};
    // From true distances between embeddings to the costs that the exact routine may compute.
    Ends ends = at_least_zero((roots + kOutward * e) * (query.unit * stretch_) + shift_);
    if (ends[1] > kOverflow) [[unlikely]]
      ends = Ends{std::min(ends[0], kOverflow), kInfinity};
    if (metric_.type() == MetricType::haversine) [[unlikely]]
      return {sphere::arc_of(ends[0]), sphere::arc_of(ends[1])};
    if (metric_.type() != MetricType::euclidean)
      ends = ends * ends * square_factor_ + square_shift_;
    return {ends[0], ends[1]};
  }

  const Metric& metric() const { return metric_; }
  bool true_norms() const { return row_coding_.nibbles; }
  double width() const { return width_; }

 private:
  static constexpr double kOutwards = 1 + 0x1p-20;
  static constexpr double kOverflow = 0x1p511;  // beyond this distance, the sum may be infinite
  static constexpr double kEverywhere =
      0x1p62;  // no two rows that meet the filter are so far apart

  static FilterQuery open(const QueryTerms& query, const char* codes) {
    return {codes, query.bias, 0, 0, -FLT_MAX};
  }
  static float up(double x) { return static_cast<float>(x * kOutwards); }
  static float down(double x) {
    const double lower = (x < 0 ? x * kOutwards : x / kOutwards) - FLT_MIN;
    return static_cast<float>(std::clamp<double>(lower, -FLT_MAX, FLT_MAX));
  }

  // The two ends of an interval, worked out together.
  using Ends [[gnu::vector_size(16)]] = double;
  static constexpr Ends kOutward{-1, 1};
  static Ends at_least_zero(Ends x) { return x > 0 ? x : Ends{}; }

  struct Measured {
    Rounded rounded;
    double error;
  };
  Measured round(float* z, float largest, double prior_error, Coding coding, char* codes) const;
  RowTerms row_terms(const Measured& row) const;
  QueryTerms query_terms(const Measured& query, double unit) const;

  Metric metric_;
  Coding query_coding_;
  Coding row_coding_;
  double width_;
  double float_sum_;              // the relative error of a float32 sum over the columns
  double relative_;               // G
  double absolute_;               // A
  double underflow_;              // what squares too small for float64 can add to a distance
  Ends stretch_{1, 1}, shift_{};  // the exact routine's rounding, on a distance
  Ends square_shift_{};           // or on a cosine
  double square_factor_ = 1;
  AlignedVector<double> origin_;
};

}  // namespace halftile

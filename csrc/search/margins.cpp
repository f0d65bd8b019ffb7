#include "search/margins.h"

namespace halftile {
namespace {

Coding query_coding(const FilterKernel& kernel) {
  return {kernel.a, kernel.a_levels, 0, false, kernel.chunk, kernel.chunk ? kernel.zero_point : 0};
}

Coding row_coding(const FilterKernel& kernel) {
  return {kernel.b, kernel.b_levels, kernel.zero_point, kernel.b_bits == 4, kernel.chunk};
}

}  // namespace

Margins::Margins(const Metric& metric, const FilterKernel& kernel, double width)
    : metric_(metric),
      query_coding_(query_coding(kernel)),
      row_coding_(row_coding(kernel)),
      width_(width),
      absolute_((metric.columns() + 8) * 0x1p-123),
      underflow_(std::sqrt(metric.columns()) * 0x1p-536),
      origin_(metric.type() == MetricType::dot ? metric.padded() : 0) {
  // A whole ulp for each step, since some BF16 instructions round to odd.
  const double t = std::min((metric.columns() + 8) * 0x1p-23, 0.5);
  float_sum_ = t / (1 - t);
  // Integer products are exact. Others err by one such sum, and their norms by less than half of
  // one.
  relative_ = width * (kernel.b_bits == 8 ? 0 : 1.5 * float_sum_) + 0x1p-19;
  if (metric.type() == MetricType::cosine) {
    square_factor_ = 0.5;
    square_shift_ = kOutward * (4 * metric.rounding());
  } else {
    stretch_ += kOutward * metric.rounding();
    shift_ = kOutward * (metric.type() == MetricType::haversine ? sphere::kSlack : underflow_);
  }
}

Margins::Measured Margins::round(float* z, float largest, double prior_error, Coding coding,
                                 char* codes) const {
  const Size count = metric_.padded();
  const double root = std::sqrt(count);
  // Far rows would overflow float32, and with millions of columns its sums bound nothing.
  const bool bypass = prior_error == kInfinity || !(largest * root <= 0x1p60) || float_sum_ > 0.25;
  if (bypass) {
    std::fill_n(z, count, 0.f);
    largest = 0;
  }
  Rounded rounded = metric_.routines().round(z, largest, count, coding, codes);
  // Besides the residual: float32's rounding of z and of the residual itself, then all that it
  // loses to underflow, which also covers instructions that take subnormal codes for zero.
  const double residual = std::sqrt(rounded.residual);
  const double error = residual * (1 + float_sum_) +
                       0x1p-22 * (std::sqrt(rounded.square) + residual) + root * 0x1p-62 +
                       (bypass ? 0 : prior_error);
  if (bypass) rounded.square = kInfinity;
  return {rounded, error * width_};
}

RowTerms Margins::row_terms(const Measured& row) const {
  const auto& [rounded, error] = row;
  if (rounded.square == kInfinity) return {0, 0, -HUGE_VALF, HUGE_VALF};
  const double e = up(error);
  const double offset =
      metric_.type() == MetricType::dot
          ? -(std::sqrt(rounded.square) * (1 + float_sum_) + e)
          : ((1 - relative_) * rounded.square - (true_norms() ? 0 : e * e * kOutwards)) / 2;
  return {rounded.scale, up(error), down(offset), static_cast<float>(rounded.square)};
}

QueryTerms Margins::query_terms(const Measured& query, double unit) const {
  return {.bias = -row_coding_.zero_point * query.rounded.code_sum,
          .scale = query.rounded.scale,
          .error = query.error,
          .square = query.rounded.square,
          .unit = unit,
          .norm = std::sqrt(query.rounded.square) * (1 + float_sum_),
          .base = 0,
          .slack = 0};
}

RowTerms Margins::round_row(float* z, float largest, double error, char* codes) const {
  return row_terms(round(z, largest, error, row_coding_, codes));
}

QueryTerms Margins::round_query(float* z, float largest, double error, double unit,
                                char* codes) const {
  return query_terms(round(z, largest, error, query_coding_, codes), unit);
}

QueryTerms Margins::round_query(const Point& query, const Scaler& scaler, float* z,
                                char* codes) const {
  const SearchRoutines& routines = metric_.routines();
  const bool dot = metric_.type() == MetricType::dot;
  const double own_scale = dot ? unit_scale(query.largest, kLargestScale) : 1;
  const float largest =
      dot ? routines.shift(query.embedded, origin_.data(), own_scale, metric_.padded(), z)
          : scaler.shift(metric_, query, z);
  const double prior_error = metric_.is_degenerate(query) ? kInfinity : 0;
  QueryTerms terms = query_terms(round(z, largest, prior_error, query_coding_, codes),
                                 1 / (scaler.scale * own_scale));
  if (dot) {
    const auto product = routines.rows[static_cast<int>(Dtype::float64)].dot;
    const char* centre = reinterpret_cast<const char*>(scaler.centre.data());
    terms.base = product(query.exact, centre, metric_.columns());
    // Not too small, since the test divides by a multiple of it.
    terms.norm = std::max(terms.norm, 0x1p-10);
    terms.slack =
        4 * metric_.rounding() * (terms.norm + terms.error) / own_scale * scaler.centre_norm +
        (metric_.columns() + 8) * 0x1p-1072;
  }
  return terms;
}

}  // namespace halftile

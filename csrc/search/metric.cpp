#include "search/metric.h"

namespace halftile {
namespace {

constexpr int kScaleLimit = 1000;

const char* bytes_of(const double* values) { return reinterpret_cast<const char*>(values); }

}  // namespace

void Metric::read(const Matrix& rows, Size i, Point& point) const {
  const auto widen = routines_->rows[static_cast<int>(rows.dtype)].widen;
  point.largest = widen(rows.row(i), row_columns_, point.exact);
  check_range(point.largest);
  if (type_ == MetricType::haversine) {
    if (!sphere::is_on_globe(point.exact)) throw BadValue();
    sphere::embed(point.exact, point.embedded);
  }
  if (type_ != MetricType::cosine) return;

  routines_->scale(point.exact, padded(), unit_scale(point.largest, kScaleLimit));
  const RowRoutines& float64 = routines_->rows[static_cast<int>(Dtype::float64)];
  point.square = float64.dot(point.exact, bytes_of(point.exact), columns_);
  std::copy_n(point.exact, columns_, point.embedded);
  if (point.square > 0) routines_->scale(point.embedded, padded(), 1 / std::sqrt(point.square));
}

double Metric::cosine(const Point& query, const Matrix& rows, Size i, double* spare) const {
  const RowRoutines& routines = routines_->rows[static_cast<int>(rows.dtype)];
  const char* row = rows.row(i);
  // Sums over the narrower types cannot leave float64's range, so scaling those would change no
  // bit.
  if (rows.dtype == Dtype::float64) {
    const double largest = routines.widen(row, columns_, spare);
    routines_->scale(spare, padded(), unit_scale(largest, kScaleLimit));
    row = bytes_of(spare);
  }
  double square;
  const double product = routines.dot_and_square(query.exact, row, columns_, &square);
  if (square == 0 || query.square == 0) return 1;
  return std::clamp(1 - product / std::sqrt(query.square * square), 0.0, 2.0);
}

double Metric::arc(const Point& query, const Matrix& rows, Size i, double* spare) const {
  routines_->rows[static_cast<int>(rows.dtype)].widen(rows.row(i), row_columns_, spare);
  return sphere::arc_between(query.exact, spare);
}

Points::Points(const Metric& metric, Size count) {
  const Size copies = metric.embeds() ? 2 : 1;
  values_.resize((1 + count * copies) * metric.padded());
  for (Size i = 0; i < count; ++i) {
    double* exact = values_.data() + (1 + i * copies) * metric.padded();
    points_.push_back({exact, exact + (copies - 1) * metric.padded()});
  }
}

}  // namespace halftile

#include "search/projection.h"

#include <bit>
#include <numbers>
#include <random>
#include <span>

#include "gemm/gemm.h"
#include "search/select.h"

namespace halftile {
namespace {

// Dense float32 rows.
struct Dense {
  Dense(Size rows, Size cols) : rows(rows), cols(cols), values(rows * cols) {}

  float* row(Size i) { return &values[i * cols]; }
  Matrix view() const { return view_of(values.data(), rows, cols, cols); }

  static Matrix view_of(const float* values, Size rows, Size cols, Size stride) {
    return {reinterpret_cast<const char*>(values), Dtype::float32, rows, cols, 4 * stride, 4};
  }

  Size rows;
  Size cols;
  std::vector<float> values;
};

// out = a @ b.T
void product(const Matrix& a, const Weights& b, float* out, Size stride, const Multiplier& kernel,
             Executor& executor) {
  Problem problem;
  problem.a = a;
  problem.b[0] = b;
  problem.out = reinterpret_cast<char*>(out);
  problem.out_stride = stride * sizeof(float);
  gemm(problem, kernel, {.mc = 96, .nc = 256, .kc = 512}, executor);
}

Dense product(const Matrix& a, const Matrix& b, const Multiplier& kernel, Executor& executor) {
  Dense out(a.rows, b.rows);
  product(a, {b}, out.row(0), out.cols, kernel, executor);
  return out;
}

double dot(const Metric& metric, const double* a, const double* b) {
  const auto routine = metric.routines().rows[static_cast<int>(Dtype::float64)].dot;
  return routine(a, reinterpret_cast<const char*>(b), metric.columns());
}

// Differences of random rows. Each has length 1 or 0, so that an outlier counts for no more.
Dense sample_directions(const Metric& metric, const Matrix& rows, Size count) {
  Dense directions(count, metric.columns());
  Points points(metric, 2);
  std::mt19937 random;
  for (Size i = 0; i < count; ++i) {
    for (Size end : {0, 1}) metric.read(rows, random() % rows.rows, points[end]);
    double *const a = points[0].embedded, *const b = points[1].embedded;
    const double largest = std::max(points[0].largest, points[1].largest);
    const double scale = metric.type() == MetricType::cosine ? 1 : unit_scale(largest, 1000);
    for (Size j = 0; j < metric.columns(); ++j) a[j] = a[j] * scale - b[j] * scale;
    const double square = dot(metric, a, a), inverse = square > 0 ? 1 / std::sqrt(square) : 0;
    for (Size j = 0; j < metric.columns(); ++j) directions.row(i)[j] = a[j] * inverse;
  }
  return directions;
}

// The products of the rows with each other, in float64.
template <class Visit>
void for_products(const Metric& metric, Dense& matrix, const Visit& visit) {
  const auto routine = metric.routines().rows[static_cast<int>(Dtype::float32)].dot;
  for (Size i = 0; i < matrix.rows; ++i) {
    const std::vector<double> row(matrix.row(i), matrix.row(i) + matrix.cols);
    for (Size j = 0; j <= i; ++j) {
      visit(i, j, routine(row.data(), matrix.view().row(j), matrix.cols));
    }
  }
}

// By Gram and Schmidt. A row that adds no direction becomes zero.
void orthonormalise(const Metric& metric, Dense& matrix) {
  std::vector<double> wide(matrix.values.begin(), matrix.values.end());
  const std::vector<double> origin(matrix.cols);
  const auto add = metric.routines().rows[static_cast<int>(Dtype::float64)].add_difference;
  for (Size i = 0; i < matrix.rows; ++i) {
    double* const row = &wide[i * matrix.cols];
    const double before = dot(metric, row, row);
    for (const double* other = wide.data(); other < row; other += matrix.cols) {
      add(reinterpret_cast<const char*>(other), origin.data(), -dot(metric, row, other),
          matrix.cols, row);
    }
    const double after = dot(metric, row, row);
    const double inverse = after > 1e-20 * before ? 1 / std::sqrt(after) : 0;
    for (Size j = 0; j < matrix.cols; ++j) matrix.row(i)[j] = row[j] *= inverse;
  }
}

// Hartley's matrix is orthogonal at every size, and spreads each input over all its outputs.
Dense hartley(Size size) {
  Dense matrix(size, size);
  std::vector<float> wave(size);
  for (Size i = 0; i < size; ++i) {
    const double angle = 2 * std::numbers::pi * i / size;
    wave[i] = (std::cos(angle) + std::sin(angle)) / std::sqrt(size);
  }
  for (Size i = 0; i < size * size; ++i) matrix.values[i] = wave[i / size * (i % size) % size];
  return matrix;
}

// Two rounds of subspace iteration on a sample. The directions are then mixed, or the first would
// take all of an integer code's range.
Dense fit_basis(const Segment& segment, Size columns, const Multiplier& kernel,
                Executor& executor) {
  const Size samples = std::min(fit_samples(columns, segment.rows.cols), segment.rows.rows);
  const Dense sample = sample_directions(segment.metric, segment.rows, std::max(samples, columns));
  Dense basis(columns, sample.cols);
  std::copy_n(sample.values.begin(), basis.values.size(), basis.values.begin());
  for (int round = 0; round < 2; ++round) {
    const Dense weights = product(basis.view(), sample.view(), kernel, executor);
    basis = product(weights.view(), sample.view().transposed(), kernel, executor);
    orthonormalise(segment.metric, basis);
  }
  return product(hartley(columns).view(), basis.view().transposed(), kernel, executor);
}

// No eigenvalue of B B' exceeds its largest sum of magnitudes along a row.
double norm_bound(const Metric& metric, Dense& basis) {
  std::vector<double> sums(basis.rows);
  for_products(metric, basis, [&](Size i, Size j, double product) {
    sums[i] += std::abs(product);
    if (j != i) sums[j] += std::abs(product);
  });
  return std::sqrt(std::max(std::ranges::max(sums), 1.0)) *
         (1 + 2 * basis.rows * metric.rounding());
}

}  // namespace

Size fit_samples(Size columns, Size from_columns) {
  return std::min(std::max<Size>(1024, 12 * columns), (2 << 20) / from_columns);
}

Survey survey(const Metric& metric, const Matrix& rows, const Matrix& queries) {
  constexpr Size kDifferences = 80, kRows = 96;
  Dense differences = sample_directions(metric, rows, kDifferences);
  double sum = 0;
  for_products(metric, differences,
               [&](Size i, Size j, double cosine) { sum += i == j ? 0 : cosine * cosine; });
  const double mean = sum / (kDifferences * (kDifferences - 1) / 2);

  const auto square = metric.routines().rows[static_cast<int>(Dtype::float64)].squared_distance;
  const Size held = std::min(kRows, rows.rows), count = held + queries.rows;
  Points points(metric, count);
  std::vector<double> squares;
  for (Size i = 0; i < count; ++i) {
    i < held ? metric.read(rows, sample_at(i, held, rows.rows), points[i])
             : metric.read(queries, i - held, points[i]);
    const char* const values = reinterpret_cast<const char*>(points[i].embedded);
    for (Size j = 0; j < i; ++j)
      squares.push_back(square(points[j].embedded, values, metric.columns()));
  }
  if (!squares.empty()) select_nth(std::span(squares), squares.size() / 2);
  const auto is_close = [&](double x) { return x <= squares[squares.size() / 2] / 4; };
  return {.directions = 1 / std::max(mean, 0.5 / metric.columns()),
          .close_share = std::ranges::count_if(squares, is_close) / (squares.size() + 1.0)};
}

Projection::Projection(const Segment& segment, Size columns, const Multiplier& kernel,
                       Executor& executor)
    : from(segment.metric),
      to(MetricType::euclidean, columns, from.routines()),
      margins(to, segment.filter, segment.margins.width()),
      kernel_(kernel),
      scaler_(Scaler::fit(from, segment.rows, segment.rows.rows, std::identity())) {
  // More threads would gain little, and each would keep scratch for the products.
  Executor few(std::min(executor.threads(), 4));
  Dense basis = fit_basis(segment, columns, kernel, few);
  norm_ = norm_bound(from, basis);
  basis_ = std::make_shared<Panels>(basis.view(), kernel, executor);
}

Projector::Projector(const Projection& projection, Size points)
    : projection_(projection),
      shifted_(std::min(points, kBatch) * projection.from.padded()),
      images_(std::min(points, kBatch) * projection.to.padded()) {}

void Projector::shift(Size i, const Point& point) {
  const Projection& p = projection_;
  float* const z = &shifted_[i * p.from.padded()];
  const double length = p.scaler_.shift(p.from, point, z) * std::sqrt(p.from.columns());
  // The float32 sum in each column of the image, the rounding of z, and all that underflows.
  const double t = (p.from.columns() + 8) * 0x1p-24;
  const double relative = std::sqrt(p.to.columns()) * t / (1 - t) + 0x1p-22;
  errors_[i] = p.norm_ * (relative * length + 0x1p-90);
  if (length * p.norm_ <= 0x1p60 && t < 0.5) return;
  std::fill_n(z, p.from.padded(), 0.f);
  errors_[i] = kInfinity;
}

void Projector::multiply(Size count) {
  const Projection& p = projection_;
  const Size columns = p.from.columns();
  const Weights basis{Dense::view_of(nullptr, p.to.columns(), columns, columns), nullptr,
                      p.basis_.get()};
  Executor alone(1);
  product(Dense::view_of(shifted_.data(), count, columns, p.from.padded()), basis, images_.data(),
          p.to.padded(), p.kernel_, alone);
}

float Projector::largest(Size i) const {
  // Magnitudes have the order of their bits, and a maximum of integers vectorises.
  std::int32_t largest = 0;
  for (const float value : std::span(image(i), projection_.to.columns())) {
    largest = std::max(largest, std::bit_cast<std::int32_t>(std::abs(value)));
  }
  return std::bit_cast<float>(largest);
}

RowTerms Projector::round_row(Size i, char* codes) {
  float* const z = &images_[i * projection_.to.padded()];
  return projection_.margins.round_row(z, largest(i), errors_[i], codes);
}

QueryTerms Projector::round_query(Size i, char* codes) {
  float* const z = &images_[i * projection_.to.padded()];
  return projection_.margins.round_query(z, largest(i), errors_[i], projection_.unit(), codes);
}

}  // namespace halftile

#include "search/pairwise.h"

#include <atomic>

namespace halftile {
namespace {

// Squared norms outside these could overflow T, or have lost their precision to underflow.
template <class T>
constexpr double kFarthest = sizeof(T) == 4 ? 0x1p120 : 0x1p1000;
template <class T>
constexpr double kNearest = sizeof(T) == 4 ? 0x1p-80 : 0x1p-900;

constexpr Size kChunk = 256;
constexpr int kUnmeasured = -1;

// These loops have no branches and vectorise. Each returns whether it marked any pair.

template <class T, bool kRoot>
bool to_euclidean(T* out, Size count, T x_square, const T* y_squares, T closeness, T unit) {
  int marked = 0;
  for (Size j = 0; j < count; ++j) {
    const T squares = x_square + y_squares[j], sum = squares - 2 * out[j];
    const bool sound = sum > closeness * squares + T{kNearest<T>};
    const T value = kRoot ? std::sqrt(std::abs(sum)) * unit : sum * unit * unit;
    out[j] = sound ? value : T{kUnmeasured};
    marked |= !sound;
  }
  return marked;
}

template <class T>
bool to_cosine(T* out, Size count, T closeness) {
  int marked = 0;
  for (Size j = 0; j < count; ++j) {
    const T value = std::min<T>(1 - out[j], 2);
    out[j] = value > closeness ? value : T{kUnmeasured};
    marked |= !(value > closeness);
  }
  return marked;
}

}  // namespace

template <class T>
void prepare_rows(const Metric& metric, const Scaler& scaler, const Matrix& rows, T* prepared,
                  double* terms, Executor& executor) {
  const Size d = metric.columns();
  const auto dot = metric.routines().rows[static_cast<int>(Dtype::float64)].dot;
  executor.run_ranges(rows.rows, ceil_div(1 << 15, d), [&](Size begin, Size end, const Worker&) {
    Points points(metric, 1);
    double* const z = points[0].embedded;
    for (Size i = begin; i < end; ++i) {
      metric.read(rows, i, points[0]);
      terms[i] = 1;
      if (metric.type() == MetricType::dot) {
        const double scale = unit_scale(points[0].largest, kLargestScale);
        metric.routines().scale(z, metric.padded(), scale);
        terms[i] = 1 / scale;
      } else if (metric.type() != MetricType::cosine) {
        for (Size j = 0; j < d; ++j) z[j] = (z[j] - scaler.centre[j]) * scaler.scale;
        terms[i] = dot(z, reinterpret_cast<const char*>(z), d);
        if (!(terms[i] < kFarthest<T>)) {
          terms[i] = kInfinity;  // so that all its pairs are measured exactly
          std::fill_n(z, d, 0.0);
        }
      }
      std::copy_n(z, d, prepared + i * d);
    }
  });
}

template <class T>
Size finish_distances(const Metric& metric, const Scaler& scaler, const PairwiseSide& x,
                      const PairwiseSide& y, double closeness, char* products, Size stride,
                      Executor& executor) {
  const Size n = y.rows.rows;
  const MetricType type = metric.type();
  const std::vector<T> y_squares(y.terms, y.terms + n);
  // Only at the very ends of T's range is the unit no number of T. Then every pair is measured.
  const T unit = static_cast<T>(1 / scaler.scale);
  const T threshold = std::isnormal(unit) || type == MetricType::cosine ? closeness : kInfinity;
  const auto convert = [&](T* out, Size i, Size j, Size count) {
    if (type == MetricType::cosine) return to_cosine(out, count, threshold);
    return (type == MetricType::euclidean
                ? to_euclidean<T, true>
                : to_euclidean<T, false>)(out, count, x.terms[i], &y_squares[j], threshold, unit);
  };

  std::atomic<Size> measured = 0;
  executor.run_ranges(x.rows.rows, ceil_div(1 << 16, n + 1),
                      [&](Size begin, Size end, const Worker&) {
                        Points points(metric, 1);
                        Size loaded = -1, own = 0;
                        for (Size i = begin; i < end; ++i) {
                          T* const out = reinterpret_cast<T*>(products + i * stride);
                          if (type == MetricType::dot) {
                            for (Size j = 0; j < n; ++j)
                              out[j] = out[j] * (x.terms[i] * y.terms[j]);
                            continue;
                          }
                          for (Size first = 0; first < n; first += kChunk) {
                            const Size count = std::min(kChunk, n - first);
                            if (!convert(out + first, i, first, count)) continue;
                            if (std::exchange(loaded, i) != i) metric.read(x.rows, i, points[0]);
                            for (Size j = first; j < first + count; ++j) {
                              if (out[j] != kUnmeasured) continue;
                              out[j] = metric.cost(points[0], y.rows, j, points.spare());
                              ++own;
                            }
                          }
                        }
                        measured += own;
                      });
  return measured;
}

template void prepare_rows(const Metric&, const Scaler&, const Matrix&, float*, double*, Executor&);
template void prepare_rows(const Metric&, const Scaler&, const Matrix&, double*, double*,
                           Executor&);
template Size finish_distances<float>(const Metric&, const Scaler&, const PairwiseSide&,
                                      const PairwiseSide&, double, char*, Size, Executor&);
template Size finish_distances<double>(const Metric&, const Scaler&, const PairwiseSide&,
                                       const PairwiseSide&, double, char*, Size, Executor&);

}  // namespace halftile

#include "search/scaler.h"

#include "search/select.h"

namespace halftile {

Scaler Scaler::fit(const Metric& metric, const Matrix& rows, Size count,
                   const std::function<Size(Size)>& row_at) {
  const Size width = metric.padded();
  // The centre's own error adds to every row's norm, and so to its rounding error.
  const int levels = count > 16384 ? 5 : 3;
  const Size samples = std::lround(std::pow(3, levels));
  Points points(metric, 1);
  const auto sample = [&](Size i) {
    metric.read(rows, row_at(sample_at(i, samples, count)), points[0]);
    return points[0].embedded;
  };

  // Medians of three, a few deep: nearly as robust as the median, with no sorting.
  Size next = 0;
  const auto median = [&](const auto& self, int level) -> AlignedVector<double> {
    if (level == 0) {
      const double* x = sample(next++);
      return {x, x + width};
    }
    AlignedVector<double> a = self(self, level - 1), b = self(self, level - 1),
                          c = self(self, level - 1);
    for (Size j = 0; j < width; ++j) a[j] = median_of(a[j], b[j], c[j]);
    return a;
  };
  Scaler scaler{median(median, levels)};

  double largest = 0;
  for (double value : scaler.centre) largest = std::max(largest, std::abs(value));
  scaler.centre_norm = largest * std::sqrt(width);

  const double typical = scaler.spread(metric, rows, count, row_at);
  scaler.scale = unit_scale(typical > 0 ? typical : largest, kLargestScale);
  return scaler;
}

double Scaler::spread(const Metric& metric, const Matrix& rows, Size count,
                      const std::function<Size(Size)>& row_at) const {
  constexpr Size kSpreads = 15;
  Points points(metric, 1);
  std::vector<double> spreads;
  for (Size i = 0; i < kSpreads; ++i) {
    metric.read(rows, row_at(sample_at(i, kSpreads, count)), points[0]);
    double spread = 0;
    for (Size j = 0; j < metric.columns(); ++j) {
      spread = std::max(spread, std::abs(points[0].embedded[j] - centre[j]));
    }
    if (spread > 0) spreads.push_back(spread);
  }
  std::ranges::sort(spreads);
  return spreads.empty() ? 0 : spreads[(spreads.size() - 1) / 2];
}

}  // namespace halftile

#include "search/scaler.h"

#include "search/select.h"

namespace halftile {
namespace {

constexpr int kLevels = 3;
constexpr Size kSamples = 27;  // 3 to the power of kLevels

}  // namespace

Scaler Scaler::fit(const Metric& metric, const Matrix& rows, Size count,
                   const std::function<Size(Size)>& row_at) {
  const Size width = metric.padded();
  Points points(metric, 1);
  const auto sample = [&](Size i) {
    metric.read(rows, row_at(sample_at(i, kSamples, count)), points[0]);
    return points[0].embedded;
  };

  // Medians of three, three deep: nearly as robust as the median, with no sorting.
  Size next = 0;
  const auto median = [&](const auto& self, int level) -> std::vector<double> {
    if (level == 0) {
      const double* x = sample(next++);
      return {x, x + width};
    }
    std::vector<double> a = self(self, level - 1), b = self(self, level - 1),
                        c = self(self, level - 1);
    for (Size j = 0; j < width; ++j) a[j] = median_of(a[j], b[j], c[j]);
    return a;
  };
  Scaler scaler{median(median, kLevels)};

  double largest = 0;
  for (double value : scaler.centre) largest = std::max(largest, std::abs(value));
  scaler.centre_norm = largest * std::sqrt(width);

  std::vector<double> spreads;
  for (Size i = 0; i < kSamples; i += 3) {
    const double* x = sample(i);
    double spread = 0;
    for (Size j = 0; j < width; ++j) spread = std::max(spread, std::abs(x[j] - scaler.centre[j]));
    if (spread > 0) spreads.push_back(spread);
  }
  std::ranges::sort(spreads);
  const double typical = spreads.empty() ? largest : spreads[(spreads.size() - 1) / 2];
  scaler.scale = unit_scale(typical, kLargestScale);
  return scaler;
}

}  // namespace halftile

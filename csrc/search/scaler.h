// Low precision is relative, so rows are moved to the origin and scaled to about 1 before they are
// rounded: z = scale * (x - centre).
#pragma once

#include <functional>
#include <vector>

#include "search/metric.h"

namespace halftile {

struct Scaler {
  AlignedVector<double> centre;  // padded
  double scale = 1;              // a power of two
  double centre_norm = 0;        // an upper bound

  // From a sample of the `count` rows that `row_at` numbers. Medians, since one outlier ruins a
  // mean. Any scaler gives right answers; a poor one lets more pairs through the filter.
  static Scaler fit(const Metric& metric, const Matrix& rows, Size count,
                    const std::function<Size(Size)>& row_at);

  // The median of some rows' largest distances from the centre along an axis. Zeros do not count.
  double spread(const Metric& metric, const Matrix& rows, Size count,
                const std::function<Size(Size)>& row_at) const;

  float shift(const Metric& metric, const Point& point, float* z) const {
    return metric.routines().shift(point.embedded, centre.data(), scale, metric.padded(), z);
  }
};

// Scales stay within 2^500 either way, so that the product of two is a normal number.
inline constexpr int kLargestScale = 500;

// The i-th of `samples` places in [0, count): one from each stratum, at no fixed period.
inline Size sample_at(Size i, Size samples, Size count) {
  const double jitter = (i * 40503 + 32768) % 65536 / 65536.0;
  return std::min(count - 1, static_cast<Size>((i + jitter) * count / samples));
}

}  // namespace halftile

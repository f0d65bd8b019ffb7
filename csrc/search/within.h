// Every row within a radius, and every close pair.
#pragma once

#include "base/growing.h"
#include "search/schedule.h"

namespace halftile {

// A threshold on the exact cost.
struct Radius {
  // In the metric's own unit; under dot, a floor. With `on_sum`, a Euclidean radius is squared and
  // compared with the sum, as scikit-learn does. The two differ: a sum of 3 is outside sqrt(3).
  Radius(const Metric& searched, double radius, bool on_sum);

  double returned(double cost) const {
    return takes_root ? std::sqrt(cost) : metric.returned(cost);
  }

  bool takes_root;
  Metric metric;  // whose costs are compared
  double limit;
};

struct Matches {
  Growing<std::int64_t> firsts;  // an offset for each query and one more, or each pair's lower id
  Growing<std::int64_t> ids;
  Growing<double> values;
  Counts counts;
};

// Nearest first in each query. `first_query_id` and `mask` are as in NearestRequest.
Matches find_within(Segments segments, const Matrix& queries, Size first_query_id,
                    const Radius& radius, Executor& executor, const bool* mask = nullptr);

// Ordered by the lower id, and then by the higher.
Matches find_pairs(Segments segments, const Radius& radius, Executor& executor);

}  // namespace halftile

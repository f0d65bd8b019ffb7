// DBSCAN without neighbour lists, in memory linear in the rows.
//
// The labels are scikit-learn's: a point counts itself, clusters are numbered by their lowest core
// row, and a border point takes the lowest number among its core neighbours.
#pragma once

#include "search/within.h"

namespace halftile {

struct DbscanRequest {
  double eps;
  Size min_samples;
  const double* weights;  // finite, or null
  std::int64_t* labels;
  bool* core;
  // Null, or without weights each row's neighbours. A count is exact if it is below min_samples.
  std::int64_t* counts = nullptr;
};

Counts dbscan(const Segment& segment, const DbscanRequest& request, Executor& executor);

// Two steps for data that comes in blocks. Each looks only at the pairs of a row of the segment and
// a row of `others`, and its array has an entry for each of the former and then of the latter.

// Adds those pairs to the rows' counts, which stay exact while they are below min_samples.
Counts count_across(const Segment& segment, const Matrix& others, double eps, Size min_samples,
                    std::span<std::int64_t> counts, Executor& executor);

// For core rows, in groups that are known to be connected. Finds for each group the `lowest` one
// that the pairs connect it to.
Counts link_across(const Segment& segment, const Matrix& others, double eps,
                   std::span<const std::int64_t> groups, std::span<std::int64_t> lowest,
                   Executor& executor);

}  // namespace halftile

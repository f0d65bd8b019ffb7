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
};

Counts dbscan(const Segment& segment, const DbscanRequest& request, Executor& executor);

}  // namespace halftile

// The weighted means of clusters whose rows come and go. Few rows move in an iteration of k-means,
// so only those are read. The order of every sum is fixed by the labels and their history.
#pragma once

#include <span>

#include "base/executor.h"
#include "search/metric.h"

namespace halftile {

class Means {
 public:
  // It borrows the rows and their weights.
  Means(const Matrix& rows, const double* weights, Size k, const SearchRoutines& routines);

  // Writes each cluster's total weight, and the mean of each that has changed and weighs something.
  // `centres` is dense, in float32 or float64.
  template <class Float>
  void update(const std::int32_t* labels, Float* centres, double* masses, Executor& executor);

  const Matrix rows;
  const Size k;

 private:
  // Rows are summed as differences from one of the members, so the mean of equal rows is that row.
  struct Cluster {
    Size origin = -1;
    bool afresh = false;
  };

  // What follows a cluster's sums. A row's bulk is its weighted squared distance from the origin.
  enum Total { kMass, kMassMoved, kBulk, kBulkMoved, kTotals };

  double* sums_of(Size cluster) { return &sums_[cluster * stride_]; }
  void list_changes(const std::int32_t* labels);
  void add_changes(Executor& executor);
  void add_piece(Size cluster, Size begin, double* sums) const;
  bool has_cancelled(Size cluster);

  const double* weights_;
  Metric metric_;
  Size stride_;
  std::vector<Cluster> clusters_;
  AlignedVector<double> sums_;
  std::vector<std::int32_t> summed_;  // the labels that the sums are for

  // By cluster: the rows to add, and the complements of those to take away.
  std::vector<Size> starts_;
  std::vector<Size> changes_;
};

}  // namespace halftile

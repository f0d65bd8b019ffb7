// One thread's queries, and the hits that the filter finds for them.
#pragma once

#include <span>

#include "search/segment.h"

namespace halftile {

// What a search did, for the profile and for choosing a filter.
struct Counts {
  Size pairs = 0;      // met the filter, over all their columns
  Size hits = 0;       // passed it, against the limit of the moment
  Size survivors = 0;  // were measured exactly
  Size repeated = 0;   // queries that were searched again, after a guess that was too low

  Counts& operator+=(const Counts& other) {
    pairs += other.pairs;
    hits += other.hits;
    survivors += other.survivors;
    repeated += other.repeated;
    return *this;
  }
};

// NumPy takes any byte but zero for true.
inline bool allows(const bool* mask, Size row) { return load<char>(mask + row) != 0; }

// A query, and the node of the first segment that it is nearest to.
struct Routed {
  Size row;
  int home;
};

class QueryBatch {
 public:
  QueryBatch(const Metric& metric, Size capacity) : metric(metric), points(metric, capacity) {}

  void load(const Matrix& matrix, std::span<const Routed> routed, const Worker& thread) {
    queries = routed;
    worker = &thread;
    ++loads;
    for (int q = 0; q < size(); ++q) {
      if (q + 4 < size()) prefetch_row(matrix, queries[q + 4].row);
      metric.read(matrix, queries[q].row, points[q]);
    }
  }

  int size() const { return queries.size(); }

  // For queries that are measured in no order, since a batch of them does not fit in L2.
  [[gnu::always_inline]] void prefetch(int q) const {
    const Size columns = std::min<Size>(metric.columns(), 512), step = kCacheLine / sizeof(double);
    for (Size j = 0; j < columns; j += step) __builtin_prefetch(points[q].exact + j, 0, 2);
  }

  double exact_cost(int q, const Matrix& rows, Size row) {
    ++counts.survivors;
    unchecked_ += 2048 + 8 * metric.columns();
    return metric.cost(points[q], rows, row, points.spare());
  }

  // Counts some multiply-adds, and after enough of them lets the search be interrupted. That may
  // run Python, so no kernel may be entered.
  void checkpoint(Size work = 0) {
    if ((unchecked_ += work) < 1 << 24) return;
    unchecked_ = 0;
    worker->checkpoint();
  }

  const Metric metric;
  Points points;
  std::span<const Routed> queries;
  const Worker* worker = nullptr;
  Size loads = 0;
  Counts counts;

 private:
  Size unchecked_ = 0;
};

// A hit. Its bounds cost two square roots, so they are worked out only when asked for.
struct Candidate {
  const Segment& segment;
  const Margins& margins;
  const QueryTerms& query;
  int position;
  float product;

  int row() const { return segment.tree.order[position]; }
  Size number() const { return segment.first_id + row(); }
  Bounds bounds() const {
    const QuantizedRows& rows = segment.quantized;
    return margins.bounds(query, product, rows.errors[position], rows.squares[position]);
  }
};

struct BoundedHit {
  Bounds bounds;
  int q;
  int position;
};

}  // namespace halftile

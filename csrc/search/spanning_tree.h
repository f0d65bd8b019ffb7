// The minimum spanning tree of the mutual reachability graph, in memory linear in the rows.
//
// An edge weighs max(core[a], core[b], cost / alpha). Equal weights are common, so edges are
// ordered by (weight, lower row, higher row). That leaves one tree, however the work is shared.
#pragma once

#include <compare>

#include "search/schedule.h"

namespace halftile {

struct Edge {
  double weight;
  std::uint64_t ends;  // the lower row, then the higher

  static Edge between(std::uint64_t a, std::uint64_t b, double weight) {
    return {weight, std::min(a, b) << 32 | std::max(a, b)};
  }
  int lower() const { return ends >> 32; }
  int higher() const { return static_cast<std::int32_t>(ends); }
  auto operator<=>(const Edge&) const = default;
};

struct SpanningTreeRequest {
  // (rows, k): each row's nearest other rows, nearest first. Both are overwritten.
  Size k;
  double* costs;
  std::int64_t* neighbours;

  Size min_samples;  // 1 to k + 1, since a row counts itself
  double alpha;
};

struct SpanningTree {
  std::vector<Edge> edges;  // in order
  Counts counts;
};

SpanningTree spanning_tree(const Segment& segment, const SpanningTreeRequest& request,
                           Executor& executor);

}  // namespace halftile

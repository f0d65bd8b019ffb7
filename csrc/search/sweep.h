// The one loop behind every search. A packet of queries goes down a segment's tree together. At
// each node the queries that cannot reach its box drop out, and at a leaf the rest are scanned.
//
// A reducer says what is wanted and takes the hits:
//
//   double limit(int q)                      the highest cost that query q still wants
//   bool wants(int q, int node)              false to skip a node, whatever its box
//   bool wants(int q, int node, double low)  the same, knowing that no cost in it is below `low`
//   void take(int q, const Candidate& hit)   called with the kernel entered
//
// One that serves the rows as well as the queries has two more:
//
//   bool serves_rows()                       whether it does so at present
//   double row_limit(int position)           the highest cost that a row still wants
//
// One that needs no pair within a cluster may tell the screen which it knows of:
//
//   std::optional<int> cluster_of_row(int position), cluster_of_query(int q)
#pragma once

#include <numeric>

#include "search/scanner.h"

namespace halftile {

template <class Reducer>
class Sweep {
 public:
  Sweep(Packet& packet, Reducer& reducer)
      : packet_(packet), reducer_(reducer), scanner_(packet, reducer) {}

  // Call this after loading the packet, and before each other segment. `offsets` stands in for the
  // segment's own, to mask rows.
  void enter(const Segment& segment, const float* offsets = nullptr) {
    segment_ = &segment;
    scanner_.enter(segment, offsets);
  }

  // Takes queries [first, last) through a node. The child nearer to their homes goes first, so that
  // limits are tight early.
  void run(int node, int first, int last) {
    active_.resize(last - first);
    std::iota(active_.begin(), active_.end(), first);
    scanner_.arrange(active_);
    visit(node, 0);
  }

  void run(int node = 0) { run(node, 0, packet_.size()); }

  // Takes the whole packet through its queries' homes.
  void run_homes() {
    const std::span<const Routed> queries = packet_.queries;
    for (int first = 0, last = 0; first < packet_.size(); first = last) {
      while (last < packet_.size() && queries[last].home == queries[first].home) ++last;
      run(queries[first].home, first, last);
    }
  }

 private:
  // The active queries are those from `first` on. Each level adds its own list behind its parent's.
  void visit(int index, Size first) {
    const Size last = std::ssize(active_);
    const bool boxed = box_may_prune(index, first, last);
    const double* box = segment_->box(index);
    active_.resize(2 * last - first);
    Size kept = last;
    for (Size i = first; i < last; ++i) {
      const int q = active_[i];
      active_[kept] = q;
      kept += reducer_.wants(q, index) &&
              (!boxed || reducer_.wants(q, index, packet_.space.box_cost(packet_.points[q], box)));
    }
    active_.resize(kept);

    const std::vector<Node>& nodes = segment_->tree.nodes;
    const Node& node = nodes[index];
    if (kept > last && node.is_leaf()) {
      scanner_.scan(node, std::span(active_).subspan(last));
    } else if (kept > last) {
      const Size home = packet_.queries[active_[(last + kept) / 2]].home;
      const bool right_first =
          home < std::ssize(nodes) && nodes[home].begin >= nodes[node.left].end;
      visit(node.left + right_first, last);
      visit(node.left + !right_first, last);
    }
    active_.resize(last);
  }

  // With many columns a box seldom rules anything out, and testing it is not free. So a few queries
  // try it for the rest.
  bool box_may_prune(int node, Size first, Size last) {
    constexpr Size kTrials = 6;
    if (packet_.space.columns() <= 32 || last - first <= 2 * kTrials) return true;
    for (Size i = 0; i < kTrials; ++i) {
      const int q = active_[first + (last - first - 1) * i / (kTrials - 1)];
      const double low = packet_.space.box_cost(packet_.points[q], segment_->box(node));
      if (!reducer_.wants(q, node, low)) return true;
    }
    return false;
  }

  Packet& packet_;
  Reducer& reducer_;
  Scanner<Reducer> scanner_;
  const Segment* segment_ = nullptr;
  std::vector<int> active_;
};

}  // namespace halftile

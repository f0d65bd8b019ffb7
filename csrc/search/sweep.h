// The one loop behind every search. A batch of queries goes down a segment's tree together. At
// each node the queries that cannot reach its box drop out, and at a leaf the rest are scanned.
#pragma once

#include <numeric>

#include "search/scanner.h"

namespace halftile {

template <Reducer R>
class Sweep {
 public:
  Sweep(QueryBatch& batch, R& reducer)
      : batch_(batch), reducer_(reducer), scanner_(batch, reducer) {}

  // Call this after loading the batch, and before each other segment. `offsets` stands in for the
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
    visit(node, node, 0);
  }

  void run(int node = 0) { run(node, 0, batch_.size()); }

  // Takes the whole batch through its queries' homes.
  void run_homes() {
    const std::span<const Routed> queries = batch_.queries;
    for (int first = 0, last = 0; first < batch_.size(); first = last) {
      while (last < batch_.size() && queries[last].home == queries[first].home) ++last;
      run(queries[first].home, first, last);
    }
  }

 private:
  // The active queries are those from `first` on. Each level adds its own list behind its parent's.
  // `after` is the node that comes next.
  void visit(int index, int after, Size first) {
    const Size last = std::ssize(active_);
    const bool boxed = box_may_prune(index, first, last);
    const double* box = boxed ? segment_->box(index) : nullptr;
    active_.resize(2 * last - first);
    Size kept = last;
    for (Size i = first; i < last; ++i) {
      const int q = active_[i];
      active_[kept] = q;
      kept += reducer_.wants(q, index) &&
              (!boxed || reducer_.wants(q, index, batch_.metric.box_cost(batch_.points[q], box)));
    }
    active_.resize(kept);
    futile_ = kept - last == last - first ? futile_ + 1 : 0;

    const std::vector<Node>& nodes = segment_->tree.nodes;
    const Node& node = nodes[index];
    if (kept > last) {
      const Size home = batch_.queries[active_[(last + kept) / 2]].home;
      const auto right_first = [&](const Node& parent) {
        return home < std::ssize(nodes) && nodes[home].begin >= nodes[parent.left].end;
      };
      if (node.is_leaf()) {
        while (!nodes[after].is_leaf()) after = nodes[after].left + right_first(nodes[after]);
        scan(node, nodes[after], std::span(active_).subspan(last));
      } else {
        const int nearer = node.left + right_first(node), farther = 2 * node.left + 1 - nearer;
        visit(nearer, farther, last);
        visit(farther, after, last);
      }
    }
    active_.resize(last);
  }

  // The first guesses come after only a few panels, so they cut a leaf into slices.
  void scan(Node leaf, const Node& next, std::span<const int> queries) {
    if constexpr (GuessesLimits<R>) {
      while (reducer_.has_fixed_limits()) {
        const Size wanted = round_up(reducer_.rows_before_guess(queries[0]), segment_->filter.nr);
        Node slice = leaf;
        slice.rows = std::min<Size>(leaf.rows, wanted);
        leaf.begin = slice.end = slice.begin + slice.rows;
        leaf.rows -= slice.rows;
        scanner_.scan(slice, leaf.rows ? leaf : next, queries);
        for (const int q : queries) reducer_.has_met(q, slice.rows);
        if (leaf.rows == 0) return;
      }
    }
    scanner_.scan(leaf, next, queries);
  }

  // With many columns a box seldom rules much out, and testing it costs as much as scanning many
  // rows. So a few queries try it for the rest. If there are only a few, they test fewer boxes
  // within the regions while none helps.
  bool box_may_prune(int node, Size first, Size last) {
    constexpr Size kTrials = 6;
    if (segment_->tree.is_flat()) return false;
    if (batch_.metric.columns() <= 4) return true;
    if (last - first <= 2 * kTrials)
      return futile_ < 8 || segment_->tree.nodes[node].region < 0 || futile_ % 4 == 0;
    Size spared = 0;
    for (Size i = 0; i < kTrials; ++i) {
      const int q = active_[first + (last - first - 1) * i / (kTrials - 1)];
      const double low = batch_.metric.box_cost(batch_.points[q], segment_->box(node));
      if (!reducer_.wants(q, node, low)) spared += segment_->tree.nodes[node].rows;
      // The taller a kernel's tile, the more rows it scans in that time.
      if (spared >= kTrials * 12 * segment_->filter.mr) return true;
    }
    return false;
  }

  QueryBatch& batch_;
  R& reducer_;
  Scanner<R> scanner_;
  const Segment* segment_ = nullptr;
  std::vector<int> active_;
  Size futile_ = 0;  // nodes in a row at which no query dropped out
};

}  // namespace halftile

// Rules out the tree's nodes for a group of queries that lie together. With many columns a box is
// far looser than its rows, but along the line from the group to a node, the node is thin.
#pragma once

#include "search/query_batch.h"

namespace halftile {

class Separator {
 public:
  Separator(const Segment& segment, const QueryBatch& batch)
      : segment_(segment),
        batch_(batch),
        metric_(segment.metric),
        centre_(metric_.columns()),
        direction_(metric_.columns()),
        row_(metric_, 1) {}

  // Starts on a group that queries [first, last) are typical of. Only the rows whose `offsets` are
  // not masked count.
  void aim(int first, int last, const float* offsets) {
    offsets_ = offsets;
    node_ = -1;
    edges_.assign(segment_.tree.nodes.size(), NAN);
    std::ranges::fill(centre_, 0);
    for (int q = first; q < last; ++q) {
      for (Size j = 0; j < metric_.columns(); ++j)
        centre_[j] += batch_.points[q].embedded[j] / (last - first);
    }
  }

  // Whether all of the node's rows are sure to cost more than `limit`.
  bool separates(int q, int node, double limit) {
    if (segment_.tree.nodes[node].rows > kMostRows) return false;
    if (std::exchange(node_, node) != node) face_node();
    const double gap = (edges_[node] - height(batch_.points[q])) * (1 - 4 * metric_.rounding());
    return gap > segment_.margins.distance_at(limit);
  }

 private:
  // Larger nodes are seldom thin in any direction, and each costs a pass over its rows.
  static constexpr Size kMostRows = 2048;

  double dot(const double* values) const {
    const RowRoutines& float64 = metric_.routines().rows[static_cast<int>(Dtype::float64)];
    return float64.dot(direction_.data(), reinterpret_cast<const char*>(values), metric_.columns());
  }
  double height(const Point& point) const { return dot(point.embedded); }

  // Any direction of length 1 gives a true bound. A height errs by the rounding times the point's
  // norm, and a query's norm is at most a row's plus their distance.
  void face_node() {
    const Size d = metric_.columns();
    const double* const box = segment_.box(node_);
    double largest = 0;
    for (Size j = 0; j < d; ++j) {
      direction_[j] = (box[j] + box[d + j]) / 2 - centre_[j];
      largest = std::max({largest, -box[j], box[d + j]});
    }
    const double norm = std::sqrt(dot(direction_.data()));
    for (double& value : direction_) value /= norm;
    double& edge = edges_[node_];
    if (!(norm > 0x1p-400 && norm < 0x1p400 && largest < 0x1p400)) edge = -kInfinity;
    if (!std::isnan(edge)) return;

    edge = kInfinity;
    const Node& own = segment_.tree.nodes[node_];
    for (int at = own.begin; at < own.end; ++at) {
      if (offsets_[at] == HUGE_VALF) continue;
      segment_.read(at, row_[0]);
      edge = std::min(edge, height(row_[0]));
    }
    edge -= 4 * metric_.rounding() * std::sqrt(d) * largest;
  }

  const Segment& segment_;
  const QueryBatch& batch_;
  const Metric& metric_;
  const float* offsets_ = nullptr;
  AlignedVector<double> centre_;
  AlignedVector<double> direction_;  // towards `node_`
  std::vector<double> edges_;        // by node: the least height of its rows, once that is known
  int node_ = -1;
  Points row_;
};

}  // namespace halftile

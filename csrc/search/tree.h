// Orders rows by recursive splits, so that near rows lie together and whole blocks can be skipped.
//
// The top of the tree cuts the rows into regions, in the gaps between clusters where there are any.
// Each region may have its own scaler, so rounding errors scale with a region and not with all the
// data. Below that, splits are even and fall between panels.
//
// The splits see only a sketch of each row. The tree decides how fast a search is, never what it
// finds.
//
// Rows that vary in many directions and form no clusters gain nothing from splits. Those get the
// flat layout, which reads no row: it only shuffles them, so that every run of positions is an even
// sample of them all.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/executor.h"
#include "search/sketch.h"

namespace halftile {

enum class SegmentLayout { tree, flat };

struct Node {
  std::int32_t left = 0;     // the right child follows it; 0 in a leaf
  std::int32_t region = -1;  // -1 above the regions
  std::int32_t begin = 0;    // positions, with the padding between regions
  std::int32_t end = 0;
  std::int32_t rows = 0;
  std::int32_t first_row = 0;  // no row here has a lower number

  bool is_leaf() const { return left == 0; }
};

struct Plane {
  float threshold = 0;
  int axis = 0;  // or -1, for `direction`
  Sketch direction{};

  float key(const float* sketch) const {
    if (axis >= 0) return sketch[axis];
    using Four [[gnu::vector_size(16)]] = float;
    Four sums{};
    for (int i = 0; i < kSumLanes; i += 4)
      sums += load<Four>(sketch + i) * load<Four>(&direction[i]);
    return (sums[0] + sums[2]) + (sums[1] + sums[3]);
  }
};

class Tree {
 public:
  static constexpr Size kMaxRows = 1 << 30;

  // Leaves start on multiples of `panel`. Any `picks` are the order of a flat tree. Throws
  // BadValue.
  Tree(const Metric& metric, const Matrix& rows, SegmentLayout layout, std::span<const int> picks,
       int panel, Executor& executor);

  bool is_flat() const { return !sketcher; }

  // The smallest node on the sketch's path that has at least `rows` rows, or else the root.
  int home(const Sketch& sketch, Size rows) const;

  std::vector<int> leaves() const;  // in the order of their positions
  Size bytes() const;

  const Scaler scaler;  // of all the rows
  std::optional<Sketcher> sketcher;
  std::vector<Node> nodes;            // a parent comes before its children; the root is first
  std::vector<std::int32_t> regions;  // their top nodes
  std::vector<std::int32_t> order;    // the row at each position, or -1 for padding

 private:
  class Builder;

  void shuffle(int rows);
  void halve(int panel);

  std::vector<Plane> splits_;  // by node
};

}  // namespace halftile

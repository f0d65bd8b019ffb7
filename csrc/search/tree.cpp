#include "search/tree.h"

#include <bit>
#include <numbers>
#include <numeric>
#include <ranges>
#include <span>

#include "base/buffer.h"
#include "search/select.h"

namespace halftile {
namespace {

// A region may have a scaler of its own, for which each query is rounded again. With this many rows
// that costs a few percent at most. Smaller nodes are cut only between clusters.
constexpr Size kRegionRows = 8192;
constexpr Size kFewestClusteredRows = 512;
constexpr Size kFlatLeafRows = 1024;

// With few columns boxes rule out nearly everything, and small leaves pay. With many they rule out
// only other clusters, and long runs of the kernel pay. But one stray row spoils a leaf's box, so
// only the fast kernels, whose panels are wide, get the longest.
Size leaf_rows(Size columns, int panel) {
  return columns <= 4 ? 64 : columns <= 24 ? 128 : columns < 96 || panel <= 16 ? 512 : 1024;
}

// Rows this wide may get a screen, which rules out more panels if near rows share them.
constexpr Size kSortedColumns = 192;

// A row with its key along a split, in bits that sort by key and then by row.
using Item = std::uint64_t;

Item item_of(float key, std::uint32_t row) {
  const auto bits = std::bit_cast<std::uint32_t>(key + 0.f);
  return Item{bits >> 31 ? ~bits : bits | 1u << 31} << 32 | row;
}

float key_of(Item item) {
  const auto bits = static_cast<std::uint32_t>(item >> 32);
  return std::bit_cast<float>(bits >> 31 ? bits ^ 1u << 31 : ~bits);
}

std::int32_t row_of(Item item) { return static_cast<std::int32_t>(item); }

struct Gap {
  float middle;
  bool is_wide;  // as it would be between clusters
};

// The gap that leaves the least variance on its two sides, neither of them very small.
Gap best_gap(std::vector<float> keys) {
  std::ranges::sort(keys);
  const Size n = std::ssize(keys);
  const double total = std::accumulate(keys.begin(), keys.end(), 0.0);
  double below = 0, best = -1;
  Size cut = n / 2;
  for (Size i = 1; i < n; ++i) {
    below += keys[i - 1];
    const double step = (total - below) / (n - i) - below / i;
    const double score = step * step * i * (n - i);
    if (std::min(i, n - i) >= n / 24 && score > best) best = score, cut = i;
  }
  // A heavy tail has wide gaps too, so a side with few rows does not count.
  const float range = keys[n - 1 - n / 24] - keys[n / 24];
  return {std::midpoint(keys[cut - 1], keys[cut]),
          std::min(cut, n - cut) >= n / 8 && keys[cut] - keys[cut - 1] > range / 6};
}

}  // namespace

class Tree::Builder {
 public:
  Builder(Tree& tree, const Metric& metric, const Matrix& rows, int panel, Executor& executor)
      : tree_(tree),
        width_(std::min<Size>(metric.columns(), kSumLanes)),
        by_axis_(metric.columns() <= kSumLanes),
        sorts_leaves_(metric.columns() >= kSortedColumns),
        panel_(panel),
        leaf_rows_(std::max<Size>(leaf_rows(metric.columns(), panel), panel)),
        sketches_(rows.rows * width_ * sizeof(float)),
        items_(rows.rows * sizeof(Item)) {
    const auto keep = [&](Size i, const Sketch& sketch) {
      for (Size j = 0; j < width_; ++j) sketches_.data<float>()[i * width_ + j] = sketch[j];
      items_.data<Item>()[i] = i;
    };
    executor.run_ranges(rows.rows, 2048, [&](Size begin, Size end, const Worker&) {
      tree.sketcher->sketch(rows, begin, end, keep);
    });
    add_node(0, rows.rows);
  }

  // Splits level by level until every leaf is small enough to be a region.
  void find_regions(Executor& executor) {
    for (Size first = 0, last = 1; first < last; first = last, last = std::ssize(tree_.nodes)) {
      std::vector<Size> cuts(last - first);
      executor.run(last - first, [&](Size i, const Worker&) {
        if (tree_.nodes[first + i].rows > (by_axis_ ? kRegionRows : kFewestClusteredRows))
          cuts[i] = cut_in_gap(first + i);
      });
      for (Size i = first; i < last; ++i) {
        const Node node = tree_.nodes[i];
        if (const Size cut = cuts[i - first]) {
          tree_.nodes[i].left = std::ssize(tree_.nodes);
          add_node(node.begin, cut);
          add_node(node.begin + cut, node.rows - cut);
        } else {
          tree_.regions.push_back(i);
        }
      }
    }
    std::ranges::sort(tree_.regions, {}, [&](int i) { return tree_.nodes[i].begin; });
  }

  void divide_regions(Executor& executor) {
    struct Room {
      Size position;
      Size node;
    };
    std::vector<Room> rooms{{0, std::ssize(tree_.nodes)}};
    for (int top : tree_.regions) {
      const Size rows = tree_.nodes[top].rows;
      rooms.push_back({rooms.back().position + round_up(rows, panel_),
                       rooms.back().node + 2 * (ceil_div(rows, leaf_rows_) - 1)});
    }
    tree_.order.assign(rooms.back().position, -1);
    tree_.nodes.resize(rooms.back().node);
    tree_.splits_.resize(rooms.back().node);

    executor.run(std::ssize(tree_.regions), [&](Size region, const Worker&) {
      const int top = tree_.regions[region];
      const std::span<Item> items = items_of(top);
      auto [position, next_node] = rooms[region];
      divide(top, region, position, items, ceil_div(items.size(), leaf_rows_), next_node);
    });
    for (Node& node : tree_.nodes | std::views::reverse) {
      if (node.is_leaf()) continue;
      const Node &left = tree_.nodes[node.left], &right = tree_.nodes[node.left + 1];
      node.begin = left.begin;
      node.end = right.end;
      node.first_row = std::min(left.first_row, right.first_row);
    }
  }

 private:
  void add_node(Size begin, Size rows) {
    tree_.nodes.push_back({.begin = static_cast<int>(begin), .rows = static_cast<int>(rows)});
    tree_.splits_.emplace_back();
  }

  std::span<Item> items_of(Size node) const {
    return {items_.data<Item>() + tree_.nodes[node].begin, std::size_t(tree_.nodes[node].rows)};
  }

  const float* sketch_of(Item item) const {
    return sketches_.data<float>() + row_of(item) * width_;
  }

  // Chooses a split's direction from a sample.
  void aim(Plane& split, std::span<Item> items, Size samples) const {
    std::vector<const float*> sample(samples);
    for (Size i = 0; i < samples; ++i) {
      sample[i] = sketch_of(items[sample_at(i, samples, items.size())]);
    }
    const float share = 1.f / samples;
    Sketch mean{}, spread{};
    for (const float* x : sample) {
      for (Size j = 0; j < width_; ++j) mean[j] += x[j] * share;
    }
    for (const float* x : sample) {
      for (Size j = 0; j < width_; ++j) spread[j] += std::abs(x[j] - mean[j]);
    }
    split.axis = std::ranges::max_element(spread) - spread.begin();

    // Two-means from the best axis. An axis alone would cut through clusters.
    for (int round = 0; !by_axis_ && round < 4; ++round) {
      const float middle = split.key(mean.data());
      Sketch pull{};
      for (const float* x : sample) {
        const float side = std::copysign(share, split.key(x) - middle);
        for (int j = 0; j < kSumLanes; ++j) pull[j] += side * (x[j] - mean[j]);
      }
      split.axis = -1;
      split.direction = pull;
    }
  }

  // The plane is a copy, which can stay in registers.
  void set_keys(const Plane plane, std::span<Item> items) const {
    for (Size i = 0, count = items.size(); i < count; ++i) {
      __builtin_prefetch(sketch_of(items[std::min(i + 24, count - 1)]));
      items[i] = item_of(plane.key(sketch_of(items[i])), row_of(items[i]));
    }
  }

  Size cut_evenly(Plane& split, std::span<Item> items, Size cut) const {
    select_nth(items, cut);
    split.threshold = key_of(items[cut]);
    return cut;
  }

  // Returns the rows on the left, or 0 if the node is to stay whole.
  Size cut_in_gap(Size node) {
    Plane& split = tree_.splits_[node];
    const std::span<Item> items = items_of(node);
    const Size rows = items.size(), samples = rows > kRegionRows ? 256 : 96;
    aim(split, items, samples);
    std::vector<float> keys(samples);
    for (Size i = 0; i < samples; ++i)
      keys[i] = split.key(sketch_of(items[sample_at(i, samples, rows)]));
    const Gap gap = best_gap(std::move(keys));
    if (rows <= kRegionRows && !gap.is_wide) return 0;
    split.threshold = gap.middle;
    set_keys(split, items);
    const Size cut = partition_below(items, item_of(split.threshold, 0));
    return std::min(cut, rows - cut) >= rows / 32 ? cut : cut_evenly(split, items, rows / 2);
  }

  void sort_into_panels(std::span<Item> items) const {
    const Size cut = ceil_div(items.size(), panel_) / 2 * panel_;
    if (cut == 0) return;
    Plane split;
    aim(split, items, 24);
    set_keys(split, items);
    select_nth(items, cut);
    sort_into_panels(items.first(cut));
    sort_into_panels(items.subspan(cut));
  }

  void divide(int index, int region, Size begin, std::span<Item> items, Size leaves, Size& next) {
    Node& node = tree_.nodes[index];
    node.region = region;
    node.begin = begin;
    node.rows = items.size();
    node.end = begin + node.rows;
    if (leaves == 1) {
      if (sorts_leaves_) sort_into_panels(items);
      std::ranges::transform(items, tree_.order.begin() + begin, row_of);
      node.first_row = *std::min_element(&tree_.order[begin], &tree_.order[begin] + node.rows);
      return;
    }
    Plane& split = tree_.splits_[index];
    aim(split, items, by_axis_ ? 24 : 96);
    set_keys(split, items);
    const Size cut = ceil_div(node.rows, panel_) * (leaves / 2) / leaves * panel_;
    cut_evenly(split, items, cut);
    node.left = std::exchange(next, next + 2);
    divide(node.left, region, begin, items.first(cut), leaves / 2, next);
    divide(node.left + 1, region, begin + cut, items.subspan(cut), leaves - leaves / 2, next);
  }

  Tree& tree_;
  Size width_;
  bool by_axis_;
  bool sorts_leaves_;
  Size panel_;
  Size leaf_rows_;
  Buffer sketches_;
  Buffer items_;
};

Tree::Tree(const Metric& metric, const Matrix& rows, SegmentLayout layout,
           std::span<const int> picks, int panel, Executor& executor)
    : scaler(Scaler::fit(metric, rows, rows.rows, std::identity())) {
  if (layout == SegmentLayout::flat || !picks.empty()) {
    picks.empty() ? shuffle(rows.rows) : order.assign(picks.begin(), picks.end());
    halve(panel);
    return;
  }
  sketcher.emplace(metric, rows, scaler);
  Builder builder(*this, metric, rows, panel, executor);
  builder.find_regions(executor);
  builder.divide_regions(executor);
}

// Steps of the golden ratio spread any run of positions evenly over the rows, even sorted ones.
void Tree::shuffle(int rows) {
  int step = rows / std::numbers::phi;
  while (std::gcd(step, rows) > 1) ++step;
  order.resize(rows);
  for (int at = 0, row = 0; at < rows; ++at, row += row + step < rows ? step : step - rows)
    order[at] = row;
}

// The nodes of a flat tree only halve the positions, for threads to share.
void Tree::halve(int panel) {
  const int rows = order.size();
  order.resize(round_up(rows, panel), -1);
  regions = {0};
  nodes = {{.region = 0, .end = rows, .rows = rows}};
  for (Size i = 0; i < std::ssize(nodes); ++i) {
    const Node node = nodes[i];
    if (node.rows <= kFlatLeafRows) continue;
    const int half = round_up(node.rows / 2, panel), middle = node.begin + half;
    nodes[i].left = std::ssize(nodes);
    nodes.push_back({.region = 0, .begin = node.begin, .end = middle, .rows = half});
    nodes.push_back({.region = 0, .begin = middle, .end = node.end, .rows = node.rows - half});
  }
  splits_.resize(nodes.size());
}

int Tree::home(const Sketch& sketch, Size rows) const {
  int at = 0;
  while (!nodes[at].is_leaf()) {
    const int child = nodes[at].left + (splits_[at].key(sketch.data()) > splits_[at].threshold);
    if (nodes[child].rows < rows) break;
    at = child;
  }
  return at;
}

std::vector<int> Tree::leaves() const {
  std::vector<int> found;
  for (int i = 0; i < std::ssize(nodes); ++i) {
    if (nodes[i].is_leaf()) found.push_back(i);
  }
  std::ranges::sort(found, {}, [&](int i) { return nodes[i].begin; });
  return found;
}

Size Tree::bytes() const {
  return nodes.size() * (sizeof(Node) + sizeof(Plane)) + order.size() * sizeof(order[0]);
}

}  // namespace halftile

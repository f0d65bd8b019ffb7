#include "search/schedule.h"

namespace halftile {
namespace {

// Each batch reads the filter's whole copy, and this many queries make that cheap beside their
// arithmetic.
constexpr Size kFullBatch = 640;
constexpr Size kBatchesPerThread = 6, kEqualBatchesPerThread = 2;
constexpr Size kSmallestShared = 48;

// For all the threads' batches together.
constexpr Size kBatchBudget = 24 << 20;

}  // namespace

std::vector<Routed> route(const Segment& segment, const Matrix& queries, Size first, Size last,
                          Size home_rows, Executor& executor) {
  const std::vector<Node>& nodes = segment.tree.nodes;
  const double from = 1.0 * first / queries.rows, to = 1.0 * last / queries.rows;
  executor.stage(from, from);
  const Tree& tree = segment.tree;
  std::vector<int> homes(last - first, tree.home({}, home_rows));
  executor.run_ranges(tree.is_flat() ? 0 : last - first, 256, [&](Size begin, Size end, auto&) {
    tree.sketcher->sketch(queries, first + begin, first + end, [&](Size i, const Sketch& sketch) {
      homes[i - first] = tree.home(sketch, home_rows);
    });
  });
  executor.stage(from, to);

  std::vector<Routed> routed(last - first);
  if (routed.size() < nodes.size() / 16) {
    for (Size i = 0; i < last - first; ++i) routed[i] = {first + i, homes[i]};
    std::ranges::sort(routed, {}, [&](const Routed& query) { return nodes[query.home].begin; });
    return routed;
  }
  // A counting sort, by the first panel of the home.
  const auto bucket = [&](int home) { return nodes[home].begin / segment.filter.nr; };
  std::vector<Size> starts(segment.positions() / segment.filter.nr + 1);
  for (int home : homes) ++starts[bucket(home) + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  for (Size i = 0; i < last - first; ++i)
    routed[starts[bucket(homes[i])]++] = {first + i, homes[i]};
  return routed;
}

std::vector<Routed> own_rows(const Segment& segment) {
  std::vector<Routed> routed;
  routed.reserve(segment.rows.rows);
  for (const int leaf : segment.tree.leaves()) {
    const Node& node = segment.tree.nodes[leaf];
    for (int at = node.begin; at < node.end; ++at) routed.push_back({segment.tree.order[at], leaf});
  }
  return routed;
}

Size batch_size(const Metric& metric, Size queries, Size reducer_bytes, int threads,
                bool equal_time) {
  const Size bytes = reducer_bytes + metric.padded() * (2 * sizeof(double) + sizeof(float));
  const Size affordable = std::clamp<Size>(kBatchBudget / threads / bytes, 1, kFullBatch);
  if (queries < kSmallestShared * threads) return std::clamp<Size>(queries, 1, affordable);
  const Size even =
      ceil_div(queries, (equal_time ? kEqualBatchesPerThread : kBatchesPerThread) * threads);
  const Size largest = std::min(affordable, std::max(even, kSmallestShared));
  return ceil_div(queries, round_up(ceil_div(queries, largest), threads));
}

std::vector<Shard> shards_for(Segments segments, Size queries, Size batch, int threads) {
  constexpr Size kSmallestShard = 64 << 10;  // values
  Size rows = 0;
  for (const Segment* segment : segments) rows += segment->rows.rows;
  const Size fewest = kSmallestShard / segments[0]->metric.padded();
  std::vector<Shard> shards;
  if (threads == 1 || ceil_div(queries, batch) >= threads || rows <= fewest) return shards;

  const Size most = std::max(fewest, rows / (16 * threads));
  const auto cut = [&](const auto& self, Size segment, int index) -> void {
    const Node& node = segments[segment]->tree.nodes[index];
    if (node.is_leaf() || node.rows <= most) return shards.push_back({segment, index});
    self(self, segment, node.left);
    self(self, segment, node.left + 1);
  };
  for (Size segment = 0; segment < std::ssize(segments); ++segment) cut(cut, segment, 0);
  return shards;
}

}  // namespace halftile

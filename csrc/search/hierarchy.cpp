#include "search/hierarchy.h"

#include <ranges>
#include <string_view>
#include <tuple>
#include <unordered_map>

#include "search/union_find.h"

namespace halftile {
namespace {

// Each row's neighbour on the way to row 0. Leaves are plucked one by one, and the XOR of a leaf's
// remaining neighbours is its parent.
std::vector<int> parents_of(std::span<const Edge> edges) {
  std::vector<int> parents(edges.size() + 1), degrees(edges.size() + 1);
  for (const Edge& edge : edges) {
    parents[edge.lower()] ^= edge.higher(), ++degrees[edge.lower()];
    parents[edge.higher()] ^= edge.lower(), ++degrees[edge.higher()];
  }
  for (int row = 1; row < std::ssize(parents); ++row) {
    for (int leaf = row; leaf != 0 && degrees[leaf] == 1; leaf = parents[leaf]) {
      degrees[leaf] = 0;
      parents[parents[leaf]] ^= leaf, --degrees[parents[leaf]];
    }
  }
  return parents;
}

// For each row, the first that has the same values.
std::vector<int> first_copies(const Segment& segment, const SpanningTreeRequest& request) {
  const Matrix& rows = segment.rows;
  const Metric plain(MetricType::sqeuclidean, rows.cols, segment.metric.routines());
  Points points(plain, 2);
  const auto values_of = [&](int row, Point& point) {
    plain.read(rows, row, point);
    std::replace(point.exact, point.exact + rows.cols, -0.0, 0.0);
    return std::string_view(reinterpret_cast<char*>(point.exact), rows.cols * sizeof(double));
  };

  std::vector<int> firsts(rows.rows);
  std::iota(firsts.begin(), firsts.end(), 0);
  std::unordered_multimap<std::size_t, int> seen;  // by the hash of their values
  const bool is_cosine = segment.metric.type() == MetricType::cosine;
  for (int row = 0; row < rows.rows; ++row) {
    // Copies are at distance 0, except that cosine puts a row of zeros at 1 from every other.
    const double nearest = request.costs[row * request.k];
    if (nearest != 0 && !(is_cosine && nearest == 1)) continue;
    const std::string_view values = values_of(row, points[0]);
    const std::size_t hash = std::hash<std::string_view>()(values);
    for (auto [it, end] = seen.equal_range(hash); it != end; ++it) {
      if (values_of(it->second, points[1]) == values) firsts[row] = it->second;
    }
    if (firsts[row] == row) seen.emplace(hash, row);
  }
  return firsts;
}

// A later copy of a row is a leaf of the tree, since its first copy wins every tie with it. And no
// edge of it is lighter than the one to that first copy, so it can hang from there instead.
void join_copies_first(std::vector<Edge>& edges, std::span<const int> firsts) {
  const auto is_copy = [&](int row) { return firsts[row] != row; };
  bool has_copies = false;
  for (Edge& edge : edges) {
    const int leaf = is_copy(edge.lower()) ? edge.lower() : edge.higher();
    if (!is_copy(leaf)) continue;
    edge = Edge::between(firsts[leaf], leaf, edge.weight);
    has_copies = true;
  }
  if (!has_copies) return;
  std::ranges::sort(edges, {}, [&](const Edge& edge) {
    return std::tuple(edge.weight, !is_copy(edge.higher()), edge.ends);
  });
}

void merge_in_order(std::span<const Edge> edges, ClusterMerge* merges) {
  const Size rows = edges.size() + 1;
  const std::vector<int> parents = parents_of(edges);
  UnionFind sets(rows);
  std::vector<Size> nodes(rows);  // by set
  std::iota(nodes.begin(), nodes.end(), 0);
  const auto size_of = [&](Size node) { return node < rows ? 1 : merges[node - rows].size; };
  for (Size i = 0; i < rows - 1; ++i) {
    // The side of row 0 goes on the left, as it would under Prim's algorithm.
    int a = edges[i].lower(), b = edges[i].higher();
    if (parents[b] != a) std::swap(a, b);
    const Size left = nodes[sets.find(a)], right = nodes[sets.find(b)];
    merges[i] = {left, right, edges[i].weight, size_of(left) + size_of(right)};
    sets.join(a, b);
    nodes[sets.find(a)] = rows + i;
  }
}

double density_at(double distance) { return distance > 0 ? 1 / distance : kInfinity; }

}  // namespace

Counts single_linkage(const Segment& segment, const SpanningTreeRequest& request,
                      ClusterMerge* merges, Executor& executor) {
  const std::vector<int> firsts = first_copies(segment, request);
  SpanningTree tree = spanning_tree(segment, request, executor);
  join_copies_first(tree.edges, firsts);
  merge_in_order(tree.edges, merges);
  return tree.counts;
}

CondensedTree::CondensedTree(std::span<const ClusterMerge> merges, const Selection& selection)
    : selection_(selection), rows_(merges.size() + 1), places_(2 * rows_ - 1) {
  condense(merges);
  selection.method == SelectionMethod::leaves ? select_leaves() : select_by_excess_of_mass();
  undo_close_splits();
  number_clusters();
}

Membership CondensedTree::membership(Size row, double distance) const {
  const double density = std::min(places_[row].density, density_at(distance));
  int at = places_[row].cluster;
  while (density < clusters_[at].birth) at = clusters_[at].parent;
  const int owner = clusters_[at].owner;
  if (owner < 0) return {-1, 0};
  const double death = clusters_[owner].death;
  // Every row is in the root, so only those that stay long enough count as its members.
  if (owner == 0 && density < (selection_.epsilon ? 1 / selection_.epsilon : death)) return {-1, 0};
  return {clusters_[owner].label, density >= death ? 1 : density / death};
}

void CondensedTree::condense(std::span<const ClusterMerge> merges) {
  const auto size_of = [&](Size node) { return node < rows_ ? 1 : merges[node - rows_].size; };
  const auto is_large = [&](Size node) { return size_of(node) >= selection_.min_cluster_size; };
  clusters_.push_back({.parent = 0, .size = 0, .birth = 0});
  // Breadth first, since that numbers the clusters.
  std::vector<Size> queue{2 * rows_ - 2};
  for (Size i = 0; i < std::ssize(queue); ++i) {
    const ClusterMerge& merge = merges[queue[i] - rows_];
    const int owner = places_[queue[i]].cluster;
    const double density = density_at(merge.distance);
    const bool splits = is_large(merge.left) && is_large(merge.right);
    if (splits) clusters_[owner].left = std::ssize(clusters_);
    for (const Size child : {merge.left, merge.right}) {
      places_[child] = {splits ? static_cast<int>(clusters_.size()) : owner, density};
      if (splits) clusters_.push_back({owner, size_of(child), density});
      if (is_large(child)) queue.push_back(child);
      if (is_large(child) && !splits) continue;
      Cluster& cluster = clusters_[owner];
      cluster.stability += (density - cluster.birth) * size_of(child);
      cluster.death = density;
    }
  }
  // The rows of a small node leave together.
  for (Size node = 2 * rows_ - 3; node >= rows_; --node) {
    const ClusterMerge& merge = merges[node - rows_];
    if (!is_large(node)) places_[merge.left] = places_[merge.right] = places_[node];
  }
  if (clusters_.size() > 1) clusters_[0].size = clusters_[1].size + clusters_[2].size;
}

void CondensedTree::select_leaves() {
  for (Cluster& cluster : clusters_ | std::views::drop(1)) cluster.selected = cluster.left == 0;
}

void CondensedTree::select_by_excess_of_mass() {
  for (Size i = std::ssize(clusters_) - 1; i >= !selection_.allow_single_cluster; --i) {
    Cluster& cluster = clusters_[i];
    const int left = cluster.left;
    const double below = left ? clusters_[left].stability + clusters_[left + 1].stability : 0;
    cluster.selected = !(below > cluster.stability) && cluster.size <= selection_.max_cluster_size;
    if (!cluster.selected) cluster.stability = below;
  }
  std::vector<char> covered(clusters_.size());
  for (Size i = 1; i < std::ssize(clusters_); ++i) {
    const int parent = clusters_[i].parent;
    covered[i] = covered[parent] || clusters_[parent].selected;
    if (covered[i]) clusters_[i].selected = false;
  }
}

// A cluster that split off within epsilon gives way to the first ancestor that did not.
void CondensedTree::undo_close_splits() {
  std::vector<int> heirs(clusters_.size());
  for (Size i = 1; i < std::ssize(clusters_); ++i) {
    const int parent = clusters_[i].parent;
    if (parent == 0) {
      heirs[i] = selection_.allow_single_cluster ? 0 : i;
    } else {
      heirs[i] = 1 / clusters_[parent].birth > selection_.epsilon ? parent : heirs[parent];
    }
    if (clusters_[i].selected && 1 / clusters_[i].birth < selection_.epsilon) {
      clusters_[i].selected = false;
      clusters_[heirs[i]].selected = true;
    }
  }
}

void CondensedTree::number_clusters() {
  for (int i = 0, count = 0; i < std::ssize(clusters_); ++i) {
    Cluster& cluster = clusters_[i];
    cluster.owner = cluster.selected ? i : clusters_[cluster.parent].owner;
    if (cluster.selected) cluster.label = count++;
  }
}

}  // namespace halftile

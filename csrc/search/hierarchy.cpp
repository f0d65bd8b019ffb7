#include "search/hierarchy.h"

#include <ranges>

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

// Densities are inverse distances, which the literature calls lambda.
struct Cluster {
  int parent;
  Size size;
  double birth;
  double death = 0;
  double stability = 0;
  int left = 0;  // the right child follows it; 0 in a leaf
  bool selected = false;
};

// The hierarchy without the splits that shed fewer than min_cluster_size rows.
class CondensedTree {
 public:
  CondensedTree(std::span<const Merge> merges, const Selection& selection)
      : selection_(selection), rows_(merges.size() + 1), places_(2 * rows_ - 1) {
    const auto size_of = [&](Size node) { return node < rows_ ? 1 : merges[node - rows_].size; };
    const auto is_large = [&](Size node) { return size_of(node) >= selection.min_cluster_size; };
    clusters_.push_back({.parent = 0, .size = 0, .birth = 0});
    // Breadth first, since that numbers the clusters.
    std::vector<Size> queue{2 * rows_ - 2};
    for (Size i = 0; i < std::ssize(queue); ++i) {
      const Merge& merge = merges[queue[i] - rows_];
      const int owner = places_[queue[i]].cluster;
      const double density = merge.distance > 0 ? 1 / merge.distance : kInfinity;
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
      const Merge& merge = merges[node - rows_];
      if (!is_large(node)) places_[merge.left] = places_[merge.right] = places_[node];
    }
    if (clusters_.size() > 1) clusters_[0].size = clusters_[1].size + clusters_[2].size;
  }

  void select_leaves() {
    for (Cluster& cluster : clusters_ | std::views::drop(1)) cluster.selected = cluster.left == 0;
  }

  void select_by_excess_of_mass() {
    for (Size i = std::ssize(clusters_) - 1; i >= !selection_.allow_single_cluster; --i) {
      Cluster& cluster = clusters_[i];
      const int left = cluster.left;
      const double below = left ? clusters_[left].stability + clusters_[left + 1].stability : 0;
      cluster.selected =
          !(below > cluster.stability) && cluster.size <= selection_.max_cluster_size;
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
  void undo_close_splits() {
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

  void label(std::int64_t* labels, double* probabilities) const {
    struct Owner {
      int label = -1;
      double death = 0;
      double threshold = 0;
    };
    std::vector<Owner> owners(clusters_.size());
    for (int i = 0, count = 0; i < std::ssize(clusters_); ++i) {
      const Cluster& cluster = clusters_[i];
      owners[i] = cluster.selected ? Owner{count++, cluster.death} : owners[cluster.parent];
      // Every row is in the root, so only those that stay long enough count as its members.
      if (i == 0) owners[0].threshold = selection_.epsilon ? 1 / selection_.epsilon : cluster.death;
    }
    for (Size row = 0; row < rows_; ++row) {
      const auto [cluster, density] = places_[row];
      const Owner& owner = owners[cluster];
      labels[row] = density >= owner.threshold ? owner.label : -1;
      probabilities[row] = labels[row] < 0 ? 0 : density >= owner.death ? 1 : density / owner.death;
    }
  }

 private:
  // A node's cluster, and the density at which the node parts from its sibling.
  struct Place {
    int cluster = 0;
    double density = 0;
  };

  Selection selection_;
  Size rows_;
  std::vector<Place> places_;
  std::vector<Cluster> clusters_;  // a parent comes before its children; the root is first
};

}  // namespace

void single_linkage(std::span<const Edge> edges, Merge* merges) {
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

void select_clusters(std::span<const Merge> merges, const Selection& selection,
                     std::int64_t* labels, double* probabilities) {
  CondensedTree tree(merges, selection);
  selection.leaves ? tree.select_leaves() : tree.select_by_excess_of_mass();
  tree.undo_close_splits();
  tree.label(labels, probabilities);
}

}  // namespace halftile

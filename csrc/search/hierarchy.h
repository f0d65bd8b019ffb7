// From a spanning tree to HDBSCAN's clusters, in time linear in the rows. The conventions are
// scikit-learn's, down to the order in which clusters are numbered.
#pragma once

#include "search/spanning_tree.h"

namespace halftile {

// A step of single linkage. Of n rows, nodes below n are rows, and step i makes node n + i.
struct ClusterMerge {
  std::int64_t left;
  std::int64_t right;
  double distance;
  std::int64_t size;
};

// Writes a merge for each edge of the segment's spanning tree. Equal rows merge with each other
// before any other merge at the same distance, so that no cluster can part them.
Counts single_linkage(const Segment& segment, const SpanningTreeRequest& request,
                      ClusterMerge* merges, Executor& executor);

enum class SelectionMethod { excess_of_mass, leaves };

struct Selection {
  Size min_cluster_size;  // at least 2
  Size max_cluster_size;
  SelectionMethod method;
  bool allow_single_cluster;
  double epsilon;
};

struct Membership {
  int label;  // -1 for noise
  double probability;
};

// The hierarchy without the splits that shed fewer than min_cluster_size rows, and the clusters
// that are selected from it. A density is an inverse distance, which the literature calls lambda.
class CondensedTree {
 public:
  CondensedTree(std::span<const ClusterMerge> merges, const Selection& selection);

  Size rows() const { return rows_; }

  // Of a point that is attached to a row at some distance. At distance 0 it is the row's own.
  Membership membership(Size row, double distance) const;

 private:
  struct Cluster {
    int parent;
    Size size;
    double birth;  // the densities at which it splits off, and at which its last row leaves
    double death = 0;
    double stability = 0;
    int left = 0;  // the right child follows it; 0 in a leaf
    bool selected = false;
    int owner = -1;  // the selected cluster that it is or lies in
    int label = -1;
  };

  // A node's cluster, and the density at which the node parts from its sibling.
  struct Place {
    int cluster = 0;
    double density = 0;
  };

  void condense(std::span<const ClusterMerge> merges);
  void select_leaves();
  void select_by_excess_of_mass();
  void undo_close_splits();
  void number_clusters();

  Selection selection_;
  Size rows_;
  std::vector<Place> places_;      // by node
  std::vector<Cluster> clusters_;  // a parent comes before its children; the root is first
};

}  // namespace halftile

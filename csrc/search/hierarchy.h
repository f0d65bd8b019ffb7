// From a spanning tree to HDBSCAN's clusters, in time linear in the rows. The conventions are
// scikit-learn's, down to the order in which clusters are numbered.
#pragma once

#include "search/spanning_tree.h"

namespace halftile {

// A step of single linkage. Of n rows, nodes below n are rows, and step i makes node n + i.
struct Merge {
  std::int64_t left;
  std::int64_t right;
  double distance;
  std::int64_t size;
};

// Writes a merge for each of a tree's sorted edges.
void single_linkage(std::span<const Edge> edges, Merge* merges);

struct Selection {
  Size min_cluster_size;  // at least 2
  Size max_cluster_size;
  bool leaves;  // or else by excess of mass
  bool allow_single_cluster;
  double epsilon;
};

// Writes each row's cluster, or -1 for noise, and the strength of its membership.
void select_clusters(std::span<const Merge> merges, const Selection& selection,
                     std::int64_t* labels, double* probabilities);

}  // namespace halftile

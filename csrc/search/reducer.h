// What the sweep asks of a search. Queries go by their number `q` in the batch, nodes by their
// index in the segment's tree, and rows by their position in its order.
#pragma once

#include <concepts>
#include <optional>

#include "search/query_batch.h"

namespace halftile {

// Says what each query wants, and takes the hits.
template <class R>
concept Reducer = requires(R reducer, int q, int node, double low, const Candidate& hit) {
  // The highest cost that the query still wants. It is asked again and again during a sweep.
  { reducer.limit(q) } -> std::same_as<double>;
  // False skips a node, whatever its box.
  { reducer.wants(q, node) } -> std::same_as<bool>;
  // The same, knowing that no cost in the node is below `low`.
  { reducer.wants(q, node, low) } -> std::same_as<bool>;
  // Gets every row within the limit, and some others. The kernel is entered, so it must not poll.
  reducer.take(q, hit);
};

// A reducer may put off part of its work on hits until the kernel's whole list has been taken.
template <class R>
concept Defers = Reducer<R> && requires(R reducer) { reducer.catch_up(); };

// In a self-join the rows want neighbours too, and a pair is a hit if either end wants it.
template <class R>
concept ServesRows = Reducer<R> && requires(const R reducer, int position) {
  // Whether the rows are served at present.
  { reducer.serves_rows() } -> std::same_as<bool>;
  // The highest cost that a row still wants.
  { reducer.row_limit(position) } -> std::same_as<double>;
};

// A reducer that needs no pair within one cluster may say which clusters it knows of. The screen
// then drops such pairs.
template <class R>
concept KnowsClusters = Reducer<R> && requires(const R reducer, int q, int position) {
  { reducer.cluster_of_query(q) } -> std::same_as<std::optional<int>>;
  { reducer.cluster_of_row(position) } -> std::same_as<std::optional<int>>;
};

}  // namespace halftile

// What the sweep asks of a search. Queries go by their number `q` in the batch, nodes by their
// index in the segment's tree, and rows by their position in its order.
#pragma once

#include <concepts>
#include <optional>

#include "search/query_batch.h"

namespace halftile {

// A reducer gets every row within its query's limit, and some others. The kernel is entered
// meanwhile, so it must not poll.
template <class R>
concept TakesEachHit = requires(R reducer, int q, const Candidate& hit) { reducer.take(q, hit); };

// This is faster for one that needs the bounds of every hit.
template <class R>
concept TakesBounds = requires(R reducer, std::span<const BoundedHit> hits) { reducer.take(hits); };

// Says what each query wants, and takes the hits in one of those two ways.
template <class R>
concept Reducer =
    (TakesEachHit<R> || TakesBounds<R>) && requires(R reducer, int q, int node, double low) {
      // The highest cost that the query still wants. It is asked again and again during a sweep.
      { reducer.limit(q) } -> std::same_as<double>;
      // False skips a node, whatever its box.
      { reducer.wants(q, node) } -> std::same_as<bool>;
      // The same, knowing that no cost in the node is below `low`.
      { reducer.wants(q, node, low) } -> std::same_as<bool>;
    };

// A reducer may promise that for now its limits stay as they are during a scan.
template <class R>
concept FixesLimits = Reducer<R> && requires(const R reducer) {
  { reducer.has_fixed_limits() } -> std::same_as<bool>;
};

// In a flat segment, the rows that a query has met are a sample of them all. A reducer may guess
// its limits from that, and they are fixed while it does.
template <class R>
concept GuessesLimits = FixesLimits<R> && requires(R reducer, int q, Size rows) {
  // How many more rows the query should meet before its next guess.
  { reducer.rows_before_guess(q) } -> std::same_as<Size>;
  reducer.has_met(q, rows);
};

// A reducer that needs no pair within one cluster may say which clusters it knows of. The screen
// then drops such pairs.
template <class R>
concept KnowsClusters = Reducer<R> && requires(const R reducer, int q, int position) {
  { reducer.cluster_of_query(q) } -> std::same_as<std::optional<int>>;
  { reducer.cluster_of_row(position) } -> std::same_as<std::optional<int>>;
};

}  // namespace halftile

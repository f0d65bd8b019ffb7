// The k nearest rows, by (returned value, id).
#pragma once

#include "search/schedule.h"

namespace halftile {

// An empty place in a result has this id, and the metric's worst value.
inline constexpr std::int64_t kNoRow = INT64_MAX;

struct NearestRequest {
  Matrix queries;
  Size k;

  // (queries, k), nearest first. With `resume` they hold the best of some other rows, and the
  // search goes on from there. That lets data be searched a piece at a time.
  double* values;
  std::int64_t* ids;
  bool resume = false;

  Size first_query_id = -1;  // if not negative, query i is row first_query_id + i and skips itself
  const bool* mask = nullptr;  // by row number: the rows allowed
  bool finds_self = false;     // even though `first_query_id` says which row it is

  // How cautiously limits are guessed in a flat segment, in standard deviations: see TopK. A bold
  // guess only costs time. Infinity makes none.
  double caution = kInfinity;

  Size first_skipped() const { return finds_self ? -1 : first_query_id; }
};

Counts find_nearest(Segments segments, const NearestRequest& request, Executor& executor);

// The same for only some of the queries, and with no guesses.
Counts find_nearest_for(Segments segments, NearestRequest request, std::span<const Routed> queries,
                        Executor& executor);

// The queries are the data too, and `first_query_id` is 0. There is no mask, and no resuming.
struct JoinRequest : NearestRequest {
  Size piece_rows;                        // the most that are rounded at a time
  const std::int64_t* row_ids = nullptr;  // as a segment's
  double margin_width = 1;

  std::int64_t id(Size row) const { return row_ids ? row_ids[row] : row; }
};

// A search of some rows against themselves, in which each product serves both of its rows. Not
// under dot.
Counts self_join(const Metric& metric, const Filter& filter, const JoinRequest& request,
                 Executor& executor);

// Searches rows as they are, which for a few queries is cheaper than building a segment. It
// measures every pair, or those that pass a `filter`. The rows' `ids` are as a segment's.
Counts find_nearest_directly(const Metric& metric, const Matrix& rows, Size first_id,
                             const NearestRequest& request, Executor& executor,
                             const std::int64_t* ids = nullptr, const Filter* filter = nullptr);

}  // namespace halftile

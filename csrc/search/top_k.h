// The reducer that keeps each query's k nearest rows.
#pragma once

#include <bit>

#include "search/neighbours.h"
#include "search/select.h"

namespace halftile {

// Hits wait with their bounds, and the k lowest upper bounds set the limit. Most are overtaken
// before the sweep ends, so they are never measured.
class TopK {
 public:
  struct Context {
    Context(const Metric& metric, const NearestRequest& request, int threads)
        : request(request),
          results(metric, request),
          capacity(batch_size(metric, request.queries.rows, bytes_per_query(request.k), threads)) {}

    const NearestRequest& request;
    Results results;
    Size capacity;  // of a batch
  };

  static Size bytes_per_query(Size k) {
    return Lowest<Neighbour>::room(k) * sizeof(Neighbour) + KthLowest::room(k) * sizeof(double) +
           room(k) * sizeof(Waiting);
  }

  TopK(QueryBatch& batch, Context& context)
      : batch_(batch),
        context_(context),
        k_(context.request.k),
        room_(room(k_) * std::max<Size>(kFewQueries / context.capacity, 1)),
        best_(context.capacity * Lowest<Neighbour>::room(k_) * sizeof(Neighbour)),
        highs_(context.capacity * KthLowest::room(k_) * sizeof(double)),
        waiting_(context.capacity * room_ * sizeof(Waiting)),
        states_(context.capacity) {}

  // For a part of the data, while other threads search the rest for the same queries.
  void start_shard() {
    start(true);
    sharded_ = true;
  }

  void start(bool from_results) {
    sharded_ = false;
    const Size first_id = context_.request.first_skipped();
    for (int q = 0; q < batch_.size(); ++q) {
      const Size row = batch_.queries[q].row;
      State& state = states_[q];
      state = {.self = first_id < 0 ? -1 : first_id + row,
               .waiting = waiting_.data<Waiting>() + q * room_,
               .full_at = room(k_),
               .best = nobody_yet(q)};
      if (from_results)
        context_.results.for_held(row, [&](Neighbour held) { state.best.offer(held); });
      restart_highs(q);
    }
  }

  // Which segment the sweep is in, and whether it has been through the queries' homes there.
  void enter(const Segment& segment, bool homes_done) {
    for (int q = 0; segment_ != &segment && q < batch_.size(); ++q) {
      batch_.checkpoint();
      if (states_[q].count == 0) continue;
      measure_waiting(q, 0);
      restart_highs(q);
    }
    segment_ = &segment;
    homes_done_ = homes_done;
  }

  void finish(bool shared) {
    for (int q = 0; q < batch_.size(); ++q) {
      batch_.checkpoint();
      context_.results.prefetch(batch_.queries[std::min(q + 2, batch_.size() - 1)].row);
      measure_waiting(q, 0);
      const std::span<Neighbour> best = states_[q].best.sorted();
      if (shared) {
        context_.results.merge(batch_.queries[q].row, best);
      } else {
        context_.results.write(batch_.queries[q].row, best);
      }
    }
  }

  double limit(int q) const { return states_[q].highs.bound(); }

  bool wants(int q, int node) const {
    if (!homes_done_) return true;
    const Node &here = segment_->tree.nodes[node],
               &home = segment_->tree.nodes[batch_.queries[q].home];
    return here.begin < home.begin || here.end > home.end;
  }

  // Among equal costs the lower id wins, so blocks of later duplicates are skipped whole.
  bool wants(int q, int node, double low) const {
    return low <= limit(q) && Neighbour{low, segment_->lowest_id(node)} < states_[q].best.bound();
  }

  void take(std::span<const BoundedHit> hits) {
    const std::int32_t* const order = segment_->tree.order.data();
    const Size first_id = segment_->first_id;
    const bool* const mask = context_.request.mask;
    // A branch on whether a hit lowers the limit would often be mispredicted, so those are listed.
    const BoundedHit* lowering[kMaxHits];
    Size count = 0;
    const auto lower_limits = [&] {
      for (const BoundedHit* hit : std::span(lowering, std::exchange(count, 0))) {
        states_[hit->q].highs.offer(hit->bounds.high, batch_.metric.routines());
      }
    };
    for (const BoundedHit& hit : hits) {
      State& state = states_[hit.q];
      const int row = order[hit.position];
      if (first_id + row == state.self || (mask && !allows(mask, first_id + row))) continue;
      lowering[count] = &hit;
      count += hit.bounds.high < state.highs.bound();
      Waiting* const slot = state.waiting + state.count;
      const bool full = ++state.count == state.full_at;
      *slot = waiting_at(hit.bounds.low, row);
      __builtin_prefetch(slot + kCacheLine / sizeof(Waiting), 1);
      if (full) lower_limits(), thin(hit.q);
    }
    lower_limits();
  }

 private:
  // A hit in the current segment, in bits that sort by its lower bound and then by its row. The
  // bound is rounded down to 20 bits of mantissa, so that a batch's lists fit in the cache.
  using Waiting = std::uint64_t;

  static Waiting waiting_at(double low, std::uint32_t row) {
    const auto bits = std::bit_cast<std::int64_t>(std::max(-DBL_MAX, low + 0.0));
    return ((bits ^ (bits >> 63 | INT64_MIN)) & -(std::int64_t{1} << 32)) | row;
  }
  static double low_of(Waiting hit) {
    const std::int64_t bits = hit >> 32 << 32;
    return std::bit_cast<double>(bits ^ (~bits >> 63 | INT64_MIN));
  }
  static int row_of(Waiting hit) { return static_cast<std::int32_t>(hit); }

  struct State {
    KthLowest highs{};  // upper bounds, on measured and waiting rows
    Size self = -1;
    Waiting* waiting = nullptr;
    Size full_at = 0;
    Size count = 0;
    Lowest<Neighbour> best{};  // of the measured rows
  };

  // A few queries share the room of this many, so that a coarse filter's hits can wait as well.
  static constexpr Size kFewQueries = 64;

  static Size room(Size k) { return 12 * k + 384; }

  Lowest<Neighbour> nobody_yet(int q) const {
    return {best_.data<Neighbour>() + q * Lowest<Neighbour>::room(k_), k_, kNobody};
  }

  void restart_highs(int q) {
    State& state = states_[q];
    state.highs = {highs_.data<double>() + q * KthLowest::room(k_), k_};
    for (const Neighbour& found : state.best.settle()) {
      state.highs.offer(found.cost, batch_.metric.routines());
    }
  }

  // Keeps the list bounded. A crowd that the bounds cannot tell apart is thinned by measuring.
  [[gnu::noinline]] void thin(int q) {
    State& state = states_[q];
    drop_above(state, limit(q));
    if (state.count <= state.full_at / 2) return;
    if (2 * state.full_at <= room_) {
      measure_lowest(q, k_ + k_ / 4);
      state.full_at *= 2;
    } else {
      measure_waiting(q, state.full_at / 2);
    }
    restart_highs(q);
  }

  static void drop_above(State& state, double limit, Size first = 0) {
    const Waiting last = waiting_at(limit, UINT32_MAX);
    Waiting* kept = state.waiting;
    for (const Waiting hit : std::span(state.waiting, state.count).subspan(first)) {
      *kept = hit;
      kept += hit <= last;
    }
    state.count = kept - state.waiting;
  }

  // Measures the most promising hits, and drops those that their exact costs rule out.
  void measure_lowest(int q, Size count) {
    State& state = states_[q];
    count = std::min(count, state.count);
    if (count < state.count) select_nth(std::span(state.waiting, state.count), count);
    const std::span list(state.waiting, count);
    // Offered in order, the hits take predictable branches to their places among the best.
    if (count <= kMostRanked) sort_by_rank(list);
    Lowest<Neighbour>& best = state.best;
    const Matrix& rows = segment_->rows;
    for_fetched(rows, list, row_of, [&](Waiting hit) {
      const Size id = segment_->id(row_of(hit));
      if (Neighbour{low_of(hit), id} < best.bound())
        best.offer({batch_.exact_cost(q, rows, row_of(hit)), id});
    });
    if (sharded_) {
      const auto merged = context_.results.merge(batch_.queries[q].row, best.sorted());
      best = nobody_yet(q);
      for (const Neighbour& found : merged) best.offer(found);
    }
    best.settle();
    drop_above(state, best.bound().cost, count);
  }

  // The most promising go first, in doubling rounds. The exact k-th cost is a tighter limit than
  // the upper bounds were, and spares many of the rest.
  void measure_waiting(int q, Size may_remain) {
    State& state = states_[q];
    drop_above(state, limit(q));
    for (Size round = k_ + k_ / 4; state.count > may_remain; round *= 2) measure_lowest(q, round);
  }

  QueryBatch& batch_;
  Context& context_;
  Size k_;
  Size room_;  // in each query's list
  bool sharded_ = false;
  const Segment* segment_ = nullptr;
  bool homes_done_ = false;
  Buffer best_;
  Buffer highs_;
  Buffer waiting_;
  std::vector<State> states_;
};

}  // namespace halftile

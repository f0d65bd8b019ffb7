// The reducer that keeps each query's k nearest rows.
#pragma once

#include <bit>
#include <numeric>

#include "search/neighbours.h"
#include "search/select.h"

namespace halftile {

// Hits wait with their lower bounds. Most are overtaken before the sweep ends, so they are never
// measured. A query's limit comes about in one of two ways.
//
// In a tree the near rows come first, and the limit is the k-th lowest upper bound so far.
//
// In a flat segment that would let k ln(rows / k) rows through. But the rows met so far are an even
// sample, so of the k nearest, a share f of the rows holds kf, give or take sqrt(kf(1 - f)). Each
// time the share has tripled, the limit is guessed: it becomes the cost of the hit whose rank is
// some deviations beyond kf. Between guesses, hits are only appended. If the k-th cost at the end
// is within the guess, no row was lost. Otherwise the query is searched again.
class TopK {
 public:
  struct Context {
    Context(const Segment& first, const NearestRequest& request, Size queries, int threads)
        : request(request),
          results(first.metric, request),
          capacity(batch_size(first.metric, queries, bytes_per_query(request.k), threads,
                              first.tree.is_flat())) {}

    const NearestRequest& request;
    Results results;
    Size capacity;  // of a batch
    std::vector<Routed> unproven;
    std::mutex unproven_mutex;
  };

  static Size bytes_per_query(Size k) {
    return Lowest<Neighbour>::room(k) * sizeof(Neighbour) + KthLowest::room(k) * sizeof(double) +
           room(k) * sizeof(Waiting) + most_in_round(k) * sizeof(Pair);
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

  // Limits are guessed if the sweep begins with all of a flat segment, `first`.
  void start(bool from_results, const Segment* first = nullptr) {
    sharded_ = false;
    segment_ = first;
    guessing_ = first && first->tree.is_flat() && context_.request.caution < kInfinity;
    const Size first_id = context_.request.first_skipped();
    for (int q = 0; q < batch_.size(); ++q) {
      const Size row = batch_.queries[q].row;
      State& state = states_[q];
      state = {.self = first_id < 0 ? -1 : first_id + row,
               .waiting = waiting_.data<Waiting>() + q * room_,
               .full_at = room(k_),
               .best = nobody_yet(q)};
      if (guessing_) state.next_guess = next_guess(0);
      if (from_results)
        context_.results.for_held(row, [&](Neighbour held) { state.best.offer(held); });
      restart_highs(q);
    }
  }

  // Which segment the sweep is in, and whether it has been through the queries' homes there.
  void enter(const Segment& segment, bool homes_done) {
    if (segment_ != &segment) stop_guessing();
    for (int q = 0; segment_ && segment_ != &segment && q < batch_.size(); ++q) {
      batch_.checkpoint();
      measure_waiting(q, 0);
      restart_highs(q);
    }
    segment_ = &segment;
    homes_done_ = homes_done;
  }

  // A query whose guess was too low leaves its results as they were.
  void finish() {
    stop_guessing();
    for (int q = 0; q < batch_.size(); ++q) {
      batch_.checkpoint();
      context_.results.prefetch(batch_.queries[std::min(q + 2, batch_.size() - 1)].row);
      measure_waiting(q, 0);
      State& state = states_[q];
      const std::span<Neighbour> best = state.best.sorted();
      if (sharded_) {
        context_.results.merge(batch_.queries[q].row, best);
      } else if (state.best.bound().cost <= state.guess) {
        context_.results.write(batch_.queries[q].row, best);
      } else {
        const std::lock_guard lock(context_.unproven_mutex);
        context_.unproven.push_back(batch_.queries[q]);
      }
    }
  }

  double limit(int q) const { return std::min(states_[q].highs.bound(), states_[q].guess); }

  bool has_fixed_limits() const { return guessing_; }
  Size rows_before_guess(int q) const { return states_[q].next_guess - states_[q].met; }

  void has_met(int q, Size rows) {
    State& state = states_[q];
    if ((state.met += rows) < state.next_guess) return;
    batch_.checkpoint();
    state.next_guess = next_guess(state.met);
    const double share = 1.0 * state.met / segment_->rows.rows, mean = k_ * share;
    const double deviation = std::sqrt(mean * (1 - share));
    const Size rank = std::max(mean + context_.request.caution * deviation + kRankSkew, 0.0);
    if (rank >= state.count) return;
    select_nth(std::span(state.waiting, state.count), rank);
    const double cost = batch_.exact_cost(q, segment_->rows, row_of(state.waiting[rank]));
    state.guess = std::min(state.guess, cost);
    drop_above(state, limit(q));
  }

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
      count += !guessing_ & (hit.bounds.high < state.highs.bound());
      Waiting* const slot = state.waiting + state.count;
      const bool full = ++state.count == state.full_at;
      *slot = waiting_at(hit.bounds.low, row);
      __builtin_prefetch(slot + kCacheLine / sizeof(Waiting), 1);
      if (full) lower_limits(), thin(hit.q);
    }
    lower_limits();
  }

 private:
  struct State {
    KthLowest highs{};  // upper bounds, on measured and waiting rows
    double guess = kInfinity;
    Size self = -1;
    Waiting* waiting = nullptr;
    Size full_at = 0;
    Size count = 0;
    Lowest<Neighbour> best{};  // of the measured rows
    Size met = 0;              // rows, while guessing
    Size next_guess = 0;
  };

  struct Pair {
    int row;
    int q;
  };

  // A small count has a longer upper tail than a normal variable. This many more ranks cover it.
  static constexpr double kRankSkew = 1.5;

  // A few queries share the room of this many, so that a coarse filter's hits can wait as well.
  static constexpr Size kFewQueries = 64;

  static Size room(Size k) { return 12 * k + 384; }

  static Size most_in_round(Size k) { return k + 64; }

  // Guesses come after a half of the rows, a sixth, an eighteenth and so on, down to a few panels.
  Size next_guess(Size met) const {
    constexpr Size kFewestMet = 16;
    Size next = segment_->rows.rows / 2;
    if (next <= met) return Tree::kMaxRows + met;
    while (next / 3 > std::max(met + met / 2, kFewestMet)) next /= 3;
    return next;
  }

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

  // Measures the k likeliest hits of each query, and then those that they do not rule out.
  void stop_guessing() {
    if (!std::exchange(guessing_, false)) return;
    for (const Size most : {k_, most_in_round(k_)}) measure_by_row(most);
  }

  // The whole batch's pairs go in the order of their rows, so a row comes from memory only once.
  void measure_by_row(Size most) {
    const Matrix& rows = segment_->rows;
    constexpr Size kBuckets = 4096;
    const int shift = std::bit_width<std::size_t>(rows.rows / kBuckets);
    const auto likeliest = [&](int q) {
      return std::span(states_[q].waiting, std::min(most, states_[q].count));
    };
    std::vector<Size> starts(kBuckets + 1);
    for (int q = 0; q < batch_.size(); ++q) {
      State& state = states_[q];
      if (most < state.count) select_nth(std::span(state.waiting, state.count), most);
      for (const Waiting hit : likeliest(q)) ++starts[(row_of(hit) >> shift) + 1];
    }
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    pairs_.resize(starts.back());
    for (int q = 0; q < batch_.size(); ++q) {
      for (const Waiting hit : likeliest(q))
        pairs_[starts[row_of(hit) >> shift]++] = {row_of(hit), q};
    }

    for_fetched(rows, pairs_, std::mem_fn(&Pair::row), [&](const Pair& pair) {
      batch_.checkpoint();
      batch_.prefetch(std::min(&pair + 1, &std::as_const(pairs_).back())->q);
      states_[pair.q].best.offer(
          {batch_.exact_cost(pair.q, rows, pair.row), segment_->id(pair.row)});
    });
    for (int q = 0; q < batch_.size(); ++q) {
      State& state = states_[q];
      state.best.settle();
      drop_above(state, std::min(limit(q), state.best.bound().cost), likeliest(q).size());
    }
  }

  QueryBatch& batch_;
  Context& context_;
  Size k_;
  Size room_;  // in each query's list
  bool sharded_ = false;
  bool guessing_ = false;
  const Segment* segment_ = nullptr;
  bool homes_done_ = false;
  Buffer best_;
  Buffer highs_;
  Buffer waiting_;
  std::vector<State> states_;
  std::vector<Pair> pairs_;
};

}  // namespace halftile

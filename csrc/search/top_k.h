// The reducer that keeps each query's k nearest rows.
#pragma once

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
    return Lowest<double>::room(k) * (sizeof(Neighbour) + sizeof(double)) +
           room(k) * sizeof(Waiting);
  }

  TopK(QueryBatch& batch, Context& context)
      : batch_(batch),
        context_(context),
        k_(context.request.k),
        best_(context.capacity * Lowest<Neighbour>::room(k_) * sizeof(Neighbour)),
        highs_(context.capacity * Lowest<double>::room(k_) * sizeof(double)),
        waiting_(context.capacity * room(k_) * sizeof(Waiting)),
        states_(context.capacity) {}

  void start(bool from_results) {
    const Size first_id = context_.request.first_skipped();
    for (int q = 0; q < batch_.size(); ++q) {
      const Size row = batch_.queries[q].row;
      State& state = states_[q];
      state = {.self = first_id < 0 ? -1 : first_id + row,
               .waiting = waiting_.data<Waiting>() + q * room(k_),
               .best = {best_.data<Neighbour>() + q * Lowest<Neighbour>::room(k_), k_, kNobody}};
      for (Size i = 0; from_results && i < k_; ++i) state.best.offer(context_.results.read(row, i));
      restart_highs(q);
    }
  }

  // Which segment the sweep is in, and whether it has been through the queries' homes there.
  void enter(const Segment& segment, bool homes_done) {
    segment_ = &segment;
    homes_done_ = homes_done;
  }

  void finish(bool shared) {
    for (int q = 0; q < batch_.size(); ++q) {
      batch_.checkpoint();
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

  // Among equal costs the lower row wins, so blocks of later duplicates are skipped whole.
  bool wants(int q, int node, double low) const {
    const Size first_id = segment_->first_id + segment_->tree.nodes[node].first_row;
    return low <= limit(q) && Neighbour{low, first_id} < states_[q].best.bound();
  }

  void take(int q, const Candidate& hit) {
    if (hit.id() != states_[q].self) hold(q, hit, hit.bounds());
  }

  void hold(int q, const Candidate& hit, Bounds bounds) {
    State& state = states_[q];
    state.waiting[state.count++] = {bounds.low, &hit.segment, hit.row()};
    state.highs.offer(bounds.high);
    if (state.count < room(k_)) return;
    // A crowd that the bounds cannot tell apart is thinned by measuring, so that the list stays
    // bounded.
    drop_above(state, limit(q));
    if (state.count <= room(k_) / 2) return;
    measure_waiting(q, room(k_) / 2);
    restart_highs(q);
  }

 private:
  struct Waiting {
    double low;
    const Segment* segment;
    int row;

    bool operator<(const Waiting& other) const { return low < other.low; }
  };

  struct State {
    Lowest<double> highs{};  // upper bounds, on measured and waiting rows
    Size self = -1;
    Waiting* waiting = nullptr;
    Size count = 0;
    Lowest<Neighbour> best{};  // of the measured rows
  };

  static Size room(Size k) { return 12 * k + 384; }

  void restart_highs(int q) {
    State& state = states_[q];
    state.highs = {highs_.data<double>() + q * Lowest<double>::room(k_), k_, kInfinity};
    for (const Neighbour& found : state.best.settle()) {
      if (found.cost < kInfinity) state.highs.offer(found.cost);
    }
    state.highs.settle();
  }

  static void drop_above(State& state, double limit, Size first = 0) {
    Size kept = 0;
    for (const Waiting entry : std::span(state.waiting, state.count).subspan(first)) {
      state.waiting[kept] = entry;
      kept += entry.low <= limit;
    }
    state.count = kept;
  }

  void measure(int q, std::span<const Waiting> list) {
    Lowest<Neighbour>& best = states_[q].best;
    for_fetched(
        list, batch_.metric.columns(),
        [](const Waiting& hit) { return std::pair(&hit.segment->rows, hit.row); },
        [&](const Waiting& hit) {
          const Size id = hit.segment->first_id + hit.row;
          if (Neighbour{hit.low, id} < best.bound())
            best.offer({batch_.exact_cost(q, hit.segment->rows, hit.row), id});
        });
    best.settle();
  }

  // The most promising go first, in doubling rounds. The exact k-th cost is a tighter limit than
  // the upper bounds were, and spares many of the rest.
  void measure_waiting(int q, Size may_remain) {
    State& state = states_[q];
    state.highs.settle();
    drop_above(state, limit(q));
    for (Size round = k_ + k_ / 4; state.count > may_remain; round *= 2) {
      const std::span list(state.waiting, state.count);
      const Size now = std::min(round, state.count);
      if (now < state.count) select_nth(list, now);
      measure(q, list.first(now));
      drop_above(state, state.best.bound().cost, now);
    }
  }

  QueryBatch& batch_;
  Context& context_;
  Size k_;
  const Segment* segment_ = nullptr;
  bool homes_done_ = false;
  Buffer best_;
  Buffer highs_;
  Buffer waiting_;
  std::vector<State> states_;
};

}  // namespace halftile

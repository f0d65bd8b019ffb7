// A query's hits can wait with their bounds, since a batch has few queries. All the rows' hits
// could not, so a hit that a row wants is soon measured and goes straight to its results. That
// is cheap when the row's limit is tight already. So a row first searches those before it, as a
// query, and is then served by those after it. In a flat segment it guesses its limit on the way,
// and the guess is proven when every row has served it.
#include "search/top_k.h"

namespace halftile {
namespace {

// The segment's rows, as receivers of neighbours. Any thread may serve any of them at any time.
class Served {
 public:
  // Their results must be valid, even if empty.
  Served(const Segment& segment, Results& results)
      : segment_(segment), results_(results), limits_(segment.positions()) {
    for (int at = 0; at < segment.positions(); ++at) {
      const int row = segment.tree.order[at];
      if (row >= 0) limits_[at].store(results.worst(row).cost, kRelaxed);
    }
  }

  double limit(int position) const { return limits_[position].load(kRelaxed); }

  // A race may keep the higher of two limits, which is still a limit.
  void tighten(int position, double cost) {
    if (cost < limit(position)) limits_[position].store(cost, kRelaxed);
  }

  // Among equal costs the lower id wins, so later duplicates need no measuring.
  bool wants(int position, Neighbour lowest) const {
    const double most = limit(position);
    return lowest.cost < most || (lowest.cost == most && lowest < results_.worst(row(position)));
  }

  void offer(int position, Neighbour found) {
    if (wants(position, found)) tighten(position, results_.insert(row(position), found).cost);
  }

  [[gnu::always_inline]] void prefetch(int position) const { results_.prefetch(row(position)); }
  int row(int position) const { return segment_.tree.order[position]; }

 private:
  static constexpr auto kRelaxed = std::memory_order_relaxed;

  const Segment& segment_;
  Results& results_;
  std::vector<std::atomic<double>> limits_;
};

class SelfJoin {
 public:
  struct Context {
    TopK::Context& queries;
    const Segment& segment;
    Served& served;
  };

  SelfJoin(QueryBatch& batch, Context& context)
      : batch_(batch),
        context_(context),
        top_k_(batch, context.queries),
        pending_(context.queries.capacity) {}

  // Rows that go on from results have limits already.
  void start(bool from_results) {
    top_k_.start(from_results, from_results ? nullptr : &context_.segment);
  }

  // The next sweep is through the queries' homes, which they search for themselves only or else
  // `serving`.
  void enter_homes(bool serving) {
    top_k_.enter(context_.segment, false);
    serving_ = serving;
    window_ = {};
  }

  // The leaves from one position up to another. With `before_home`, each query stops at its home.
  struct Window {
    int begin = 0;
    int end = INT32_MAX;
    bool before_home = false;
  };

  // The next sweep is through the rest of a window.
  void enter(Window window) {
    top_k_.enter(context_.segment, true);
    serving_ = true;
    window_ = window;
  }

  void finish() {
    for (int q = 0; q < batch_.size(); ++q) {
      batch_.checkpoint();
      measure_pending(q);
    }
    top_k_.finish(true);
  }

  double limit(int q) const { return top_k_.limit(q); }
  bool guesses() const { return top_k_.guesses(); }
  Size rows_before_guess(int q) const { return top_k_.rows_before_guess(q); }
  void has_met(int q, Size rows) { top_k_.has_met(q, rows); }
  bool serves_rows() const { return serving_; }
  double row_limit(int position) const { return context_.served.limit(position); }

  bool wants(int q, int index) const {
    const std::vector<Node>& nodes = context_.segment.tree.nodes;
    const Node &node = nodes[index], &home = nodes[batch_.queries[q].home];
    return node.end > window_.begin && node.begin < window_.end &&
           (window_.before_home ? node.begin < home.begin : top_k_.wants(q, index));
  }

  // A box that is beyond the query's limit may be within its own rows'.
  bool wants(int q, int index, double low) const { return serving_ || top_k_.wants(q, index, low); }

  void take(std::span<const BoundedHit> hits) {
    top_k_.take(hits);
    if (!serving_) return;
    for (const auto& [bounds, q, position] : hits) {
      Pending& pending = pending_[q];
      pending.hits[pending.count] = {bounds.low, position};
      pending.count += bounds.low <= row_limit(position);
      if (pending.count == std::ssize(pending.hits)) measure_pending(q);
    }
  }

 private:
  // Hits that rows want. A few are measured together, so that their query is fetched once.
  struct Pending {
    struct Hit {
      double low;
      int position;
    };
    std::array<Hit, 16> hits;
    Size count = 0;
  };

  Size id_of(int q) const {
    const Segment& segment = context_.segment;
    const Size number = context_.queries.request.first_query_id + batch_.queries[q].row;
    return number < segment.first_id ? number : segment.id(number - segment.first_id);
  }

  // The exact cost has the same bits from either end.
  void measure_pending(int q) {
    Served& served = context_.served;
    const Matrix& rows = context_.segment.rows;
    const std::span all(pending_[q].hits.data(), std::exchange(pending_[q].count, 0));
    const auto unwanted = [&](const Pending::Hit& hit) {
      return !served.wants(hit.position, {hit.low, id_of(q)});
    };
    const std::span wanted(all.begin(), std::remove_if(all.begin(), all.end(), unwanted));
    for_fetched(
        rows, wanted, [&](const Pending::Hit& hit) { return served.row(hit.position); },
        [&](Pending::Hit& hit) {
          hit.low = batch_.exact_cost(q, rows, served.row(hit.position));
          if (hit.low <= served.limit(hit.position)) served.prefetch(hit.position);
        });
    for (const auto [cost, position] : wanted) served.offer(position, {cost, id_of(q)});
  }

  QueryBatch& batch_;
  Context& context_;
  TopK top_k_;
  std::vector<Pending> pending_;
  bool serving_ = false;
  Window window_;
};

static_assert(ServesRows<SelfJoin> && GuessesLimits<SelfJoin>);

}  // namespace

Counts self_join(const Segment& segment, const NearestRequest& own, Executor& executor) {
  TopK::Context queries(segment.metric, own, segment.rows.rows, executor.threads());
  for (Size row = 0; row < segment.rows.rows; ++row) queries.results.write(row, {});
  Served served(segment, queries.results);
  SelfJoin::Context context{queries, segment, served};
  Sweepers<SelfJoin, SelfJoin::Context> sweepers(segment.metric, queries.capacity, context,
                                                 executor);

  const std::vector<Routed> rows = own_rows(segment);
  const auto home_of = [&](Size i) -> const Node& { return segment.tree.nodes[rows[i].home]; };
  sweepers.for_batches_in_order(segment.rows, rows, [&](Sweeper<SelfJoin>& s) {
    const Size first = s.batch.queries.data() - rows.data();
    const std::vector<std::int32_t>& order = segment.tree.order;
    const auto start =
        std::find(order.begin() + home_of(first).begin, order.end(), rows[first].row);
    const auto publish = [&](const auto& limit_of) {
      for (int q = 0, at = start - order.begin(); q < s.batch.size(); ++q, ++at) {
        at = std::max(at, home_of(first + q).begin);
        served.tighten(at, limit_of(q));
      }
    };
    s.sweep.enter(segment);
    s.reducer.start(false);
    s.reducer.enter_homes(false);
    s.sweep.run_homes();
    // Rows that other threads still have in hand come last, by when their limits are tight.
    const Size in_hand = (executor.threads() - 1) * queries.capacity;
    const int recent = home_of(std::max<Size>(first - in_hand, 0)).begin;
    for (const SelfJoin::Window window :
         {SelfJoin::Window{0, recent, true}, {recent, INT32_MAX, true}}) {
      publish([&](int q) { return s.reducer.limit(q); });
      s.reducer.enter(window);
      s.sweep.run();
    }
    s.reducer.finish();
    publish([&](int q) {
      return std::min(s.reducer.limit(q), queries.results.worst(s.batch.queries[q].row).cost);
    });
  });

  std::vector<Routed> unproven;
  for (const auto& [query, guess] : queries.doubts) {
    if (queries.results.worst(query.row).cost > guess) unproven.push_back(query);
  }
  const Segment* const only[] = {&segment};
  Counts counts = sweepers.dismiss();
  return counts += find_nearest_again(only, own, unproven, executor);
}

Counts self_join(const Segment& segment, const NearestRequest& own, const NearestRequest& others,
                 Executor& executor) {
  Results results(segment.metric, own);
  Served served(segment, results);
  TopK::Context queries(segment.metric, others, others.queries.rows, executor.threads());
  SelfJoin::Context context{queries, segment, served};
  Sweepers<SelfJoin, SelfJoin::Context> sweepers(segment.metric, queries.capacity, context,
                                                 executor);

  const Size count = others.queries.rows;
  for (Size first = 0; first < count; first += kRoutedAtOnce) {
    const Size last = std::min(count, first + kRoutedAtOnce);
    const auto routed = route(segment, others.queries, first, last, 1, executor);
    sweepers.for_batches(others.queries, routed, [&](Sweeper<SelfJoin>& s) {
      s.sweep.enter(segment);
      s.reducer.start(true);
      s.reducer.enter_homes(true);
      s.sweep.run_homes();
      s.reducer.enter({});
      s.sweep.run();
      s.reducer.finish();
    });
  }
  return sweepers.counts();
}

}  // namespace halftile

// Every row first guesses its limit from a sample, and the rows are sorted by that. A row then
// meets only those before it. Their limits are no higher than its own, so the filter's usual test
// keeps each pair that either end wants, and one exact cost goes into both their lists. At the end
// a row whose k-th cost is beyond its guess is searched again.
#include <numbers>

#include "search/neighbours.h"

namespace halftile {
namespace {

// A larger sample would take longer, and a smaller one would let more hits through. For many rows,
// the two balance at a multiple of the square root.
Size sample_size(Size rows) { return std::min<Size>(ceil_div(rows, 16), 16 * std::sqrt(rows)); }

// The rows' lists. Any thread may add to any of them at any time.
class Lists {
 public:
  Lists(const Metric& metric, const NearestRequest& request, std::span<const double> guesses)
      : results(metric, request), limits_(guesses.begin(), guesses.end()) {
    for (Size row = 0; row < request.queries.rows; ++row) results.write(row, {});
  }

  double limit(int row) const { return limits_[row].load(std::memory_order_relaxed); }

  // A race may keep the higher of two limits, which is still a limit.
  void tighten(int row, double cost) {
    if (cost < limit(row)) limits_[row].store(cost, std::memory_order_relaxed);
  }

  // Among equal costs the lower id wins, so later duplicates need no measuring.
  bool wants(int row, Neighbour lowest) {
    const double most = limit(row);
    return lowest.cost < most || (lowest.cost == most && lowest < results.worst(row));
  }

  Results results;

 private:
  std::vector<std::atomic<double>> limits_;
};

class SelfJoin {
 public:
  struct Context {
    const JoinRequest& request;
    std::span<const double> guesses;
    const Segment& segment;
    Lists& lists;
  };

  static Size room(Size k) { return 12 * k + 384; }  // for a query's hits

  SelfJoin(QueryBatch& batch, Context& context)
      : batch_(batch),
        context_(context),
        k_(context.request.k),
        best_(Lowest<Neighbour>::room(k_)) {}

  // The batch's queries are the rows from this position on, which may be past the segment's end.
  void start(Size position) {
    first_end_ = position + context_.request.finds_self;
    waiting_.resize(batch_.size());
  }

  double limit(int q) const { return context_.guesses[batch_.queries[q].row]; }
  bool has_fixed_limits() const { return true; }
  bool wants(int q, int node) const { return context_.segment.tree.nodes[node].begin < end_of(q); }
  bool wants(int, int, double) const { return true; }

  void take(std::span<const BoundedHit> hits) {
    const std::int32_t* const order = context_.segment.tree.order.data();
    for (const auto& [bounds, q, position] : hits) {
      if (position < end_of(q)) waiting_[q].push_back(waiting_at(bounds.low, order[position]));
      if (std::ssize(waiting_[q]) == room(k_)) measure(q);
    }
  }

  // The most promising hits go first, in doubling rounds, and rule out many of the rest. The rows
  // that they name have had their turn as queries, so those want few more.
  void measure(int q) {
    Lists& lists = context_.lists;
    const Matrix& rows = context_.segment.rows;
    const int own = batch_.queries[q].row;
    const auto id = [&](int row) { return context_.request.id(row); };
    Lowest<Neighbour> best(best_.data(), k_, kNobody);
    lists.results.for_held(own, [&](Neighbour held) { best.offer(held); });
    const auto is_needless = [&](Waiting hit) {
      return !(Neighbour{low_of(hit), id(row_of(hit))} < best.bound()) &&
             !lists.wants(row_of(hit), {low_of(hit), id(own)});
    };

    std::span<Waiting> rest = waiting_[q];
    for (Size round = k_; !rest.empty(); round *= 2) {
      const Size count = std::min(round, std::ssize(rest));
      if (count < std::ssize(rest)) select_nth(rest, count);
      for_fetched(rows, rest.first(count), row_of, [&](Waiting hit) {
        if (is_needless(hit)) return;
        const int row = row_of(hit);
        if (low_of(hit) <= lists.limit(row)) lists.results.prefetch(row);
        const double cost = batch_.exact_cost(q, rows, row);  // the same bits from either end
        best.offer({cost, id(row)});
        if (lists.wants(row, {cost, id(own)}))
          lists.tighten(row, lists.results.insert(row, {cost, id(own)}).cost);
      });
      best.settle();
      rest = {rest.begin() + count, std::remove_if(rest.begin() + count, rest.end(), is_needless)};
    }
    waiting_[q].clear();
    lists.tighten(own, lists.results.merge(own, best.sorted()).back().cost);
  }

 private:
  Size end_of(int q) const { return first_end_ + q; }

  QueryBatch& batch_;
  Context& context_;
  Size k_;
  Size first_end_ = 0;
  std::vector<Neighbour> best_;
  std::vector<std::vector<Waiting>> waiting_;
};

static_assert(FixesLimits<SelfJoin>);

class Joiner {
 public:
  Joiner(const Metric& metric, const Filter& filter, const JoinRequest& request, Executor& executor)
      : metric_(metric), filter_(filter), request_(request), executor_(executor), order_(rows_) {}

  Counts run() {
    guess();
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::sort(order_, std::less(),
                      [&](int row) { return Neighbour{guesses_[row], request_.id(row)}; });
    join();
    prove();
    return counts_;
  }

 private:
  Segment segment_of(std::span<const int> picks) const {
    return {request_.queries,
            metric_.type(),
            filter_,
            executor_,
            {.margin_width = request_.margin_width, .picks = picks}};
  }

  Segment piece_from(Size first) const {
    return segment_of(
        std::span(order_).subspan(first, std::min(request_.piece_rows, rows_ - first)));
  }

  // As in TopK, the guess is the cost whose rank in the sample is some deviations beyond its share
  // of k. Steps of the golden ratio make the sample even.
  void guess() {
    std::vector<int> sample(std::min(sample_size(rows_), request_.piece_rows));
    for (Size i = 0; i < std::ssize(sample); ++i)
      sample[i] = std::fmod(i / std::numbers::phi, 1) * rows_;
    const double share = 1.0 * sample.size() / rows_, mean = request_.k * share;
    NearestRequest sampling = request_;
    sampling.finds_self = false;
    const double rank = mean + request_.caution * std::sqrt(mean) + kRankSkew;
    sampling.k = std::clamp<double>(rank, 1, request_.k);

    std::vector<Routed> everyone(rows_);
    for (Size row = 0; row < rows_; ++row) everyone[row].row = row;
    executor_.stage(0, 0);
    const Segment segment = segment_of(sample), *const only[] = {&segment};
    executor_.stage(0, kGuessing);
    counts_ += find_nearest_for(only, sampling, everyone, executor_);
    for (Size row = 0; row < rows_; ++row)
      guesses_.push_back(request_.values[(row + 1) * sampling.k - 1]);
  }

  void join() {
    Lists lists(metric_, request_, guesses_);
    const auto done_at = [&](Size first) {
      return 1 - (1 - kGuessing) * std::pow(1.0 * std::max<Size>(rows_ - first, 0) / rows_, 2);
    };
    for (Size first = 0; first < rows_; first += request_.piece_rows) {
      executor_.stage(done_at(first), done_at(first));
      const Segment segment = piece_from(first);
      executor_.stage(done_at(first), done_at(first + request_.piece_rows));
      const Size bytes = SelfJoin::room(request_.k) * sizeof(Waiting);
      const Size capacity = batch_size(metric_, rows_ - first, bytes, executor_.threads());
      SelfJoin::Context context{request_, guesses_, segment, lists};
      Sweepers<SelfJoin, SelfJoin::Context> sweepers(metric_, capacity, context, executor_);

      std::atomic<Size> next = first;  // the batches begin in their order
      executor_.run(ceil_div(rows_ - first, capacity), [&](Size, const Worker& worker) {
        const Size begin = next.fetch_add(capacity, std::memory_order_relaxed);
        std::vector<Routed> queries;
        for (Size i = begin; i < std::min(begin + capacity, rows_); ++i)
          queries.push_back({order_[i], 0});
        Sweeper<SelfJoin>& s = sweepers.member(worker);
        s.batch.load(request_.queries, queries, worker);
        s.reducer.start(begin - first);
        s.sweep.enter(segment);
        s.sweep.run();
        for (int q = 0; q < s.batch.size(); ++q) s.batch.checkpoint(), s.reducer.measure(q);
      });
      counts_ += sweepers.counts();
    }
  }

  void prove() {
    std::vector<Routed> unproven;
    for (Size row = 0; row < rows_; ++row) {
      if (request_.values[(row + 1) * request_.k - 1] > guesses_[row]) unproven.push_back({row, 0});
    }
    counts_.repeated = std::ssize(unproven);
    executor_.stage(1, 1);
    NearestRequest again = request_;
    for (Size first = 0; first < rows_ && !unproven.empty(); first += request_.piece_rows) {
      Segment segment = piece_from(first);
      if (request_.row_ids) segment.set_ids(request_.row_ids);
      const Segment* const only[] = {&segment};
      again.resume = first > 0;
      counts_ += find_nearest_for(only, again, unproven, executor_);
    }
  }

  static constexpr double kRankSkew = 1.5;  // as in TopK
  static constexpr double kGuessing = 0.1;  // its share of the work, for the progress bar

  const Metric& metric_;
  const Filter& filter_;
  const JoinRequest& request_;
  Executor& executor_;
  const Size rows_ = request_.queries.rows;
  std::vector<double> guesses_;  // by row
  std::vector<int> order_;       // the rows, by rising guess
  Counts counts_;
};

}  // namespace

Counts self_join(const Metric& metric, const Filter& filter, const JoinRequest& request,
                 Executor& executor) {
  return Joiner(metric, filter, request, executor).run();
}

}  // namespace halftile

#include "search/within.h"

#include <mutex>
#include <tuple>

namespace halftile {
namespace {

struct Match {
  std::int64_t query;
  std::int64_t id;
  double cost;
};

// Where the threads leave their matches, in no order.
struct Context {
  const Radius& radius;
  Size first_query_id;
  const bool* mask = nullptr;
  Growing<Match> matches{};
  std::mutex mutex{};
};

class Within {
 public:
  Within(QueryBatch& batch, Context& context) : batch_(batch), context_(context) {}

  // In a `triangle` the queries are the segment's own rows, and each pair is wanted once.
  void enter(const Segment& segment, bool triangle) {
    nodes_ = segment.tree.nodes.data();
    triangle_ = triangle;
  }

  double limit(int) const { return context_.radius.limit; }
  bool wants(int q, int node) const { return !triangle_ || nodes_[node].end > home(q).begin; }
  bool wants(int q, int, double low) const { return low <= limit(q); }

  void take(int q, const Candidate& hit) {
    const Size query = batch_.queries[q].row;
    if (context_.first_query_id >= 0 && hit.number() == context_.first_query_id + query) return;
    if (context_.mask && !allows(context_.mask, hit.number())) return;
    if (triangle_ && hit.position < home(q).end && hit.row() < query) return;
    prefetch_row(hit.segment.rows, hit.row());
    waiting_.push_back({q, hit.row(), &hit.segment});
    if (waiting_.size() == kBatch) measure_waiting();
  }

  void finish() {
    measure_waiting();
    hand_over();
  }

 private:
  // Hits wait a moment, while their rows are fetched.
  static constexpr std::size_t kBatch = 32;

  struct Waiting {
    int q;
    int row;
    const Segment* segment;
  };

  const Node& home(int q) const { return nodes_[batch_.queries[q].home]; }

  void measure_waiting() {
    for (const auto [q, row, segment] : waiting_) {
      const double cost = batch_.exact_cost(q, segment->rows, row);
      if (cost <= limit(q)) found_.push_back({batch_.queries[q].row, segment->id(row), cost});
    }
    waiting_.clear();
    if (found_.size() >= 4096) hand_over();
  }

  void hand_over() {
    if (found_.empty()) return;
    const std::lock_guard lock(context_.mutex);
    std::ranges::copy(found_, context_.matches.extend(found_.size()));
    found_.clear();
  }

  QueryBatch& batch_;
  Context& context_;
  const Node* nodes_ = nullptr;
  bool triangle_ = false;
  std::vector<Waiting> waiting_;
  std::vector<Match> found_;
};

void sweep_node(Sweeper<Within>& s, const Segment& segment, int node, bool triangle = false) {
  s.sweep.enter(segment);
  s.reducer.enter(segment, triangle);
  s.sweep.run(node);
}

// Appends one wave's matches to the result, query by query.
void gather(std::span<const Match> matches, Size first, Size last, const Radius& radius,
            Matches& result, Executor& executor) {
  std::vector<Size> next(last - first + 1);
  for (const Match& match : matches) ++next[match.query - first + 1];
  next[0] = result.ids.size();
  std::partial_sum(next.begin(), next.end(), next.begin());
  std::copy(next.begin() + 1, next.end(), result.firsts.extend(last - first));
  result.ids.extend(matches.size());
  result.values.extend(matches.size());
  for (const Match& match : matches) {
    const Size at = next[match.query - first]++;
    result.ids[at] = match.id;
    result.values[at] = radius.takes_root ? std::sqrt(match.cost) : match.cost;
  }

  const Size grain = (last - first) * 4096 / (std::ssize(matches) + 1);
  executor.run_ranges(last - first, grain, [&](Size begin, Size end, const Worker&) {
    std::vector<std::pair<double, std::int64_t>> sorted;
    for (Size q = first + begin; q < first + end; ++q) {
      sorted.clear();
      for (Size at = result.firsts[q]; at < result.firsts[q + 1]; ++at) {
        sorted.emplace_back(result.values[at], result.ids[at]);
      }
      std::ranges::sort(sorted);
      for (Size at = result.firsts[q]; const auto& [cost, id] : sorted) {
        result.values[at] = radius.metric.returned(cost);
        result.ids[at++] = id;
      }
    }
  });
}

}  // namespace

Radius::Radius(const Metric& searched, double radius, bool on_sum)
    : takes_root(on_sum && searched.type() == MetricType::euclidean),
      metric(takes_root ? MetricType::sqeuclidean : searched.type(), searched.row_columns(),
             searched.routines()),
      limit(takes_root ? radius * radius : searched.returned(radius)) {}

Matches find_within(Segments segments, const Matrix& queries, Size first_query_id,
                    const Radius& radius, Executor& executor, const bool* mask) {
  // Matches are held twice until their wave is gathered. The first wave allows for every row to
  // match, and each later one is sized from the last.
  constexpr Size kWaveMatches = 1 << 20;
  Size rows = 0;
  for (const Segment* segment : segments) rows += segment->rows.rows;
  Size wave = std::max<Size>(kWaveMatches / rows, 2);

  Matches result;
  *result.firsts.extend(1) = 0;
  Context context{radius, first_query_id, mask};
  for (Size first = 0, last; first < queries.rows; first = last) {
    last = std::min(queries.rows, first + wave);
    const auto routed = route(*segments[0], queries, first, last, 1, executor);
    const Size capacity = batch_size(radius.metric, last - first, 0, executor.threads());
    const auto shards = shards_for(segments, last - first, capacity, executor.threads());
    Sweepers<Within, Context> sweepers(radius.metric, capacity, context, executor);

    if (shards.empty()) {
      sweepers.for_batches(queries, routed, [&](Sweeper<Within>& s) {
        for (const Segment* segment : segments) sweep_node(s, *segment, 0);
        s.reducer.finish();
      });
    }
    for (Size at = 0; !shards.empty() && at < last - first; at += capacity) {
      sweepers.for_shards(
          queries, std::span(routed).subspan(at, std::min(capacity, last - first - at)), shards,
          [](Sweeper<Within>&) {},
          [&](Sweeper<Within>& s, Shard shard) {
            sweep_node(s, *segments[shard.segment], shard.node);
          },
          [](Sweeper<Within>& s) { s.reducer.finish(); });
    }
    result.counts += sweepers.counts();

    const double done = 1.0 * last / queries.rows;
    executor.stage(done, done);
    gather(context.matches, first, last, radius, result, executor);
    wave = std::clamp<Size>(wave * kWaveMatches / (context.matches.size() + 1), 1,
                            std::min(8 * wave, kRoutedAtOnce));
    context.matches.truncate(0);
  }
  result.ids.truncate(result.ids.size());
  result.values.truncate(result.values.size());
  return result;
}

Matches find_pairs(Segments segments, const Radius& radius, Executor& executor) {
  Matches result;
  Context context{radius, -1};
  Growing<Match>& matches = context.matches;
  double rows = 0, done = 0;
  for (const Segment* segment : segments) rows += segment->rows.rows;
  for (Size i = 0; i < std::ssize(segments); ++i) {
    const Segment& own = *segments[i];
    const Size held = matches.size();
    context.first_query_id = own.first_id;
    executor.stage(done / rows, (done + own.rows.rows) / rows);
    done += own.rows.rows;
    const Size capacity = batch_size(radius.metric, own.rows.rows, 0, executor.threads());
    Sweepers<Within, Context> sweepers(radius.metric, capacity, context, executor);
    sweepers.for_batches(own.rows, own_rows(own), [&](Sweeper<Within>& s) {
      for (const Segment* other : segments.subspan(i)) sweep_node(s, *other, 0, other == &own);
      s.reducer.finish();
    });
    result.counts += sweepers.counts();
    for (Match& match : std::span(matches).subspan(held)) {
      match.query = own.id(match.query);
      if (match.id < match.query) std::swap(match.id, match.query);
    }
  }

  executor.stage(1, 1);
  executor.run(1, [&](Size, const Worker& worker) {
    unsigned compared = 0;
    std::sort(matches.begin(), matches.end(), [&](const Match& a, const Match& b) {
      if (++compared % (1 << 16) == 0) worker.checkpoint();
      return std::tie(a.query, a.id) < std::tie(b.query, b.id);
    });
    // From the end, giving memory back on the way, so that the pairs are never held twice.
    result.firsts.extend(matches.size());
    result.ids.extend(matches.size());
    result.values.extend(matches.size());
    for (Size at = matches.size() - 1; at >= 0; --at) {
      result.firsts[at] = matches[at].query;
      result.ids[at] = matches[at].id;
      result.values[at] = radius.returned(matches[at].cost);
      if (at % (1 << 18) != 0) continue;
      matches.truncate(at);
      worker.checkpoint();
    }
  });
  return result;
}

}  // namespace halftile

#include "search/nearest.h"

#include "search/neighbours.h"
#include "search/select.h"

namespace halftile {
namespace {

struct Context {
  const NearestRequest& request;
  Results results;
  Size capacity;
};

// Hits wait with their bounds, and the k lowest upper bounds set the limit. Most are overtaken
// before the sweep ends, so they are never measured.
class Nearest {
 public:
  static Size bytes_per_query(Size k) {
    return Lowest<double>::room(k) * (sizeof(Neighbour) + sizeof(double)) +
           room(k) * sizeof(Waiting);
  }

  Nearest(Packet& packet, Context& context)
      : packet_(packet),
        context_(context),
        k_(context.request.k),
        best_(context.capacity * Lowest<Neighbour>::room(k_) * sizeof(Neighbour)),
        highs_(context.capacity * Lowest<double>::room(k_) * sizeof(double)),
        waiting_(context.capacity * room(k_) * sizeof(Waiting)),
        states_(context.capacity) {}

  void start(bool from_results) {
    const Size first_id = context_.request.first_query_id;
    for (int q = 0; q < packet_.size(); ++q) {
      const Size row = packet_.queries[q].row;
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
    for (int q = 0; q < packet_.size(); ++q) {
      measure_waiting(q, 0);
      const std::span<Neighbour> best = states_[q].best.sorted();
      if (shared) {
        context_.results.merge(packet_.queries[q].row, best);
      } else {
        context_.results.write(packet_.queries[q].row, best);
      }
    }
  }

  double limit(int q) const { return states_[q].highs.bound(); }

  bool wants(int q, int node) const {
    if (!homes_done_) return true;
    const Node &here = segment_->tree.nodes[node],
               &home = segment_->tree.nodes[packet_.queries[q].home];
    return here.begin < home.begin || here.end > home.end;
  }

  // Among equal costs the lower row wins, so blocks of later duplicates are skipped whole.
  bool wants(int q, int node, double low) const {
    const Size first_id = segment_->first_id + segment_->tree.nodes[node].first_row;
    return low <= limit(q) && Neighbour{low, first_id} < states_[q].best.bound();
  }

  void take(int q, const Candidate& hit) {
    State& state = states_[q];
    if (hit.id() == state.self) return;
    const Bounds bounds = hit.bounds();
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
    const Size ahead = rows_ahead(packet_.space.columns() * sizeof(float));
    Lowest<Neighbour>& best = states_[q].best;
    for (Size i = -ahead; i < std::ssize(list); ++i) {
      if (i + ahead < std::ssize(list)) {
        prefetch_row(list[i + ahead].segment->rows, list[i + ahead].row);
      }
      if (i < 0) continue;
      const auto [low, segment, row] = list[i];
      const Size id = segment->first_id + row;
      if (Neighbour{low, id} < best.bound()) {
        best.offer({packet_.exact_cost(q, segment->rows, row), id});
      }
    }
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

  Packet& packet_;
  Context& context_;
  Size k_;
  const Segment* segment_ = nullptr;
  bool homes_done_ = false;
  Buffer best_;
  Buffer highs_;
  Buffer waiting_;
  std::vector<State> states_;
};

// A masked row gets the offset of padding, so the kernel itself drops it.
std::vector<float> masked_offsets(const Segment& segment, const bool* mask, Executor& executor) {
  std::vector<float> offsets(mask ? segment.positions() : 0);
  const auto* allowed = reinterpret_cast<const unsigned char*>(mask);
  executor.run_ranges(offsets.size(), 1 << 15, [&](Size begin, Size end, const Worker&) {
    for (Size at = begin; at < end; ++at) {
      const float choices[] = {HUGE_VALF, segment.offsets[at]};
      offsets[at] = choices[allowed[segment.first_id + std::max(segment.tree.order[at], 0)] != 0];
    }
  });
  return offsets;
}

}  // namespace

Counts find_nearest(Segments segments, const NearestRequest& request, Executor& executor) {
  constexpr Size kWave = 1 << 19;  // queries routed at once, to bound the memory for their order
  const Space& space = segments[0]->space;
  const Matrix& queries = request.queries;
  const Size capacity =
      packet_size(space, queries.rows, Nearest::bytes_per_query(request.k), executor.threads());
  const auto shards = shards_for(segments, queries.rows, capacity, executor.threads());
  Context context{request, {space, request}, capacity};
  Team<Nearest, Context> team(space, capacity, context, executor);

  executor.stage(0, 0);
  std::vector<std::vector<float>> offsets;
  for (const Segment* segment : segments) {
    offsets.push_back(masked_offsets(*segment, request.mask, executor));
  }
  const auto enter = [&](Sweeper<Nearest>& s, Size segment, bool homes_done) {
    s.sweep.enter(*segments[segment], request.mask ? offsets[segment].data() : nullptr);
    s.reducer.enter(*segments[segment], homes_done && segment == 0);
  };
  // Each query begins with the rows around it, so that the sweep starts from a good limit.
  const auto visit_homes = [&](Sweeper<Nearest>& s) {
    s.reducer.start(request.resume);
    enter(s, 0, false);
    const std::span<const Routed> packet = s.packet.queries;
    for (int first = 0, last = 0; first < s.packet.size(); first = last) {
      while (last < s.packet.size() && packet[last].home == packet[first].home) ++last;
      s.sweep.run(packet[first].home, first, last);
    }
  };

  const Size wave = shards.empty() ? kWave : capacity;
  for (Size first = 0; first < queries.rows; first += wave) {
    const Size last = std::min(queries.rows, first + wave);
    const double from = 1.0 * first / queries.rows, to = 1.0 * last / queries.rows;
    executor.stage(from, from);
    const auto routed = route(*segments[0], queries, first, last, 2 * request.k, executor);
    executor.stage(from, to);
    team.for_packets(queries, routed, [&](Sweeper<Nearest>& s) {
      visit_homes(s);
      for (Size segment = 0; shards.empty() && segment < std::ssize(segments); ++segment) {
        enter(s, segment, true);
        s.sweep.run();
      }
      s.reducer.finish(false);
    });
    if (shards.empty()) continue;
    team.for_shards(
        queries, routed, shards, [](Sweeper<Nearest>& s) { s.reducer.start(true); },
        [&](Sweeper<Nearest>& s, const Shard& shard) {
          enter(s, shard.segment, true);
          s.sweep.run(shard.node);
        },
        [](Sweeper<Nearest>& s) { s.reducer.finish(true); });
  }
  return team.counts();
}

}  // namespace halftile

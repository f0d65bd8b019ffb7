#include "search/nearest.h"

#include <mutex>

namespace halftile {
namespace {

struct Neighbour {
  double cost;
  std::int64_t id;
  bool operator==(const Neighbour&) const = default;
  bool operator<(const Neighbour& o) const {
    return cost < o.cost || (cost == o.cost && id < o.id);
  }
};

constexpr Neighbour kNobody{kInfinity, kNoRow};

// Puts `value` in the place of a max-heap's top.
template <class T>
void replace_top(std::span<T> heap, T value) {
  std::size_t at = 0;
  for (std::size_t child; (child = 2 * at + 1) < heap.size(); at = child) {
    child += child + 1 < heap.size() && heap[child] < heap[child + 1];
    if (!(value < heap[child])) break;
    heap[at] = heap[child];
  }
  heap[at] = value;
}

// The caller's arrays, which any thread may add to.
class Results {
 public:
  Results(const Space& space, const NearestRequest& request) : space_(space), request_(request) {}

  // Worst first, which is a max-heap.
  void read(Size query, std::span<Neighbour> heap) const {
    for (Size i = 0, at = (query + 1) * request_.k - 1; i < request_.k; ++i, --at) {
      heap[i] = {space_.returned(request_.values[at]), request_.ids[at]};
    }
  }

  void write(Size query, std::span<const Neighbour> sorted) const {
    for (Size i = 0, at = query * request_.k; i < request_.k; ++i, ++at) {
      const Neighbour& neighbour = i < std::ssize(sorted) ? sorted[i] : kNobody;
      request_.values[at] = space_.returned(neighbour.cost);
      request_.ids[at] = neighbour.id;
    }
  }

  // Keeps the best of what is there and of `sorted`. A row may be in both.
  void merge(Size query, std::span<const Neighbour> sorted) {
    std::vector<Neighbour> held(request_.k), both;
    const std::lock_guard lock(mutex_);
    read(query, held);
    std::set_union(held.rbegin(), held.rend(), sorted.begin(), sorted.end(), back_inserter(both));
    write(query, both);
  }

 private:
  Space space_;
  const NearestRequest& request_;
  std::mutex mutex_;
};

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
    return k * (sizeof(Neighbour) + sizeof(double)) + room(k) * sizeof(Waiting);
  }

  Nearest(Packet& packet, Context& context)
      : packet_(packet),
        context_(context),
        k_(context.request.k),
        best_(context.capacity * k_),
        highs_(context.capacity * k_),
        waiting_(context.capacity * room(k_) * sizeof(Waiting)),
        states_(context.capacity) {}

  void start(bool from_results) {
    const Size first_id = context_.request.first_query_id;
    for (int q = 0; q < packet_.size(); ++q) {
      const Size row = packet_.queries[q].row;
      if (from_results) {
        context_.results.read(row, best(q));
      } else {
        std::ranges::fill(best(q), kNobody);
      }
      states_[q] = {.self = first_id < 0 ? -1 : first_id + row};
      reset_highs(q);
    }
  }

  // Which segment the sweep is in, and whether it has been through the queries' homes there.
  void enter(const Segment& segment, bool homes_done) {
    segment_ = &segment;
    homes_done_ = homes_done;
  }

  void finish(bool shared) {
    for (int q = 0; q < packet_.size(); ++q) {
      measure_waiting(q);
      std::sort(best(q).begin(), best(q).end());
      if (shared) {
        context_.results.merge(packet_.queries[q].row, best(q));
      } else {
        context_.results.write(packet_.queries[q].row, best(q));
      }
    }
  }

  double limit(int q) const { return states_[q].limit.cost; }

  bool wants(int q, int node) const {
    if (!homes_done_) return true;
    const Node &here = segment_->tree.nodes[node],
               &home = segment_->tree.nodes[packet_.queries[q].home];
    return here.begin < home.begin || here.end > home.end;
  }

  // Among equal costs the lower row wins, so blocks of later duplicates are skipped whole.
  bool wants(int q, int node, double low) const {
    return Neighbour{low, segment_->first_id + segment_->tree.nodes[node].first_row} <
           states_[q].limit;
  }

  void take(int q, const Candidate& hit) {
    State& state = states_[q];
    const Bounds bounds = hit.bounds();
    if (!(Neighbour{bounds.low, hit.id()} < state.limit) || hit.id() == state.self) return;
    waiting(q)[state.waiting++] = {bounds.low, &hit.segment, hit.row()};
    if (bounds.high < state.limit.cost) {
      replace_top(highs(q), bounds.high);
      state.limit = std::min(state.limit, {highs(q)[0], kNoRow});
    }
    if (state.waiting < room(k_)) return;
    // A crowd that the bounds cannot tell apart is measured now, so that the list stays bounded.
    drop_overtaken(q);
    if (state.waiting > room(k_) / 2) measure_waiting(q);
  }

 private:
  struct Waiting {
    double low;
    const Segment* segment;
    int row;
  };

  struct State {
    Neighbour limit = kNobody;  // k rows are known to be at least this good
    Size self = -1;
    Size waiting = 0;
  };

  static Size room(Size k) { return 6 * k + 256; }

  std::span<Neighbour> best(int q) { return std::span(best_).subspan(q * k_, k_); }
  std::span<double> highs(int q) { return std::span(highs_).subspan(q * k_, k_); }
  Waiting* waiting(int q) { return waiting_.data<Waiting>() + q * room(k_); }

  void reset_highs(int q) {
    std::ranges::transform(best(q), highs(q).begin(), &Neighbour::cost);
    states_[q].limit = best(q)[0];
  }

  void drop_overtaken(int q) {
    Waiting* const list = waiting(q);
    Size kept = 0;
    for (Size i = 0; i < states_[q].waiting; ++i) {
      list[kept] = list[i];
      kept += list[i].low <= limit(q);
    }
    states_[q].waiting = kept;
  }

  // The most promising go first, so that the exact k-th cost soon spares the rest.
  void measure_waiting(int q) {
    constexpr Size kAhead = 3;
    drop_overtaken(q);
    const std::span list(waiting(q), std::exchange(states_[q].waiting, 0));
    std::ranges::sort(list, {}, &Waiting::low);
    const std::span<Neighbour> heap = best(q);
    for (Size i = -kAhead; i < std::ssize(list); ++i) {
      if (i + kAhead < std::ssize(list)) {
        prefetch_row(list[i + kAhead].segment->rows, list[i + kAhead].row);
      }
      if (i < 0) continue;
      const auto [low, segment, row] = list[i];
      const Size id = segment->first_id + row;
      if (low > heap[0].cost) break;
      if (!(Neighbour{low, id} < heap[0])) continue;
      const Neighbour found{packet_.exact_cost(q, segment->rows, row), id};
      if (found < heap[0]) replace_top(heap, found);
    }
    reset_highs(q);
  }

  Packet& packet_;
  Context& context_;
  Size k_;
  const Segment* segment_ = nullptr;
  bool homes_done_ = false;
  std::vector<Neighbour> best_;  // max-heaps of the measured rows
  std::vector<double> highs_;    // max-heaps of upper bounds, on measured and waiting rows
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

Counts find_nearest_directly(const Space& space, const Matrix& rows, Size first_id,
                             const NearestRequest& request, Executor& executor) {
  const Size count = request.queries.rows, k = request.k;
  Results results(space, request);
  Points queries(space, count);
  for (Size q = 0; q < count; ++q) {
    space.read(request.queries, q, queries[q]);
    if (!request.resume) results.write(q, {});
  }

  std::vector<std::vector<Neighbour>> heaps(executor.threads());
  executor.run_ranges(rows.rows, ceil_div(1 << 16, space.padded()),
                      [&](Size begin, Size end, const Worker& worker) {
                        std::vector<Neighbour>& own = heaps[worker.slot()];
                        own.resize(count * k, kNobody);
                        Points points(space, 1);
                        for (Size row = begin; row < end; ++row) {
                          if (row + 4 < end) prefetch_row(rows, row + 4);
                          space.read(rows, row, points[0]);  // only to check its values
                          for (Size q = 0; q < count; ++q) {
                            const Neighbour found{space.cost(queries[q], rows, row, points.spare()),
                                                  first_id + row};
                            const bool self = request.first_query_id >= 0 &&
                                              found.id == request.first_query_id + q;
                            if (found < own[q * k] && !self)
                              replace_top(std::span(own).subspan(q * k, k), found);
                          }
                        }
                      });
  executor.run(count, [&](Size q, const Worker&) {
    for (std::vector<Neighbour>& own : heaps) {
      if (own.empty()) continue;
      const auto heap = std::span(own).subspan(q * k, k);
      std::sort(heap.begin(), heap.end());
      results.merge(q, heap);
    }
  });
  return {.pairs = 0, .hits = 0, .survivors = count * rows.rows};
}

}  // namespace halftile

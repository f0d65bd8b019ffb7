// The one loop behind every search. A packet of queries goes down a segment's tree together. At
// each node the queries that cannot reach its box drop out, and at a leaf the rest meet the filter.
//
// A reducer says what is wanted and takes the hits:
//
//   double limit(int q)                      the highest cost that query q still wants
//   bool wants(int q, int node)              false to skip a node, whatever its box
//   bool wants(int q, int node, double low)  the same, knowing that no cost in it is below `low`
//   void take(int q, const Candidate& hit)
#pragma once

#include <numeric>
#include <optional>
#include <span>

#include "search/segment.h"

namespace halftile {

// What a search did, for the profile and for choosing a filter.
struct Counts {
  Size pairs = 0;      // met the filter
  Size hits = 0;       // passed it, against the limit of the moment
  Size survivors = 0;  // were measured exactly

  Counts& operator+=(const Counts& other) {
    pairs += other.pairs;
    hits += other.hits;
    survivors += other.survivors;
    return *this;
  }
};

// A query, and the node of the first segment that it is nearest to.
struct Routed {
  Size row;
  int home;
};

// One thread's queries.
class Packet {
 public:
  Packet(const Space& space, Size capacity) : space(space), points(space, capacity) {}

  void load(const Matrix& matrix, std::span<const Routed> routed, const Worker& thread) {
    queries = routed;
    worker = &thread;
    for (int q = 0; q < size(); ++q) {
      if (q + 4 < size()) prefetch_row(matrix, queries[q + 4].row);
      space.read(matrix, queries[q].row, points[q]);
    }
  }

  int size() const { return queries.size(); }

  double exact_cost(int q, const Matrix& rows, Size row) {
    if (++counts.survivors % 4096 == 0) worker->checkpoint();
    return space.cost(points[q], rows, row, points.spare());
  }

  const Space space;
  Points points;
  std::span<const Routed> queries;
  const Worker* worker = nullptr;
  Counts counts;
};

// A hit. Its bounds cost two square roots, so they are worked out only when asked for.
struct Candidate {
  const Segment& segment;
  const Margins& margins;
  const QueryTerms& query;
  int position;
  float product;

  int row() const { return segment.tree.order[position]; }
  Size id() const { return segment.first_id + row(); }
  Bounds bounds() const {
    return margins.bounds(query, product, segment.errors[position], segment.squares[position]);
  }
};

template <class Reducer>
class Sweep {
 public:
  Sweep(Packet& packet, Size capacity, Reducer& reducer)
      : packet_(packet),
        reducer_(reducer),
        code_stride_(packet.space.padded() * sizeof(float) + kCacheLine),
        codes_(capacity * code_stride_),
        z_(packet.space.padded()),
        states_(capacity) {}

  // Call this after loading the packet, and before each other segment. `offsets` stands in for the
  // segment's own, to mask rows.
  void enter(const Segment& segment, const float* offsets = nullptr) {
    if (segment_ != &segment) margins_.emplace(packet_.space, segment.filter, segment.margin_width);
    segment_ = &segment;
    offsets_ = offsets ? offsets : segment.offsets.data();
    code_stride_ = packet_.space.padded() * size_of(segment.filter.a);
    if (code_stride_ % 512 == 0) code_stride_ += kCacheLine;  // or a tile's rows share cache sets
    for (State& state : states_) state.region = -1;
  }

  // Takes queries [first, last) through a node. The child nearer to their homes goes first, so that
  // limits are tight early.
  void run(int node, int first, int last) {
    active_.resize(last - first);
    std::iota(active_.begin(), active_.end(), first);
    visit(node, 0);
  }

  void run(int node = 0) { run(node, 0, packet_.size()); }

 private:
  // How much of the filter's copy stays in L2 while the packet's tiles pass over it.
  static constexpr Size kRunBytes = 96 << 10;

  struct State {
    int region;  // that the query is rounded for
    double limit;
    QueryTerms terms;
    Probe probe;
  };

  // The active queries are those from `first` on. Each level adds its own list behind its parent's.
  void visit(int index, Size first) {
    const Size last = std::ssize(active_);
    const bool boxed = box_may_prune(index, first, last);
    const double* box = segment_->box(index);
    active_.resize(2 * last - first);
    Size kept = last;
    for (Size i = first; i < last; ++i) {
      const int q = active_[i];
      active_[kept] = q;
      kept += reducer_.wants(q, index) &&
              (!boxed || reducer_.wants(q, index, packet_.space.box_cost(packet_.points[q], box)));
    }
    active_.resize(kept);

    const std::vector<Node>& nodes = segment_->tree.nodes;
    const Node& node = nodes[index];
    if (kept > last && node.is_leaf()) {
      scan(node, std::span(active_).subspan(last));
    } else if (kept > last) {
      const Size home = packet_.queries[active_[(last + kept) / 2]].home;
      const bool right_first =
          home < std::ssize(nodes) && nodes[home].begin >= nodes[node.left].end;
      visit(node.left + right_first, last);
      visit(node.left + !right_first, last);
    }
    active_.resize(last);
  }

  // With many columns a box seldom rules anything out, and testing it is not free. So a few queries
  // try it for the rest.
  bool box_may_prune(int node, Size first, Size last) {
    constexpr Size kTrials = 6;
    if (packet_.space.columns() <= 32 || last - first <= 2 * kTrials) return true;
    for (Size i = 0; i < kTrials; ++i) {
      const int q = active_[first + (last - first - 1) * i / (kTrials - 1)];
      const double low = packet_.space.box_cost(packet_.points[q], segment_->box(node));
      if (!reducer_.wants(q, node, low)) return true;
    }
    return false;
  }

  void scan(const Node& leaf, std::span<const int> queries) {
    const Filter& filter = segment_->filter;
    const Size count = std::ssize(queries), tiles = ceil_div(count, filter.mr);
    const Size panels = ceil_div(leaf.rows, filter.nr), stride = segment_->panel_stride();
    const Size per_run = ceil_div(panels, ceil_div(panels * stride, kRunBytes));
    for (Size done = 0; done < panels; done += per_run) {
      const Size position = leaf.begin + done * filter.nr, run = std::min(per_run, panels - done);
      if ((unchecked_ += count * run * stride) > 1 << 24) {
        unchecked_ = 0;
        packet_.worker->checkpoint();
      }
      const Entered entered(filter);
      // One tile streams the run. Several share the prefetching of the next.
      for (Size t = 0; t < tiles; ++t) {
        const Size from = count * t / tiles, to = count * (t + 1) / tiles;
        const Size lead = tiles == 1 ? 2048 : run * stride + run * stride * t / tiles;
        scan_tile(leaf.region, queries.subspan(from, to - from), position, run, lead,
                  ceil_div(kCacheLine, tiles));
      }
    }
    packet_.counts.pairs += count * leaf.rows;
  }

  void scan_tile(int region, std::span<const int> queries, Size position, Size panels, Size lead,
                 Size ahead_step) {
    const Segment& s = *segment_;
    Probe probes[kMaxFilterRows];
    std::uintptr_t ahead = reinterpret_cast<std::uintptr_t>(s.panel_at(position)) + lead;
    while (panels > 0) {
      for (std::size_t i = 0; i < queries.size(); ++i) probes[i] = probe_of(queries[i], region);
      const FilterResult result = s.filter.run({.probes = probes,
                                                .rows = static_cast<int>(queries.size()),
                                                .depth = s.depth(),
                                                .b = s.panel_at(position),
                                                .panel_stride = s.panel_stride(),
                                                .panels = static_cast<int>(panels),
                                                .scales = &s.scales[position],
                                                .errors = &s.errors[position],
                                                .offsets = offsets_ + position,
                                                .ahead = ahead,
                                                .ahead_step = ahead_step},
                                               hits_);
      for (const Hit& hit : std::span(hits_, result.hits)) {
        const int q = queries[hit.probe];
        reducer_.take(
            q, {s, *margins_, states_[q].terms, static_cast<int>(position + hit.row), hit.product});
      }
      packet_.counts.hits += result.hits;
      position += result.panels * s.filter.nr;
      panels -= result.panels;
      ahead += result.panels * s.panel_stride() / kCacheLine * ahead_step;
    }
  }

  const Probe& probe_of(int q, int region) {
    State& state = states_[q];
    const double limit = reducer_.limit(q);
    if (state.region == region && state.limit == limit) return state.probe;
    char* const codes = codes_.data() + q * code_stride_;
    if (state.region != region) {
      state.terms =
          margins_->round_query(packet_.points[q], segment_->frames[region], z_.data(), codes);
    }
    state.region = region;
    state.limit = limit;
    return state.probe = margins_->probe(state.terms, codes, limit);
  }

  Packet& packet_;
  Reducer& reducer_;
  const Segment* segment_ = nullptr;
  const float* offsets_ = nullptr;
  std::optional<Margins> margins_;
  Size code_stride_;
  Buffer codes_;
  std::vector<float> z_;
  std::vector<State> states_;
  std::vector<int> active_;
  Size unchecked_ = 0;
  Hit hits_[kMaxHits];
};

}  // namespace halftile

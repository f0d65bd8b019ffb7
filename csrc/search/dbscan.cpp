#include "search/dbscan.h"

#include "search/union_find.h"

namespace halftile {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;

// What one sweep may keep: either of these. Past them, core points get a sweep of their own.
constexpr Size kEdgeBudget = 8 << 20;
constexpr Size kEdgesPerRow = 10;

constexpr Size kMostMissing = std::numeric_limits<int>::max();

// Weights are summed in fixed point, which is exact and so gives the same sum in any order.
__extension__ using FixedPoint = __int128;

// Points are numbered by position here, so that neighbours' entries share cache lines. The queries
// are the segment's own rows, or else `others`, which are numbered after its positions.
struct Clustering {
  Clustering(const Segment& segment, double eps, const Matrix* others = nullptr)
      : segment(segment),
        others(others),
        radius(segment.metric, eps, true),
        position_of(segment.rows.rows + (others ? others->rows : 0)),
        missing(segment.positions() + (others ? others->rows : 0)),
        sets(missing.size()),
        settled(segment.tree.nodes.size()) {
    for (int at = 0; at < segment.positions(); ++at) {
      if (segment.tree.order[at] >= 0) position_of[segment.tree.order[at]] = at;
    }
    std::iota(position_of.begin() + segment.rows.rows, position_of.end(), segment.positions());
  }

  const Matrix& queries() const { return others ? *others : segment.rows; }
  int position_of_query(Size row) const {
    return position_of[row + (others ? segment.rows.rows : 0)];
  }

  bool is_core(int at) const { return missing[at].load(kRelaxed) <= 0; }

  // Whether all of a node's points are known to be core points of one cluster. Once true it stays
  // so, and it reaches a parent from its children over later visits.
  bool is_settled(int index) {
    if (settled[index].load(kRelaxed)) return true;
    const Node& node = segment.tree.nodes[index];
    if (node.is_leaf()) {
      for (int at = node.begin; at < node.end; ++at) {
        if (!is_core(at) || !sets.joined(at, node.begin)) return false;
      }
    } else if (!settled[node.left].load(kRelaxed) || !settled[node.left + 1].load(kRelaxed) ||
               !sets.joined(node.begin, segment.tree.nodes[node.left + 1].begin)) {
      return false;
    }
    settled[index].store(true, kRelaxed);
    return true;
  }

  const Segment& segment;
  const Matrix* const others;
  const Radius radius;
  std::vector<int> position_of;           // by row
  std::vector<std::atomic<int>> missing;  // neighbours that a point still needs, to be core
  UnionFind sets;
  std::vector<std::atomic<bool>> settled;
  bool counting = false;  // whether linking is to find the core points too
  std::int64_t* labels = nullptr;

  std::vector<FixedPoint> weights;  // by position; empty if all are 1
  FixedPoint enough = 0;
  bool only_grows = true;
};

// What the three reducers share.
class InsideEps {
 public:
  InsideEps(QueryBatch& batch, Clustering& clustering) : batch_(batch), c_(clustering) {}

  double limit(int) const { return c_.radius.limit; }
  bool within(double low) const { return low <= c_.radius.limit; }

 protected:
  int position(int q) const { return c_.position_of_query(batch_.queries[q].row); }

  bool is_inside(int q, const Candidate& hit) {
    const Bounds bounds = hit.bounds();
    return within(bounds.high) ||
           (within(bounds.low) && within(batch_.exact_cost(q, hit.segment.rows, hit.row())));
  }

  QueryBatch& batch_;
  Clustering& c_;
};

// Sums each point's neighbours' weights, its own included.
class Weigher : public InsideEps {
 public:
  using InsideEps::InsideEps;

  void start() {
    sums_.resize(batch_.size());
    for (int q = 0; q < batch_.size(); ++q) sums_[q] = weight(position(q));
  }

  void finish() {
    for (int q = 0; q < batch_.size(); ++q) {
      const FixedPoint lacking = std::max<FixedPoint>(c_.enough - sums_[q], 0);
      c_.missing[position(q)] = std::min<FixedPoint>(lacking, kMostMissing);
    }
  }

  bool wants(int q, int) const { return !c_.only_grows || sums_[q] < c_.enough; }
  bool wants(int, int, double low) const { return within(low); }

  void take(int q, const Candidate& hit) {
    if (wants(q, 0) && hit.position != position(q) && is_inside(q, hit)) {
      sums_[q] += weight(hit.position);
    }
  }

 private:
  FixedPoint weight(int at) const { return c_.weights.empty() ? 1 : c_.weights[at]; }

  std::vector<FixedPoint> sums_;
};

// Meets each pair once and joins core points. A pair already in one cluster needs no test, nor does
// a whole block of them.
class Linker : public InsideEps {
 public:
  using InsideEps::InsideEps;

  void start() {
    positions_.resize(batch_.size());
    for (int q = 0; q < batch_.size(); ++q) positions_[q] = position(q);
    node_ = -1;
  }

  void finish() {}

  bool wants(int q, int index) {
    const Node& node = c_.segment.tree.nodes[index];
    if (is_met_from_the_other_end(q, node.end - 1)) return false;
    if (index != node_) node_ = index, node_settled_ = c_.is_settled(index);
    return !node_settled_ || !c_.is_core(positions_[q]) ||
           !c_.sets.joined(positions_[q], node.begin);
  }

  bool wants(int, int, double low) const { return within(low); }

  std::optional<int> cluster_of_row(int at) const {
    return c_.is_core(at) ? std::optional(c_.sets.find(at)) : std::nullopt;
  }
  std::optional<int> cluster_of_query(int q) const { return cluster_of_row(positions_[q]); }

  void take(int q, const Candidate& hit) {
    const int a = positions_[q], b = hit.position;
    if (is_met_from_the_other_end(q, b)) return;
    if (c_.is_core(a) && c_.is_core(b)) {
      if (!c_.sets.joined(a, b) && is_inside(q, hit)) c_.sets.join(a, b);
    } else if (c_.counting && is_inside(q, hit)) {
      // An edge is kept only at an end that is still short, so each end keeps few.
      const bool a_is_core = count_neighbour(a), b_is_core = count_neighbour(b);
      if (a_is_core && b_is_core) {
        c_.sets.join(a, b);
      } else if (!c_.others) {
        *edges.extend(1) = {a, b};
      }
    }
  }

  struct Edge {
    int a, b;
  };
  Growing<Edge> edges;

 private:
  bool is_met_from_the_other_end(int q, int at) const { return !c_.others && at <= positions_[q]; }

  bool count_neighbour(int at) {
    return c_.is_core(at) || c_.missing[at].fetch_sub(1, kRelaxed) <= 1;
  }

  std::vector<int> positions_;
  int node_ = -1;
  bool node_settled_ = false;
};

static_assert(KnowsClusters<Linker>);

void adopt(std::int64_t& label, std::int64_t neighbour) {
  if (label < 0 || neighbour < label) label = neighbour;
}

// Labels points that are not core from their core neighbours.
class Borderer : public InsideEps {
 public:
  using InsideEps::InsideEps;

  void start() {}
  void finish() {}
  bool wants(int q, int) const { return label(q) != 0; }
  bool wants(int, int, double low) const { return within(low); }

  void take(int q, const Candidate& hit) {
    if (!c_.is_core(hit.position)) return;
    const std::int64_t theirs = c_.labels[hit.row()];
    if (theirs != label(q) && is_inside(q, hit)) adopt(label(q), theirs);
  }

 private:
  std::int64_t& label(int q) const { return c_.labels[batch_.queries[q].row]; }
};

template <Reducer R>
Sweepers<R, Clustering> sweep(Clustering& c, std::span<const Routed> points, Executor& executor) {
  const Size capacity = batch_size(c.radius.metric, points.size(), 0, executor.threads());
  Sweepers<R, Clustering> sweepers(c.radius.metric, capacity, c, executor);
  sweepers.for_batches(c.queries(), points, [&](Sweeper<R>& s) {
    s.sweep.enter(c.segment);
    s.reducer.start();
    s.sweep.run();
    s.reducer.finish();
  });
  return sweepers;
}

void fix_weights(Clustering& c, const DbscanRequest& request) {
  const std::span weights(request.weights, c.segment.rows.rows);
  const double wanted = request.min_samples;
  // A weight that outweighs all those of the other sign decides the matter, however large it is.
  // Capping it keeps the fixed point's resolution for the others.
  double positive = 0, negative = 0, largest = wanted;
  for (double w : weights) (w > 0 ? positive : negative) += std::abs(w);
  const auto capped = [&](double w) {
    return std::clamp(w, -2 * positive, 2 * (wanted + negative));
  };
  for (double w : weights) largest = std::max(largest, std::abs(capped(w)));

  const int shift = 94 - std::ilogb(largest);  // room for 2^31 of them
  const auto fixed = [&](double w) { return static_cast<FixedPoint>(std::ldexp(w, shift)); };
  c.weights.resize(c.segment.positions());
  for (Size i = 0; i < std::ssize(weights); ++i)
    c.weights[c.position_of[i]] = fixed(capped(weights[i]));
  // The sum is enough if it rounds to min_samples or more in float64.
  c.enough = fixed(wanted) - fixed((wanted - std::nextafter(wanted, 0.0)) / 2);
  c.only_grows = negative == 0;
}

void label_core_points(Clustering& c, const DbscanRequest& request) {
  std::vector<int> numbers(c.segment.positions(), -1);
  int clusters = 0;
  for (Size row = 0; row < c.segment.rows.rows; ++row) {
    const int at = c.position_of[row];
    int& number = numbers[c.sets.find(at)];
    request.core[row] = c.is_core(at);
    if (request.counts) request.counts[row] = request.min_samples - c.missing[at].load(kRelaxed);
    if (c.is_core(at) && number < 0) number = clusters++;
    c.labels[row] = number;
  }
}

Counts in_one_sweep(Clustering& c, const DbscanRequest& request, std::span<const Routed> points,
                    Executor& executor) {
  c.counting = true;
  for (std::atomic<int>& missing : c.missing) missing.store(request.min_samples - 1, kRelaxed);
  executor.stage(0, 1);
  auto sweepers = sweep<Linker>(c, points, executor);
  const auto for_edges = [&](const auto& body) {
    sweepers.for_members([&](Sweeper<Linker>& s) {
      for (const auto [a, b] : s.reducer.edges) body(a, b);
    });
  };
  for_edges([&](int a, int b) {
    if (c.is_core(a) && c.is_core(b)) c.sets.join(a, b);
  });
  label_core_points(c, request);
  const auto label = [&](int at) -> auto& { return c.labels[c.segment.tree.order[at]]; };
  for_edges([&](int a, int b) {
    if (c.is_core(a) != c.is_core(b))
      c.is_core(a) ? adopt(label(b), label(a)) : adopt(label(a), label(b));
  });
  return sweepers.counts();
}

Counts in_three_sweeps(Clustering& c, const DbscanRequest& request, std::vector<Routed>& points,
                       Executor& executor) {
  c.enough = request.min_samples;
  if (request.weights) fix_weights(c, request);
  executor.stage(0, 0.4);
  Counts counts = sweep<Weigher>(c, points, executor).counts();

  const auto is_core = [&](const Routed& point) { return c.is_core(c.position_of[point.row]); };
  const auto others = std::stable_partition(points.begin(), points.end(), is_core);
  executor.stage(0.4, 0.8);
  counts += sweep<Linker>(c, {points.begin(), others}, executor).counts();
  label_core_points(c, request);
  executor.stage(0.8, 1);
  if (others != points.begin())
    counts += sweep<Borderer>(c, {others, points.end()}, executor).counts();
  return counts;
}

Counts sweep_others(Clustering& c, Executor& executor) {
  const auto points = route(c.segment, *c.others, 0, c.others->rows, 1, executor);
  return sweep<Linker>(c, points, executor).counts();
}

}  // namespace

Counts dbscan(const Segment& segment, const DbscanRequest& request, Executor& executor) {
  Clustering clustering(segment, request.eps);
  clustering.labels = request.labels;
  std::vector<Routed> points = own_rows(segment);
  // Memory stays linear in the rows, since one sweep keeps fewer than min_samples edges for each.
  const bool few_edges =
      request.min_samples <= std::max(kEdgesPerRow, kEdgeBudget / segment.rows.rows);
  return !request.weights && few_edges ? in_one_sweep(clustering, request, points, executor)
                                       : in_three_sweeps(clustering, request, points, executor);
}

Counts count_across(const Segment& segment, const Matrix& others, double eps, Size min_samples,
                    std::span<std::int64_t> counts, Executor& executor) {
  Clustering c(segment, eps, &others);
  c.counting = true;
  const auto missing = [&](Size i) {
    return std::clamp<Size>(min_samples - counts[i], 0, kMostMissing);
  };
  for (Size i = 0; i < std::ssize(counts); ++i) {
    c.missing[c.position_of[i]].store(missing(i), kRelaxed);
    c.sets.join(c.position_of[i], 0);  // so that nothing more is wanted of two core points
  }
  const Counts work = sweep_others(c, executor);
  for (Size i = 0; i < std::ssize(counts); ++i)
    counts[i] += missing(i) - c.missing[c.position_of[i]].load(kRelaxed);
  return work;
}

Counts link_across(const Segment& segment, const Matrix& others, double eps,
                   std::span<const std::int64_t> groups, std::span<std::int64_t> lowest,
                   Executor& executor) {
  Clustering c(segment, eps, &others);
  std::vector<int> members(lowest.size(), -1);  // one of each group
  for (Size i = 0; i < std::ssize(groups); ++i) {
    int& member = members[groups[i]];
    if (member < 0) member = c.position_of[i];
    c.sets.join(member, c.position_of[i]);
  }
  const Counts work = sweep_others(c, executor);
  std::vector<int> firsts(c.missing.size(), -1);  // by set
  for (int group = 0; group < std::ssize(lowest); ++group) {
    lowest[group] = group;
    if (members[group] < 0) continue;
    int& first = firsts[c.sets.find(members[group])];
    if (first < 0) first = group;
    lowest[group] = first;
  }
  return work;
}

}  // namespace halftile

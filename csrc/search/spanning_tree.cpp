// Borůvka's algorithm: a component's cheapest outgoing edge is in the tree. Most such edges are in
// the rows' lists, and a row sweeps only if an edge that is not in its list could be cheaper.
#include "search/spanning_tree.h"

#include <mutex>
#include <ranges>

#include "search/separator.h"
#include "search/union_find.h"

namespace halftile {
namespace {

constexpr Edge kNoEdge{kInfinity, UINT64_MAX};
constexpr int kMixed = -1;

// A component with this many rows in doubt sweeps by itself, with its own rows masked. Its limit
// is often far beyond them, so they would all be hits.
constexpr int kFewestMasked = 128;
// And with this many, it repays the pass over the rows that a Separator takes.
constexpr int kFewestSeparated = 1024;

// The cheapest edge yet seen to leave a component. While it changes, a reader may get the old
// weight with the new ends, which is still no less than the cheapest.
class Cheapest {
 public:
  double weight() const { return weight_.load(std::memory_order_acquire); }
  Edge get() const { return {weight(), ends_.load(std::memory_order_relaxed)}; }

  void set(Edge edge) {
    ends_.store(edge.ends, std::memory_order_relaxed);
    weight_.store(edge.weight, std::memory_order_release);
  }

 private:
  std::atomic<double> weight_;
  std::atomic<std::uint64_t> ends_;
};

// Points and components go by position here, so that neighbours' entries share cache lines.
struct Forest {
  struct Vertex {
    double core = 0;
    double floor = 0;  // no outgoing edge weighs less, unless it is in the list
    int component = 0;
    int next = 0;   // the first edge in the list that may still be outgoing
    int twin = -1;  // a lower row with the same values, whose edges therefore come first
  };

  struct NodeSummary {
    double least_core;
    int component;  // or kMixed
  };

  Forest(const Segment& segment, double alpha)
      : segment(segment),
        alpha(alpha),
        position_of(segment.rows.rows),
        vertices(segment.positions()),
        cheapest(segment.positions()),
        doubts(segment.positions()),
        nodes(segment.tree.nodes.size()) {
    for (int at = 0; at < segment.positions(); ++at) {
      if (segment.tree.order[at] >= 0) position_of[segment.tree.order[at]] = at;
      vertices[at].component = at;
    }
  }

  Vertex& vertex(Size row) { return vertices[position_of[row]]; }

  // The doubters that sweep together: those of one large component, or else all the others.
  int group_of(const Routed& point) {
    const int component = vertex(point.row).component;
    return doubts[component] >= kFewestMasked ? component : kMixed;
  }

  void summarise_nodes() {
    for (Size i = std::ssize(nodes) - 1; i >= 0; --i) {
      const Node& node = segment.tree.nodes[i];
      NodeSummary& all = nodes[i];
      const auto include = [&](const NodeSummary& part) {
        all.least_core = std::min(all.least_core, part.least_core);
        if (all.component != part.component) all.component = kMixed;
      };
      if (node.is_leaf()) {
        all = {kInfinity, vertices[node.begin].component};
        for (int at = node.begin; at < node.end; ++at)
          include({vertices[at].core, vertices[at].component});
      } else {
        all = nodes[node.left];
        include(nodes[node.left + 1]);
      }
    }
  }

  const Segment& segment;
  const double alpha;
  std::vector<int> position_of;  // by row
  std::vector<Vertex> vertices;
  std::vector<Cheapest> cheapest;  // by component
  std::vector<int> doubts;         // by component: how many of its rows are doubters
  std::vector<Routed> doubters;    // the rows that could have an edge below the cheapest
  std::vector<NodeSummary> nodes;
  std::mutex improving;
};

// Looks for edges that are cheaper than the cheapest of each query's component.
class Bridger {
 public:
  Bridger(QueryBatch& batch, Forest& forest)
      : batch_(batch),
        forest_(forest),
        separator_(forest.segment, batch),
        stretch_(forest.alpha * (1 + 0x1p-50)) {}

  template <class Sweep>
  void run(Sweep& sweep) {
    own_.resize(batch_.size());
    for (int q = 0; q < batch_.size(); ++q) own_[q] = forest_.vertex(batch_.queries[q].row);
    for (int first = 0, last = 0; first < batch_.size(); first = last) {
      const int group = forest_.group_of(batch_.queries[first]);
      while (last < batch_.size() && forest_.group_of(batch_.queries[last]) == group) ++last;
      if (group != group_) turn_to(group, first, last);
      sweep.enter(forest_.segment, group == kMixed ? nullptr : offsets_.data());
      sweep.run(0, first, last);
    }
  }

  double limit(int q) const { return (cheapest(q).weight() + DBL_MIN) * stretch_; }

  bool wants(int q, int node) {
    return forest_.nodes[node].component != own_[q].component && wants(q, node, 0) &&
           !(separating_ && separator_.separates(q, node, limit(q)));
  }

  bool wants(int q, int node, double low) const {
    const int first_row = forest_.segment.tree.nodes[node].first_row;
    return edge(q, first_row, forest_.nodes[node].least_core, low) < cheapest(q).get();
  }

  std::optional<int> cluster_of_query(int q) const { return own_[q].component; }
  std::optional<int> cluster_of_row(int at) const { return forest_.vertices[at].component; }

  void take(int q, const Candidate& hit) {
    const Forest::Vertex& other = forest_.vertices[hit.position];
    if (other.component == own_[q].component || other.core > cheapest(q).weight()) return;
    const auto edge_at = [&](double cost) { return edge(q, hit.row(), other.core, cost); };
    const Bounds bounds = hit.bounds();
    Edge found = edge_at(bounds.low);
    if (found >= cheapest(q).get()) return;
    if (found != edge_at(bounds.high))
      found = edge_at(batch_.exact_cost(q, hit.segment.rows, hit.row()));
    if (found >= cheapest(q).get()) return;
    const std::lock_guard lock(forest_.improving);
    cheapest(q).set(std::min(found, cheapest(q).get()));
  }

 private:
  Cheapest& cheapest(int q) const { return forest_.cheapest[own_[q].component]; }

  void turn_to(int group, int first, int last) {
    const auto& unmasked = forest_.segment.quantized.offsets;
    if (offsets_.empty()) offsets_ = unmasked;
    const auto positions_in = [&](int chosen) {
      const auto group_of = [&](const Routed& point) { return forest_.group_of(point); };
      return std::ranges::equal_range(forest_.doubters, chosen, {}, group_of) |
             std::views::transform([&](const Routed& p) { return forest_.position_of[p.row]; });
    };
    if (group_ != kMixed) {
      for (const int at : positions_in(group_)) offsets_[at] = unmasked[at];
    }
    group_ = group;
    if (group != kMixed) {
      for (const int at : positions_in(group)) offsets_[at] = HUGE_VALF;
    }
    separating_ =
        group != kMixed && forest_.doubts[group] >= kFewestSeparated && batch_.metric.columns() > 8;
    if (separating_) separator_.aim(first, last, offsets_.data());
  }

  Edge edge(int q, int row, double core, double cost) const {
    const double weight = std::max(std::max(own_[q].core, core), cost / forest_.alpha);
    return Edge::between(batch_.queries[q].row, row, weight);
  }

  QueryBatch& batch_;
  Forest& forest_;
  Separator separator_;
  double stretch_;  // from a weight to the highest cost that can round to it
  std::vector<Forest::Vertex> own_;
  int group_ = kMixed;
  bool separating_ = false;
  AlignedVector<float> offsets_;  // the segment's, with the group masked
};

static_assert(KnowsClusters<Bridger>);

class Boruvka {
 public:
  Boruvka(const Segment& segment, const SpanningTreeRequest& request, Executor& executor)
      : segment_(segment),
        request_(request),
        executor_(executor),
        forest_(segment, request.alpha),
        points_(own_rows(segment)),
        listing_(points_),
        sets_(segment.positions()) {
    for (const Routed& point : points_) components_.push_back(forest_.position_of[point.row]);
  }

  SpanningTree run() && {
    weigh_lists();
    const double rounds = std::log2(points_.size());
    while (components_.size() > 1) {
      const double done = 1 - std::log2(components_.size()) / rounds;
      executor_.stage(done, done);
      offer_listed_edges();
      find_doubters();
      // Merging what the lists prove is nearly free, and may spare some sweeps.
      const Size proved =
          std::ranges::count(components_, 0, [&](int c) { return forest_.doubts[c]; });
      if (8 * proved < std::ssize(components_)) {
        executor_.stage(done, done + 1 / rounds);
        sweep_doubters();
      }
      merge();
    }
    std::ranges::sort(tree_.edges);
    return std::move(tree_);
  }

 private:
  bool have_same_values(Size a, Size b) const {
    const Matrix& rows = segment_.rows;
    return std::equal(rows.row(a), rows.row(a) + rows.cols * size_of(rows.dtype), rows.row(b));
  }

  // Turns each row's neighbours into edges, cheapest first, with positions for their far ends.
  void weigh_lists() {
    const auto [k, costs, neighbours, min_samples, alpha] = request_;
    executor_.stage(0, 0);
    for (Size row = 0; row < std::ssize(points_); ++row) {
      Forest::Vertex& vertex = forest_.vertex(row);
      vertex.core = min_samples > 1 ? costs[row * k + min_samples - 2] : 0;
      vertex.floor = std::max(vertex.core, costs[row * k + k - 1] / alpha);
      const Size nearest = neighbours[row * k];
      if (nearest < row && costs[row * k] == 0 && have_same_values(row, nearest))
        vertex.twin = forest_.position_of[nearest];
    }
    executor_.run_ranges(points_.size(), 32768 / k, [this](Size begin, Size end, const Worker&) {
      std::vector<std::pair<double, int>> edges(request_.k);
      for (Size row = begin; row < end; ++row) {
        double* const weights = request_.costs + row * request_.k;
        std::int64_t* const ends = request_.neighbours + row * request_.k;
        const double core = forest_.vertex(row).core;
        for (Size i = 0; i < request_.k; ++i) {
          edges[i] = {std::max({core, forest_.vertex(ends[i]).core, weights[i] / request_.alpha}),
                      ends[i]};
        }
        std::ranges::sort(edges);
        for (Size i = 0; i < request_.k; ++i) {
          weights[i] = edges[i].first;
          ends[i] = forest_.position_of[edges[i].second];
        }
      }
    });
  }

  void offer_listed_edges() {
    for (const int component : components_) forest_.cheapest[component].set(kNoEdge);
    // Rows whose lists have no outgoing edge left are dropped.
    std::erase_if(listing_, [&](const Routed& point) {
      Forest::Vertex& vertex = forest_.vertex(point.row);
      for (; vertex.next < request_.k; ++vertex.next) {
        const Size entry = point.row * request_.k + vertex.next, at = request_.neighbours[entry];
        if (forest_.vertices[at].component == vertex.component) continue;
        const Edge edge = Edge::between(point.row, segment_.tree.order[at], request_.costs[entry]);
        Cheapest& cheapest = forest_.cheapest[vertex.component];
        if (edge < cheapest.get()) cheapest.set(edge);
        return false;
      }
      return true;
    });
  }

  void find_doubters() {
    for (const int component : components_) forest_.doubts[component] = 0;
    forest_.doubters.clear();
    for (const Routed& point : points_) {
      const Forest::Vertex& vertex = forest_.vertex(point.row);
      if (vertex.twin >= 0 && forest_.vertices[vertex.twin].component == vertex.component) continue;
      if (Edge::between(point.row, 0, vertex.floor) < forest_.cheapest[vertex.component].get()) {
        forest_.doubters.push_back(point);
        ++forest_.doubts[vertex.component];
      }
    }
  }

  // The dearest component is left in doubt. The others will come to it, and it often holds most of
  // the rows.
  void sweep_doubters() {
    const int dearest = std::ranges::max(components_, {}, [&](int c) { return forest_.doubts[c]; });
    std::erase_if(forest_.doubters, [&](const Routed& point) {
      return forest_.vertex(point.row).component == dearest;
    });
    std::ranges::stable_sort(forest_.doubters, {},
                             [&](const Routed& p) { return forest_.group_of(p); });
    forest_.summarise_nodes();
    const Size capacity =
        batch_size(segment_.metric, forest_.doubters.size(), 0, executor_.threads());
    Sweepers<Bridger, Forest> sweepers(segment_.metric, capacity, forest_, executor_);
    sweepers.for_batches(segment_.rows, forest_.doubters,
                         [](Sweeper<Bridger>& s) { s.reducer.run(s.sweep); });
    tree_.counts += sweepers.counts();
    for (const Routed& point : forest_.doubters) {
      Forest::Vertex& vertex = forest_.vertex(point.row);
      vertex.floor = forest_.cheapest[vertex.component].weight();
      forest_.doubts[vertex.component] = 0;
    }
  }

  // Adds the cheapest edge of each component that is not in doubt.
  void merge() {
    const Size before = std::ssize(tree_.edges);
    for (const int component : components_) {
      const Edge edge = forest_.cheapest[component].get();
      if (forest_.doubts[component] > 0 || edge == kNoEdge) continue;
      const int a = forest_.position_of[edge.lower()], b = forest_.position_of[edge.higher()];
      if (sets_.joined(a, b)) continue;
      sets_.join(a, b);
      tree_.edges.push_back(edge);
    }
    if (std::ssize(tree_.edges) == before)
      throw std::runtime_error("the rows were changed while they were being clustered");
    std::erase_if(components_, [&](int component) { return sets_.find(component) != component; });
    for (Forest::Vertex& vertex : forest_.vertices) vertex.component = sets_.find(vertex.component);
  }

  const Segment& segment_;
  const SpanningTreeRequest& request_;
  Executor& executor_;
  Forest forest_;
  const std::vector<Routed> points_;
  std::vector<Routed> listing_;
  UnionFind sets_;
  std::vector<int> components_;
  SpanningTree tree_;
};

}  // namespace

SpanningTree spanning_tree(const Segment& segment, const SpanningTreeRequest& request,
                           Executor& executor) {
  return Boruvka(segment, request, executor).run();
}

}  // namespace halftile

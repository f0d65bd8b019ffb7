// HDBSCAN's and k-means' steps against brute force. They are small, so that sanitizers can run
// them, and have enough rows for threads to share.
#include <map>
#include <numeric>

#include "search/hierarchy.h"
#include "search/kmeans.h"
#include "search/means.h"
#include "support/coverage.h"
#include "support/search_rows.h"

namespace halftile::test {
namespace {

// Four tight clumps far apart. Every seventh row repeats an earlier one.
SearchRows clumps(Size rows, Size cols, Dtype dtype) {
  Random random;
  std::vector<double> values(rows * cols);
  return SearchRows(rows, cols, dtype, kEdges[cols % 2], [&](Size i, Size j) {
    const double centre = (i % 4 >> j % 2 & 1) - 0.5;
    return values[i * cols + j] =
               i % 7 == 6 ? values[(i - 4) * cols + j] : centre + 0.05 * random.signed_unit();
  });
}

// A hierarchy of the rows, and the graph that it must be a minimum spanning tree of.
class Linkage {
 public:
  Linkage(const Filter& filter, MetricType metric, const SearchRows& rows, Size min_samples,
          int threads)
      : merges(rows.size() - 1), rows_(rows), metric_(metric) {
    const Size n = rows.size(), k = min_samples + 1;
    std::vector<double> costs;
    std::vector<std::int64_t> neighbours;
    for (Size i = 0; i < n; ++i) {
      std::vector<std::pair<double, Size>> others;
      for (Size j = 0; j < n; ++j) {
        if (j != i) others.emplace_back(cost(i, j), j);
      }
      std::partial_sort(others.begin(), others.begin() + k, others.end());
      for (const auto& [value, row] : std::span(others).first(k)) {
        costs.push_back(value), neighbours.push_back(row);
      }
      cores_.push_back(min_samples > 1 ? others[min_samples - 2].first : 0);
    }
    Executor executor(threads, true);
    const Segment segment(rows.view(), metric, filter, executor);
    single_linkage(segment, {k, costs.data(), neighbours.data(), min_samples, 1}, merges.data(),
                   executor);
  }

  // Every minimum spanning tree has the same weights, so Prim's algorithm gives them.
  void require_minimal() const {
    std::map<Size, double> outside;  // each row's lightest edge into the tree
    for (Size i = 1; i < rows_.size(); ++i) outside[i] = kInfinity;
    std::vector<double> expected, found;
    for (Size latest = 0; !outside.empty(); outside.erase(latest)) {
      for (auto& [row, weight] : outside) {
        weight = std::min(weight, std::max({cost(latest, row), cores_[latest], cores_[row]}));
      }
      const auto next = std::ranges::min_element(outside, {}, [](auto& e) { return e.second; });
      latest = next->first;
      expected.push_back(next->second);
    }
    std::ranges::sort(expected);
    for (const ClusterMerge& merge : merges) found.push_back(merge.distance);
    REQUIRE(found == expected);
    REQUIRE(merges.back().size == rows_.size());
  }

  std::vector<ClusterMerge> merges;

 private:
  double cost(Size i, Size j) const {
    return plain_cost(metric_, rows_[i], rows_[j], rows_.view().cols);
  }

  const SearchRows& rows_;
  MetricType metric_;
  std::vector<double> cores_;
};

// Seeds the centres, and checks each step of some of Lloyd's iterations.
void require_kmeans(const Filter& filter, bool split, const SearchRows& rows, Size k, int threads) {
  const Size n = rows.size(), cols = rows.view().cols, trials = 3;
  Executor executor(threads, true);
  const CodedRows coded(rows.view(), filter, split, executor);
  Random random;
  std::vector<double> weights(n), draws((k - 1) * trials);
  for (double& weight : weights) weight = random.between(1, 3);
  for (double& draw : draws) draw = random.bits() * 0x1p-32;
  std::vector<std::int64_t> seeds(k);
  choose_seeds(coded, weights.data(), draws.data(), trials, seeds, executor);

  std::vector<double> centres, shifts(k), masses(k), bounds(n, kInfinity), costs(n);
  for (Size c = 0; c < k; ++c) {
    centres.insert(centres.end(), rows[seeds[c]], rows[seeds[c]] + cols);
    // A row at no cost from a seed is never drawn.
    for (Size earlier = 0; earlier < c; ++earlier) {
      REQUIRE(plain_squared_distance(rows[seeds[c]], rows[seeds[earlier]], cols) > 0);
    }
  }
  const Matrix view{reinterpret_cast<char*>(centres.data()), Dtype::float64, k, cols, 8 * cols, 8};
  std::vector<std::int32_t> labels(n);
  Means means(rows.view(), weights.data(), k, *filter.routines);
  for (int iteration = 0; iteration < 3; ++iteration) {
    assign(coded, view, shifts.data(), labels.data(), bounds.data(), executor);
    measure_costs(rows.view(), view, labels.data(), *filter.routines, costs.data(), executor);
    std::vector<double> sums(k * cols), totals(k);
    for (Size i = 0; i < n; ++i) {
      std::pair<double, Size> best(kInfinity, 0);
      for (Size c = 0; c < k; ++c) {
        best = std::min(best, {plain_squared_distance(rows[i], &centres[c * cols], cols), c});
      }
      REQUIRE(best == std::pair<double, Size>(costs[i], labels[i]));
      totals[labels[i]] += weights[i];
      for (Size j = 0; j < cols; ++j) sums[labels[i] * cols + j] += weights[i] * rows[i][j];
    }

    const std::vector<double> before = centres;
    means.update(labels.data(), centres.data(), masses.data(), executor);
    REQUIRE(masses == totals);
    for (Size c = 0; c < k; ++c) {
      shifts[c] = plain_squared_distance(&centres[c * cols], &before[c * cols], cols);
      // Either sum has at most n roundings, of values below 256.
      for (Size at = c * cols; totals[c] > 0 && at < (c + 1) * cols; ++at) {
        REQUIRE(std::abs(centres[at] - sums[at] / totals[c]) <= 2 * n * 256 * 0x1p-53);
      }
    }
  }
}

template <class Body>
void for_each_fine_filter(const Body& body) {
  for_each_kernel(filters(), [&](const Filter& filter) {
    if (filter.b_bits > 4) body(filter);
  });
}

TEST_SUITE_BEGIN("cluster");

TEST_CASE("single linkage follows a minimum spanning tree") {
  Random random;
  for_each_fine_filter([&](const Filter& filter) {
    for (const MetricType metric : {MetricType::euclidean, MetricType::cosine}) {
      const SearchRows rows =
          clumps(random.between(20, 90), random.between(2, 35), random.pick(kStoredTypes));
      Linkage(filter, metric, rows, random.between(1, 6), 2).require_minimal();
    }
  });
}

TEST_CASE("threads share HDBSCAN's sweeps, and its clusters are the clumps") {
  const SearchRows rows = clumps(700, 3, Dtype::float32);
  const Linkage linkage(filters().front(), MetricType::euclidean, rows, 4, 4);
  linkage.require_minimal();
  for (const auto method : {SelectionMethod::excess_of_mass, SelectionMethod::leaves}) {
    const CondensedTree tree(linkage.merges, {100, rows.size(), method, false, 0});
    std::vector<int> labels;
    for (Size i = 0; i < rows.size(); ++i) {
      const auto [label, probability] = tree.membership(i, 0);
      labels.push_back(label);
      REQUIRE(label == labels[i % 4]);
      REQUIRE((probability > 0 && probability <= 1));
      REQUIRE(tree.membership(i, 2).label == -1);  // farther than the clumps are from each other
    }
    CHECK(std::ranges::is_permutation(std::span(labels).first(4), std::vector{0, 1, 2, 3}));
  }
}

TEST_CASE("no selection parts a row from its copy") {
  const SearchRows rows = clumps(120, 2, Dtype::int8);  // on a coarse grid, so weights are tied
  const Linkage linkage(filters().front(), MetricType::euclidean, rows, 5, 1);
  Random random;
  for (int round = 0; round < 60; ++round) {
    const CondensedTree tree(
        linkage.merges,
        {random.between(2, 9), random.between(5, 120), static_cast<SelectionMethod>(random.coin()),
         random.coin(), random.pick(std::vector{0.0, 3.0, 1e9})});
    for (Size i = 6; i < rows.size(); i += 7) {
      REQUIRE(tree.membership(i, 0).label == tree.membership(i - 4, 0).label);
    }
  }
}

TEST_CASE("k-means gives each row its nearest centre, and each centre its rows' mean") {
  Random random;
  for_each_fine_filter([&](const Filter& filter) {
    const SearchRows rows =
        clumps(random.between(60, 120), random.between(2, 35), random.pick(kStoredTypes));
    require_kmeans(filter, false, rows, random.between(1, 20), 2);
    if (filter.a == Dtype::bfloat16) require_kmeans(filter, true, rows, 5, 1);
  });
}

TEST_CASE("threads share k-means' blocks of rows") {
  require_kmeans(filters().front(), false, clumps(9000, 3, Dtype::float32), 6, 4);
}

TEST_SUITE_END();

}  // namespace
}  // namespace halftile::test

// Whole searches against brute force. They are small, so that sanitizers and emulators can run
// them.
#include <tuple>

#include "search/dbscan.h"
#include "search/nearest.h"
#include "search/screen.h"
#include "search/within.h"
#include "support/coverage.h"
#include "support/search_rows.h"

namespace halftile::test {
namespace {

constexpr MetricType kMetrics[] = {MetricType::euclidean, MetricType::sqeuclidean,
                                   MetricType::cosine, MetricType::dot};

using Ranking = std::vector<std::pair<double, std::int64_t>>;  // costs and rows, the best first

// Five clusters, with some duplicates and zero rows.
double clustered(Size i, Size j) {
  const auto hash = [](std::uint32_t x) {
    for (int round = 0; round < 2; ++round) x = (x ^ x >> 15) * 2654435761u;
    return x * 0x1p-31 - 1;
  };
  const Size source = i % 11 == 10 ? i - 7 : i;
  return i % 53 == 52 ? 0 : 0.7 * hash(source % 5 * 100 + j) + 0.3 * hash((source + 9) * 100 + j);
}

// The rows, whole and in two segments, with the answers that searches of them must give.
class Scene {
 public:
  Scene(const Filter& filter, MetricType metric, Dtype dtype, Size rows, Size cols, int threads,
        SegmentLayout layout = SegmentLayout::tree, double caution = 3)
      : metric_(metric),
        caution_(caution),
        executor_(threads, true),
        rows_(rows, cols, dtype, kEdges[cols % 2], clustered),
        whole_(data(), metric, filter, executor_, {.layout = layout}),
        head_(data().block(0, 0, rows - rows / 4, cols), metric, filter, executor_,
              {.layout = layout}),
        tail_(data().block(head_.rows.rows, 0, rows / 4, cols), metric, filter, executor_,
              {.first_id = head_.rows.rows, .layout = layout}) {}

  // Later searches use their screens in every leaf.
  void add_screens(Size columns) {
    const Multiplier& float32 = multipliers().front();
    for (Segment* segment : {&whole_, &head_, &tail_}) {
      segment->add_screen(Projection(*segment, columns, float32, executor_), 1, executor_);
    }
  }

  // The queries are the first `count` rows. With `own`, each leaves itself out.
  void require_nearest(Size count, Size k, bool own, bool masked) {
    const Guarded mask(rows_.size());
    for (Size i = 0; i < rows_.size(); ++i) mask.data()[i] = !masked || i % 3 != 1;
    std::vector<double> values(count * k);
    std::vector<std::int64_t> ids(count * k);
    NearestRequest request{first_rows(count),
                           k,
                           values.data(),
                           ids.data(),
                           false,
                           own ? 0 : -1,
                           masked ? reinterpret_cast<const bool*>(mask.data()) : nullptr};
    request.caution = caution_;
    const auto require_best = [&] {
      for (Size q = 0; q < count; ++q) {
        Ranking expected = ranking(q, own);
        std::erase_if(expected, [&](const auto& entry) { return !mask.data()[entry.second]; });
        expected.resize(k);
        REQUIRE(entries(&values[q * k], &ids[q * k], k) == expected);
      }
    };
    find_nearest(both_, request, executor_);
    require_best();

    const auto resume_with = [&](const auto& search_head) {
      request.resume = false;
      find_nearest(Segments(both_).last(1), request, executor_);
      request.resume = true;
      search_head();
      require_best();
    };
    resume_with([&] {
      if (masked) {
        find_nearest(Segments(both_).first(1), request, executor_);
      } else {
        find_nearest_directly(head_.metric, head_.rows, 0, request, executor_);
      }
    });
    resume_with([&] {
      find_nearest_directly(head_.metric, head_.rows, 0, request, executor_, nullptr,
                            &head_.filter);
    });
  }

  void require_self_join(Size k) {
    std::vector<double> values(rows_.size() * k);
    std::vector<std::int64_t> ids(rows_.size() * k);
    const JoinRequest request{
        {data(), k, values.data(), ids.data(), false, 0, nullptr, false, caution_},
        head_.rows.rows};
    self_join(whole_.metric, whole_.filter, request, executor_);
    for (Size q = 0; q < rows_.size(); q += 1 + rows_.size() / 100) {
      Ranking expected = ranking(q, true);
      expected.resize(k);
      REQUIRE(entries(&values[q * k], &ids[q * k], k) == expected);
    }
  }

  void require_within(Size count, bool own) {
    const Radius radius = some_radius();
    const Matches found = find_within(both_, first_rows(count), own ? 0 : -1, radius, executor_);
    REQUIRE(found.firsts.size() == count + 1);
    for (Size q = 0; q < count; ++q) {
      Ranking expected = ranking(q, own);
      std::erase_if(expected, [&](const auto& entry) { return entry.first > radius.limit; });
      const Size at = found.firsts[q], size = found.firsts[q + 1] - at;
      REQUIRE(entries(found.values.begin() + at, found.ids.begin() + at, size) == expected);
    }
  }

  void require_pairs() {
    const Radius radius = some_radius();
    const Matches matches = find_pairs(both_, radius, executor_);
    std::vector<std::tuple<Size, Size, double>> found, expected;
    for (Size at = 0; at < matches.ids.size(); ++at) {
      found.emplace_back(matches.firsts[at], matches.ids[at], cost_of(matches.values[at]));
    }
    for (Size i = 0; i < rows_.size(); ++i) {
      for (Size j = i + 1; j < rows_.size(); ++j) {
        if (const double c = cost(metric_, i, j); c <= radius.limit) expected.emplace_back(i, j, c);
      }
    }
    REQUIRE(found == expected);
  }

  void require_clusters(Size min_samples, bool weighted) {
    const Size n = rows_.size();
    const double eps = some_radius().limit;
    const bool squared = metric_ == MetricType::euclidean;
    std::vector<double> weights(n);
    for (Size i = 0; i < n; ++i) weights[i] = weighted ? i % 4 * 0.75 : 1;
    std::vector<std::vector<Size>> neighbours(n);
    std::vector<double> sums = weights;
    for (Size i = 0; i < n; ++i) {
      for (Size j = 0; j < i; ++j) {
        if (squared ? cost(MetricType::sqeuclidean, i, j) > eps * eps : cost(metric_, i, j) > eps)
          continue;
        neighbours[i].push_back(j), sums[i] += weights[j];
        neighbours[j].push_back(i), sums[j] += weights[i];
      }
    }

    // The textbook's way: flood from each core point that has no cluster yet.
    std::vector<std::int64_t> expected(n, -1), labels(n);
    for (Size seed = 0, clusters = 0; seed < n; ++seed) {
      if (sums[seed] < min_samples || expected[seed] >= 0) continue;
      for (std::vector<Size> stack{seed}; !stack.empty();) {
        const Size i = stack.back();
        stack.pop_back();
        if (expected[i] >= 0) continue;
        expected[i] = clusters;
        if (sums[i] >= min_samples) std::ranges::copy(neighbours[i], back_inserter(stack));
      }
      ++clusters;
    }

    const Guarded core(n);
    dbscan(whole_,
           {eps, min_samples, weighted ? weights.data() : nullptr, labels.data(),
            reinterpret_cast<bool*>(core.data())},
           executor_);
    REQUIRE(labels == expected);
    REQUIRE(std::equal(sums.begin(), sums.end(), core.data(),
                       [&](double sum, char is_core) { return (sum >= min_samples) == is_core; }));
  }

 private:
  const Matrix& data() const { return rows_.view(); }
  Matrix first_rows(Size count) const { return data().block(0, 0, count, data().cols); }
  double cost_of(double value) const { return metric_ == MetricType::dot ? -value : value; }

  double cost(MetricType metric, Size i, Size j) const {
    return plain_cost(metric, rows_[i], rows_[j], data().cols);
  }

  Ranking ranking(Size query, bool own) const {
    Ranking all;
    for (Size i = 0; i < rows_.size(); ++i) {
      if (!own || i != query) all.emplace_back(cost(metric_, query, i), i);
    }
    std::ranges::sort(all);
    return all;
  }

  Ranking entries(const double* values, const std::int64_t* ids, Size count) const {
    Ranking found;
    for (Size i = 0; i < count; ++i) found.emplace_back(cost_of(values[i]), ids[i]);
    return found;
  }

  // One pair lies exactly on it.
  Radius some_radius() const { return {whole_.metric, cost_of(ranking(0, true)[5].first), false}; }

  MetricType metric_;
  double caution_;
  Executor executor_;
  SearchRows rows_;
  Segment whole_, head_, tail_;
  const Segment* const both_[2] = {&head_, &tail_};
};

// For tests of the code around the kernels.
const Filter& some_filter() { return filters().front(); }

TEST_SUITE_BEGIN("search");

TEST_CASE("every kernel finds what brute force does, for each metric and stored type") {
  Random random;
  for_each_kernel(filters(), [&](const Filter& filter) {
    for (int round = 0; round < 6; ++round) {
      constexpr Size kWidths[] = {1, 3, 16, 17, 35};
      const MetricType metric = kMetrics[round % 4];
      const Size rows = random.between(50, 110), cols = random.pick(kWidths);
      INFO("round ", round, ", ", rows, " rows of ", cols);
      Scene scene(filter, metric, kStoredTypes[round], rows, cols, 1 + round % 3);
      if (metric != MetricType::dot && random.coin()) scene.add_screens(random.between(1, 20));
      scene.require_nearest(13, random.between(1, 30), random.coin(), random.coin());
      scene.require_within(9, random.coin());
      scene.require_pairs();
      if (metric == MetricType::dot) continue;
      scene.require_clusters(5, random.coin());
      scene.require_self_join(random.between(1, 30));
    }
  });
}

TEST_CASE("every kernel finds it in a flat segment too, whether the guesses hold or fail") {
  Random random;
  for_each_kernel(filters(), [&](const Filter& filter) {
    for (const double caution : {3.0, -3.0}) {
      const MetricType metric = random.pick(kMetrics);
      const Size rows = random.between(140, 200), cols = random.coin() ? 17 : 70;
      INFO("caution ", caution, ", ", rows, " rows of ", cols);
      Scene scene(filter, metric, Dtype::float32, rows, cols, 1, SegmentLayout::flat, caution);
      scene.require_nearest(random.between(130, 140), 12, random.coin(), random.coin());
    }
  });
}

TEST_CASE("threads share the queries whose guesses fail") {
  Scene scene(some_filter(), MetricType::euclidean, Dtype::float32, 1500, 3, 4, SegmentLayout::flat,
              0);
  scene.require_nearest(250, 20, true, false);
  scene.require_self_join(20);
}

TEST_CASE("threads share batches of queries, the rows' results, and DBSCAN's counts and sets") {
  for (const MetricType metric : {MetricType::euclidean, MetricType::cosine}) {
    Scene scene(some_filter(), metric, Dtype::float32, 700, 3, 4);
    if (metric == MetricType::euclidean) scene.add_screens(2);
    scene.require_self_join(5);
    scene.require_nearest(250, 5, true, metric == MetricType::cosine);
    scene.require_within(250, true);
    scene.require_pairs();
    for (const Size min_samples : {1, 7}) scene.require_clusters(min_samples, false);
    scene.require_clusters(7, true);
  }
}

TEST_CASE("threads share the rows of several regions, for a few queries") {
  for (const auto& [metric, cols] : {std::pair{MetricType::euclidean, 2}, {MetricType::dot, 18}}) {
    Scene scene(some_filter(), metric, Dtype::float32, 11500, cols, 3);
    scene.require_nearest(1, 700, false, false);
    scene.require_nearest(2, 3, true, true);
    scene.require_within(2, false);
  }
}

TEST_CASE("a crowd of ties overflows the waiting list") {
  Scene scene(some_filter(), MetricType::cosine, Dtype::int8, 1500, 1, 2);
  for (const Size k : {1, 40}) scene.require_nearest(5, k, true, false);
}

TEST_CASE("entering the same segment again takes the new offsets") {
  struct Counter {
    Counter(QueryBatch&, int& hits) : hits(hits) {}
    double limit(int) const { return kInfinity; }
    bool wants(int, int) const { return true; }
    bool wants(int, int, double) const { return true; }
    void take(int, const Candidate&) { ++hits; }
    int& hits;
  };
  Executor executor(1);
  const SearchRows rows(40, 3, Dtype::float32, Edge::back, clustered);
  const Segment segment(rows.view(), MetricType::euclidean, some_filter(), executor);
  const std::vector<float> none(segment.positions(), HUGE_VALF);
  const Routed query[] = {{0, 0}};
  int hits = 0;
  Sweepers<Counter, int> sweepers(segment.metric, 1, hits, executor);
  sweepers.for_batches(rows.view(), query, [&](Sweeper<Counter>& s) {
    s.sweep.enter(segment);
    s.sweep.run();
    s.sweep.enter(segment, none.data());
    s.sweep.run();
  });
  CHECK(hits == 40);
}

TEST_CASE("no kernel is entered when a search polls") {
  static thread_local bool entered = false;
  Filter filter = some_filter();
  filter.enter = [] { entered = true; };
  filter.leave = [] { entered = false; };
  // Every pair is a match, so exact distances take nearly all the time.
  const std::vector<float> values(600 * 256, 1);
  const Matrix rows{
      reinterpret_cast<const char*>(values.data()), Dtype::float32, 600, 256, 1024, 4};
  struct Polled {};
  Executor plain(1), polling(1, false, [](double) {
    CHECK_FALSE(entered);
    throw Polled();
  });
  const Segment segment(rows, MetricType::euclidean, filter, plain), *const only[] = {&segment};
  const auto search_until_polled = [&] {
    while (true) find_within(only, rows, -1, {segment.metric, 1, false}, polling);
  };
  CHECK_THROWS_AS(search_until_polled(), Polled);
}

TEST_CASE("a value that is not finite is reported from any thread") {
  std::vector<float> values(40000, 1);
  values[31234] = NAN;
  const Matrix rows{reinterpret_cast<char*>(values.data()), Dtype::float32, 20000, 2, 8, 4};
  Executor executor(3, true);
  CHECK_THROWS_AS(Segment(rows, MetricType::euclidean, some_filter(), executor), BadValue);
}

TEST_SUITE_END();

}  // namespace
}  // namespace halftile::test

// The contract of kernels/filter.h.
#include <set>

#include "support/coverage.h"
#include "support/filter_trial.h"
#include "support/random.h"

namespace halftile::test {
namespace {

// Calls body(kernel, queries) for every height of every kernel.
template <class Body>
void for_each_height(const Body& body) {
  for_each_kernel(filters(), [&](const Filter& kernel) {
    for (int queries = 1; queries <= kernel.mr; ++queries) {
      CAPTURE(queries);
      body(kernel, queries);
    }
  });
}

TEST_SUITE_BEGIN("filter");

TEST_CASE("filter entries are complete, and named for their tile") {
  std::set<std::string> names;
  for (const Filter& kernel : filters()) {
    const std::string name = kernel.name;
    CAPTURE(name);
    CHECK(names.insert(name).second);
    const auto tile = "_" + std::to_string(kernel.mr) + "x" + std::to_string(kernel.nr) + "_";
    CHECK(name.find(tile) != name.npos);
    CHECK((kernel.run && kernel.peak && kernel.routines));
    CHECK((kernel.a_levels > 0) == (kernel.a == Dtype::int8));
    CHECK((kernel.b_levels > 0) == (kernel.b == Dtype::int8));
  }
}

TEST_CASE("the hits are the pairs at or above the floor, up to the panel that brings enough") {
  Random random;
  const auto any = [&](Size, Size) { return random.signed_unit(); };
  for_each_height([&](const Filter& kernel, int queries) {
    for (const Size steps : {1, 2, 3, 9}) {
      for (const Edge edge : kEdges) {
        const int panels = random.between(1, 4);
        CAPTURE(steps);
        CAPTURE(panels);
        const Trial trial(kernel, queries, panels, steps * kernel.k_step, edge, any);
        for (const int hits : {0, 1, 4, enough_hits(1) - 1, enough_hits(1), 1000}) {
          CAPTURE(hits);
          trial.set_floors(hits);
          trial.require_hits();
        }
      }
    }
  });
}

TEST_CASE("queries may lie anywhere, at depths around a wide instruction's and far beyond") {
  Random random;
  const auto any = [&](Size, Size) { return random.signed_unit(); };
  for_each_kernel(filters(), [&](const Filter& kernel) {
    for (const Size words : {15, 16, 17, 31, 32, 50, 531}) {
      for (const int queries : {1, kernel.mr / 2, kernel.mr / 2 + 1, kernel.mr}) {
        const Size depth = round_up(words * 4 / size_of(kernel.b), kernel.k_step);
        INFO(queries, " queries of ", depth);
        Trial trial(kernel, queries, 2, depth, random.pick(kEdges), any);
        trial.set_floors(1);
        for (const int step : {0, 1, -3}) {
          CAPTURE(step);
          trial.rearrange(step);
          trial.require_hits();
        }
      }
    }
  });
}

TEST_CASE("a stream of queries has the same hits, up to the tile that brings enough") {
  Random random;
  const auto any = [&](Size, Size) { return random.signed_unit(); };
  for_each_kernel(filters(), [&](const Filter& kernel) {
    if (!kernel.stream) return;
    for (const auto& [tiles, steps] : {std::pair{1, 2}, {3, 1}, {2, 6}, {2, 11}}) {
      INFO(tiles, " tiles of ", steps, " steps");
      Trial trial(kernel, tiles * kernel.mr, 1, steps * kernel.k_step, random.pick(kEdges), any);
      trial.rearrange(1 + tiles % 2);
      for (const int hits : {0, 1, 5, 1000}) {
        trial.set_floors(hits);
        trial.require_streamed_hits();
      }
    }
  });
}

TEST_CASE("an infinite offset decides a row, and NaN keeps it") {
  Random random;
  const auto any = [&](Size, Size) { return random.signed_unit(); };
  for_each_height([&](const Filter& kernel, int queries) {
    const Trial trial(kernel, queries, 3, 2 * kernel.k_step, Edge::back, any);
    trial.set_floors(0);
    trial.offset(1) = -HUGE_VALF;
    trial.offset(2 * kernel.nr - 1) = NAN;
    trial.require_hits();

    for (int q = 0; q < queries; ++q) trial.query(q).floor = -std::numeric_limits<float>::max();
    for (int row = 0; row < 3 * kernel.nr; ++row) trial.offset(row) = row % 29 ? HUGE_VALF : 0;
    trial.require_hits();
  });
}

TEST_CASE("codes at the ends of their range neither saturate nor overflow") {
  const auto ends = [](Size i, Size k) { return (i % 4 < 2 ? i : i + k / 2) % 2 ? -1.0 : 1.0; };
  for_each_height([&](const Filter& kernel, int queries) {
    for (const Size steps : {1, 2, 4, 15, 17}) {
      Trial(kernel, queries, 1, steps * kernel.k_step, Edge::back, ends).require_hits();
    }
    if (kernel.b == Dtype::int8 && queries == 2) {
      Trial(kernel, queries, 1, kMaxIntegerColumns, Edge::back, ends).require_hits();
    }
  });
}

TEST_SUITE_END();

}  // namespace
}  // namespace halftile::test

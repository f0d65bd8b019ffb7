// The tuner, on made-up timings.
#include "gemm/tuner.h"

#include <doctest.h>

#include <cmath>
#include <functional>
#include <random>

namespace halftile::test {
namespace {

struct Outcome {
  int winner;
  std::vector<int> trials;  // of each candidate
};

Outcome tune(int count, const std::function<double(int candidate, int trial)>& seconds) {
  Tuner tuner(count);
  std::vector<int> trials(count);
  int calls = 0, announced = 0;
  while (!tuner.settled()) {
    const int next = tuner.next();
    announced += tuner.report(next, seconds(next, trials[next]++));
    REQUIRE(++calls <= 16 + 4 * count);
  }
  CHECK(announced == (count > 1));
  const int winner = tuner.next();
  CHECK_FALSE(tuner.report(winner, 0));
  return {winner, trials};
}

Outcome tune(const std::vector<double>& seconds) {
  return tune(seconds.size(), [&](int candidate, int) { return seconds[candidate]; });
}

TEST_SUITE_BEGIN("tuner");

TEST_CASE("one candidate needs no trial") { CHECK(tune({1.0}).trials[0] == 0); }

TEST_CASE("the fastest wins, but a small gain does not unseat the default") {
  CHECK(tune({1, 0.9, 0.8}).winner == 2);
  CHECK(tune({1, 0.5}).winner == 1);
  CHECK(tune({1, 0.99}).winner == 0);
  CHECK(tune({1.0, 2.0}).winner == 0);
}

TEST_CASE("a slow or failing candidate is tried once") {
  for (const double slow : {1.5, HUGE_VAL}) CHECK(tune({1, 1.1, slow}).trials[2] == 1);
}

TEST_CASE("the first call does not count") {
  const auto seconds = [](int candidate, int trial) { return candidate ? 0.9 : trial ? 0.5 : 50; };
  CHECK(tune(2, seconds).trials[1] == 1);
}

TEST_CASE("a lucky start does not unseat the default") {
  CHECK(tune(2, [](int candidate, int trial) {
          return candidate == 0 ? 1 : trial < 4 ? 0.9 : 1.2;
        }).winner == 0);
}

TEST_CASE("noise seldom lets a slower candidate win") {
  std::mt19937 engine;
  std::lognormal_distribution noise(0.0, 0.1);
  int upsets = 0;
  for (int i = 0; i < 200; ++i) {
    upsets += tune(9, [&](int candidate, int) {
                return (candidate ? 1.1 : 1) * noise(engine);
              }).winner != 0;
  }
  CHECK(upsets <= 10);
}

TEST_SUITE_END();

}  // namespace
}  // namespace halftile::test

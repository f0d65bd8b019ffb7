// Loops on a framework's threads, with a stand-in for its OpenMP runtime.
#include "base/host_team.h"

#include <doctest.h>

#include "support/loops.h"

namespace halftile::test {
namespace {

std::vector<unsigned> regions;  // the size of each

void parallel(void (*body)(void*), void* argument, unsigned threads, unsigned) {
  regions.push_back(threads);
  std::vector<std::jthread> workers;
  for (unsigned i = 1; i < threads; ++i) workers.emplace_back(body, argument);
  body(argument);
}

struct Team {
  explicit Team(int size, host_team::Parallel runtime = parallel) {
    regions.clear();
    host_team::set_runtime(runtime);
    host_team::set_size(size);
  }
  ~Team() {
    host_team::set_size(0);
    host_team::set_runtime(nullptr);
  }
};

TEST_SUITE_BEGIN("pool");

TEST_CASE("a small loop calls the whole team, and gives slot 0 to the caller") {
  const Team team(5);
  Executor executor(3);
  const auto caller = std::this_thread::get_id();
  std::atomic<int> slots = 0;
  CHECK(on_every_thread(executor, [&](const Worker& worker) {
    if ((worker.slot() == 0) == (std::this_thread::get_id() == caller)) slots += 1 << worker.slot();
  }));
  CHECK(slots.load() == 0b111);
  CHECK(runs_each_task_once(executor, 1000));
  CHECK(regions == std::vector{5u, 5u});
}

TEST_CASE("a team's size limits a loop, with or without a runtime") {
  for (host_team::Parallel runtime : {&parallel, host_team::Parallel{}}) {
    const Team team(2, runtime);
    std::atomic<int> within = 0;
    Executor(8).run(50, [&](Size, const Worker& worker) {
      within += worker.slot() < 2;
      nap();
    });
    CHECK(within.load() == 50);
  }
}

TEST_CASE("a failure on the team reaches the caller") {
  const Team team(3);
  Executor executor(3);
  const auto fail_on_a_worker = [](const Worker& worker) {
    if (worker.slot() == 2) throw 7;
  };
  CHECK_THROWS_AS(on_every_thread(executor, fail_on_a_worker), int);
}

TEST_CASE("a team belongs to one calling thread") {
  const Team team(2);
  bool all_came = false;
  std::thread([&] {
    Executor executor(3);
    all_came = every_thread_comes(executor);
  }).join();
  CHECK(all_came);
  CHECK(regions.empty());
}

TEST_SUITE_END();

}  // namespace
}  // namespace halftile::test

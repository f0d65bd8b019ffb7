// What one caller sees of an executor.
#include <doctest.h>

#include <set>
#include <stdexcept>

#include "base/rehearsal.h"
#include "support/foreign_float_mode.h"
#include "support/loops.h"

namespace halftile::test {
namespace {

struct Interrupt {};

void interrupt(double) { throw Interrupt(); }

// A task that only the checkpoint can end.
void work_until_stopped(const Worker& worker) {
  eventually([&] {
    worker.checkpoint();
    return false;
  });
  throw std::logic_error("the task was never stopped");
}

TEST_SUITE_BEGIN("executor");

TEST_CASE("every task runs once") {
  for (int threads : {1, 2, 3, 8}) {
    for (bool crowded : {false, true}) {
      Executor executor(threads, crowded);
      for (Size count : {0, 1, 2, 3, 7, 8, 9, 1000}) {
        INFO(count, " tasks on ", threads, " threads");
        CHECK(runs_each_task_once(executor, count));
      }
    }
  }
}

TEST_CASE("ranges cover their count in pieces of the grain") {
  Executor executor(3);
  for (Size grain : {0, 1, 7, 100, 101}) {
    CAPTURE(grain);
    std::vector<int> runs(100);
    std::atomic<bool> within_grain = true;
    executor.run_ranges(100, grain, [&](Size begin, Size end, const Worker&) {
      if (end <= begin || end - begin > std::max<Size>(grain, 1)) within_grain = false;
      for (Size i = begin; i < end; ++i) ++runs[i];
    });
    CHECK(within_grain.load());
    CHECK(std::ranges::count(runs, 1) == 100);
  }
}

TEST_CASE("thread counts are kept within bounds") {
  CHECK(Executor(0).threads() == 1);
  CHECK(Executor(1 << 30).threads() < 1 << 30);
  CHECK(Executor(4).threads_for(0, 10) == 1);
  CHECK(Executor(4).threads_for(29, 10) == 2);
  CHECK(Executor(4).threads_for(1e300, 10) == 4);
}

TEST_CASE("a slot belongs to one thread, and the caller's is 0") {
  Executor executor(6);
  for (int limit : {1, 3, 6}) {
    std::vector<std::set<std::thread::id>> holders(limit);
    executor.run(100, limit, [&](Size, const Worker& worker) {
      holders.at(worker.slot()).insert(std::this_thread::get_id());
      nap();
    });
    for (int slot = 0; slot < limit; ++slot) {
      CHECK(holders[slot].size() <= 1);
      for (std::thread::id id : holders[slot]) {
        CHECK((id == std::this_thread::get_id()) == (slot == 0));
      }
    }
  }
}

TEST_CASE("the share of a thread that is held up goes to the others") {
  Executor executor(2);
  std::atomic<int> done = 0;
  bool overtaken = false;
  executor.run(50, [&](Size index, const Worker&) {
    if (index == 0) overtaken = eventually([&] { return done == 49; });
    ++done;
  });
  CHECK(overtaken);
}

TEST_CASE("a failure on any thread stops the others and reaches the caller") {
  Executor executor(3);
  for (int failing = 0; failing < executor.threads(); ++failing) {
    CAPTURE(failing);
    const auto task = [&](const Worker& worker) {
      if (worker.slot() == failing) throw std::bad_alloc();
      work_until_stopped(worker);
    };
    CHECK_THROWS_AS(on_every_thread(executor, task), std::bad_alloc);
    CHECK(runs_each_task_once(executor, 100));
  }
}

TEST_CASE("a failure drops the tasks not begun, and waits for those in hand") {
  for (int threads : {1, 4}) {
    Executor executor(threads);
    constexpr Size kTasks = 100000;
    std::atomic<Size> begun = 0, ended = 0;
    const auto task = [&](Size, const Worker&) {
      if (++begun == 10) throw Interrupt();
      nap();
      ++ended;
    };
    CHECK_THROWS_AS(executor.run(kTasks, task), Interrupt);
    CHECK(ended.load() == begun - 1);
    CHECK(begun.load() < kTasks);
  }
}

TEST_CASE("of many failures at once, one is reported") {
  Executor executor(4);
  const auto task = [](const Worker&) { throw std::runtime_error("a message on the heap"); };
  for (int round = 0; round < 20; ++round) {
    CHECK_THROWS_AS(on_every_thread(executor, task), std::runtime_error);
  }
}

TEST_CASE("a poll interrupts long tasks") {
  for (int threads : {1, 3}) {
    Executor executor(threads, false, interrupt);
    const auto task = [](Size, const Worker& worker) { work_until_stopped(worker); };
    CHECK_THROWS_AS(executor.run(10, task), Interrupt);
  }
}

TEST_CASE("a poll interrupts a caller that only waits for its helpers") {
  Executor executor(2, false, interrupt);
  const auto task = [](const Worker& worker) {
    if (worker.slot() != 0) work_until_stopped(worker);
  };
  CHECK_THROWS_AS(on_every_thread(executor, task), Interrupt);
}

TEST_CASE("polls come between short tasks, on the caller's thread, with a growing share") {
  const std::thread::id caller = std::this_thread::get_id();
  std::vector<double> shares;
  Executor executor(3, false, [&](double done) {
    if (std::this_thread::get_id() != caller) throw std::logic_error("polled on a helper");
    shares.push_back(done);
    if (shares.size() == 3) throw Interrupt();
  });
  CHECK_THROWS_AS(executor.run(200000, [](Size, const Worker&) { nap(); }), Interrupt);
  REQUIRE(shares.size() == 3);
  CHECK(std::ranges::is_sorted(shares));
  CHECK(shares.back() > 0);
  CHECK(shares.back() < 1);
}

TEST_CASE("tasks run in the default floating-point mode, and the caller's is restored") {
  const ForeignFloatMode mode;
  for (int threads : {1, 3}) {
    Executor executor(threads);
    std::atomic<int> in_default_mode = 0;
    CHECK(on_every_thread(executor, [&](const Worker&) {
      in_default_mode += keeps_subnormals() && !rounds_upwards();
    }));
    CHECK(in_default_mode.load() == threads);
    CHECK((!keeps_subnormals() && rounds_upwards()));

    CHECK_THROWS_AS(executor.run(3, [](Size, const Worker&) { throw Interrupt(); }), Interrupt);
    CHECK((!keeps_subnormals() && rounds_upwards()));
  }
}

TEST_CASE("a rehearsal runs every task on the calling thread, and records each loop's threads") {
  Rehearsal rehearsal;
  Executor executor(32, true);
  std::vector<Size> order;
  executor.as_team([&] {
    executor.run(3, [&](Size index, const Worker&) { order.push_back(index); });
    executor.run(100, [&](Size, const Worker& worker) { CHECK(worker.slot() == 0); });
  });
  CHECK(order == std::vector<Size>{0, 1, 2});
  REQUIRE(rehearsal.loops.size() == 2);
  CHECK(rehearsal.loops[0].threads == 3);
  CHECK(rehearsal.loops[1].threads == 32);
  CHECK(rehearsal.loops[1].task_seconds.size() == 100);
}

TEST_SUITE_END();

}  // namespace
}  // namespace halftile::test

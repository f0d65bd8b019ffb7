// The threads that all executors share.
#include <doctest.h>
#include <signal.h>

#include "support/loops.h"
#include "support/random.h"

namespace halftile::test {
namespace {

bool blocks(int signal) {
  sigset_t mask;
  pthread_sigmask(SIG_BLOCK, nullptr, &mask);
  return sigismember(&mask, signal);
}

TEST_SUITE_BEGIN("pool");

// A lost wake-up would not hang, since the caller does the work itself. Only a meeting shows it.
TEST_CASE("helpers come whether they were spinning, dozing off or asleep") {
  Random random;
  for (bool crowded : {false, true}) {
    Executor executor(2, crowded);
    for (int round = 0; round < 100; ++round) {
      REQUIRE(every_thread_comes(executor));
      std::this_thread::sleep_for(std::chrono::microseconds(random.between(0, 600)));
    }
  }
}

TEST_CASE("offers that are taken back race safely with helpers that accept them") {
  Executor executor(3);
  int wrong = 0;
  for (int round = 0; round < 5000; ++round) wrong += !runs_each_task_once(executor, 3);
  CHECK(wrong == 0);
}

TEST_CASE("there may be many more threads than cores") {
  const int threads = std::min(8 * std::max(std::thread::hardware_concurrency(), 4u), 256u);
  for (bool crowded : {false, true}) {
    Executor executor(threads, crowded);
    CHECK(every_thread_comes(executor));
    for (int round = 0; round < 20; ++round) CHECK(runs_each_task_once(executor, 500));
  }
}

TEST_CASE("concurrent callers each get their own tasks and failures") {
  std::atomic<int> wrong = 0;
  std::vector<std::thread> callers;
  for (int caller = 0; caller < 8; ++caller) {
    callers.emplace_back([&wrong, caller] {
      Executor executor(2 + caller % 3, caller % 2);
      for (int round = 0; round < 100; ++round) {
        wrong += !runs_each_task_once(executor, round);
        try {
          executor.run(4, [&](Size, const Worker&) { throw caller; });
          ++wrong;
        } catch (int thrower) {
          wrong += thrower != caller;
        }
      }
    });
  }
  for (std::thread& caller : callers) caller.join();
  CHECK(wrong.load() == 0);
}

TEST_CASE("a caller does not wait for helpers that another holds") {
  std::atomic<int> held = 0;
  std::atomic<bool> finished = false, released_in_time = true;
  std::thread holder([&] {
    Executor executor(3);
    on_every_thread(executor, [&](const Worker&) {
      ++held;
      if (!eventually([&] { return finished.load(); })) released_in_time = false;
    });
  });
  CHECK(eventually([&] { return held == 3; }));
  Executor executor(3);
  CHECK(runs_each_task_once(executor, 100));
  finished = true;
  holder.join();
  CHECK(released_in_time.load());
}

TEST_CASE("concurrent callers get helpers of their own, while there are CPUs") {
  const int cpus = ThreadPool::cpus();
  ThreadPool::set_cpus(4);
  std::atomic<int> present = 0, met = 0;
  const auto call = [&] {
    Executor executor(2);
    on_every_thread(executor, [&](const Worker&) {
      ++present;
      met += eventually([&] { return present == 4; });
    });
  };
  std::thread other(call);
  call();
  other.join();
  ThreadPool::set_cpus(cpus);
  CHECK(met == 4);
}

TEST_CASE("a caller that found no helper gets one that comes free") {
  std::atomic<int> held = 0;
  std::atomic<bool> started = false;
  const int threads = std::max(ThreadPool::cpus(), 2);
  std::thread holder([&] {
    Executor executor(threads);
    on_every_thread(executor, [&](const Worker&) {
      ++held;
      eventually([&] { return started.load(); });
    });
  });
  CHECK(eventually([&] { return held == threads; }));
  Executor executor(2);
  std::atomic<int> arrived = 0, met = 0;
  executor.run(2, [&](Size, const Worker&) {
    started = true;
    ++arrived;
    met += eventually([&] { return arrived == 2; });
  });
  holder.join();
  CHECK(met == 2);
}

TEST_CASE("a team shares each of its loops, and a failure ends it") {
  Executor executor(3);
  executor.as_team([&] {
    for (int round = 0; round < 200; ++round) REQUIRE(runs_each_task_once(executor, round % 9));
    CHECK(every_thread_comes(executor));
    executor.run(50, 2, [&](Size, const Worker& worker) {
      if (worker.slot() >= 2) throw std::logic_error("slot");
    });
  });
  const auto fail = [&] {
    executor.run(9, [](Size, const Worker&) { throw std::range_error("task"); });
  };
  CHECK_THROWS_AS(executor.as_team(fail), std::range_error);
  CHECK(every_thread_comes(executor));
}

TEST_CASE("a poll may run a loop of its own") {
  for (bool caller_is_idle : {false, true}) {
    CAPTURE(caller_is_idle);
    std::atomic<int> nested = 0;
    Executor outer(3, false, [&](double) {
      Executor inner(4);
      nested += runs_each_task_once(inner, 100);
    });
    CHECK(on_every_thread(outer, [&](const Worker& worker) {
      if (caller_is_idle && worker.slot() == 0) return;
      eventually([&] {
        worker.checkpoint();
        return nested >= 2;
      });
    }));
    CHECK(nested.load() >= 2);
  }
}

TEST_CASE("a task may run a loop of its own") {
  std::atomic<int> right = 0;
  Executor(3).run(30, [&](Size, const Worker&) {
    Executor inner(3);
    right += runs_each_task_once(inner, 20);
  });
  CHECK(right.load() == 30);
}

TEST_CASE("helpers leave interrupts to the program's own threads, but take their own faults") {
  const bool caller_blocks = blocks(SIGINT);
  Executor executor(4);
  std::atomic<int> right = 0;
  CHECK(on_every_thread(executor, [&](const Worker& worker) {
    right += blocks(SIGINT) == (worker.slot() != 0 || caller_blocks) && !blocks(SIGSEGV);
  }));
  CHECK(right.load() == 4);
}

TEST_SUITE_END();

}  // namespace
}  // namespace halftile::test

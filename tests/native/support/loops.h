// Loops that show what an executor did. They do not assert, so any thread or child may call them.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

#include "base/executor.h"

namespace halftile::test {

inline void nap() { std::this_thread::sleep_for(std::chrono::microseconds(200)); }

// The limit is only there to end a failing test, so it allows for a very busy machine.
template <class Ready>
bool eventually(const Ready& ready) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
  while (!ready() && std::chrono::steady_clock::now() < deadline) nap();
  return ready();
}

// The counts are not atomic, so that ThreadSanitizer checks the ordering that run() provides.
inline bool runs_each_task_once(Executor& executor, Size count) {
  std::vector<int> runs(count);
  executor.run(count, [&](Size index, const Worker&) { ++runs[index]; });
  return std::ranges::count(runs, 1) == count;
}

// Runs body(worker) on all the executor's threads at the same time, and says whether all came.
// Tasks may not wait for each other like this unless the pool has no other caller.
template <class Body>
bool on_every_thread(Executor& executor, const Body& body) {
  std::atomic<int> arrived = 0;
  std::atomic<bool> met = true;
  executor.run(executor.threads(), [&](Size, const Worker& worker) {
    ++arrived;
    if (!eventually([&] { return arrived == executor.threads() || !met; })) met = false;
    body(worker);
  });
  return met;
}

inline bool every_thread_comes(Executor& executor) {
  return on_every_thread(executor, [](const Worker&) {});
}

}  // namespace halftile::test

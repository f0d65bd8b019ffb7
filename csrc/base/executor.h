// The one way in which halftile runs work in parallel.
#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <utility>

#include "base/thread_pool.h"
#include "base/types.h"

namespace halftile {

class Job;
class Team;

// A thread's view of the loop that it works on.
class Worker {
 public:
  Worker(Job& job, int slot) : job_(job), slot_(slot) {}

  // Below the executor's thread count, and held by one thread for the whole loop.
  int slot() const { return slot_; }

  // Throws if the loop was interrupted or another task failed. A task that may last more than a
  // few milliseconds calls this now and then.
  void checkpoint() const;

 private:
  Job& job_;
  int slot_;
};

// Runs loops on the calling thread and on whichever of the process's pooled threads are idle, so
// it never waits for another caller. Tasks must therefore not wait for each other. A caller with
// a team of its own (see host_team.h) uses that in place of the pool.
class Executor {
 public:
  using Task = std::function<void(Size index, const Worker& worker)>;

  // Called on the calling thread about twenty times a second, with the share of the work
  // that is done. It interrupts the loop by throwing.
  using Poll = std::function<void(double done)>;

  // A `crowded` executor has more threads than CPUs, so its threads sleep at once when idle.
  explicit Executor(int threads, bool crowded = false, Poll poll = {});

  int threads() const { return threads_; }

  // How many threads repay their waking, when each should get at least `grain` of the `work`.
  int threads_for(double work, double grain) const {
    return static_cast<int>(std::clamp<double>(work / grain, 1, threads_));
  }

  // Says which part of the whole work the next loops are, for the share that the poll is told.
  void stage(double from, double to) { stage_ = {from, to}; }

  // Runs task(0) to task(count - 1) in the default floating-point mode, and rethrows the first
  // failure. Each thread starts on its own run of consecutive tasks, then helps the others.
  void run(Size count, int max_threads, const Task& task);
  void run(Size count, const Task& task) { run(count, threads_, task); }

  // Runs body(begin, end, worker) over [0, count) in pieces of `grain`.
  template <class Body>
  void run_ranges(Size count, Size grain, const Body& body) {
    grain = std::max<Size>(grain, 1);
    run(ceil_div(count, grain), [&](Size piece, const Worker& worker) {
      body(piece * grain, std::min(count, (piece + 1) * grain), worker);
    });
  }

  // Forks once, for a run of short loops such as a model's step. `body` is serial code on this
  // thread. Each loop in it is shared with the waiting team, and ends in a barrier.
  void as_team(const std::function<void()>& body);

 private:
  friend class Job;

  void fork(ThreadPool::Work& work, int threads) const;

  Team* team_ = nullptr;
  int threads_;
  bool crowded_;
  Poll poll_;
  std::pair<double, double> stage_{0, 1};
  std::chrono::steady_clock::time_point next_poll_{};
};

}  // namespace halftile

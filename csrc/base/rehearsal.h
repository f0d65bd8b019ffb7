// Shows how work would be shared among more threads than the machine has.
//
// While a rehearsal lasts, loops are cut up for their executor's threads as usual, but the calling
// thread runs all the tasks and times each. That says nothing of the memory and the caches that
// real threads would share. It applies to the whole process, and is for benchmarks.
#pragma once

#include <atomic>
#include <chrono>
#include <utility>
#include <vector>

namespace halftile {

struct RehearsedLoop {
  int threads;
  double serial_seconds;  // that a team would have waited since its last loop
  std::vector<double> task_seconds;
};

class Rehearsal {
 public:
  Rehearsal() { current_ = this; }
  ~Rehearsal() { current_ = nullptr; }
  Rehearsal(const Rehearsal&) = delete;
  Rehearsal& operator=(const Rehearsal&) = delete;

  static Rehearsal* current() { return current_.load(std::memory_order_acquire); }

  // The seconds since the last lap.
  double lap() {
    const auto now = std::chrono::steady_clock::now();
    return std::chrono::duration<double>(now - std::exchange(last_lap_, now)).count();
  }

  std::vector<RehearsedLoop> loops;

 private:
  static inline std::atomic<Rehearsal*> current_ = nullptr;
  std::chrono::steady_clock::time_point last_lap_;
};

}  // namespace halftile

// Threads that stay together for many loops. Use them through Executor::as_team.
//
// One store starts a loop for all the members, where the pool must ask each helper in turn. The
// barrier waits only for members that took part, so one that is late or descheduled delays nobody.
#pragma once

#include <atomic>
#include <exception>
#include <functional>

#include "base/spin.h"
#include "base/thread_pool.h"
#include "base/types.h"

namespace halftile {

class Team final : public ThreadPool::Work {
 public:
  explicit Team(const std::function<void()>& body) : body_(body) {}

  // Called by the leader, from the body.
  void share(ThreadPool::Work& loop, int threads) {
    threads_ = threads;
    loop_ = &loop;
    ++round_;
    loop.work(0);
    loop_ = nullptr;
    wait_until([&] { return at_work_ == 0; }, true, [&] { loop.while_waiting(); });
  }

  void rethrow() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  void work(int slot) noexcept override { slot == 0 ? lead() : follow(slot); }
  void while_waiting() noexcept override {}

  void lead() {
    try {
      body_();
    } catch (...) {
      failure_ = std::current_exception();
    }
    round_ = kDismissed;
  }

  void follow(int slot) {
    for (Size seen = 0;;) {
      wait_until([&] { return round_ != seen; }, true, [] {});
      if ((seen = round_) == kDismissed) return;
      ++at_work_;  // before the loop is read, so that the leader cannot end it meanwhile
      if (ThreadPool::Work* loop = loop_; loop && slot < threads_) loop->work(slot);
      --at_work_;
    }
  }

  static constexpr Size kDismissed = -1;

  const std::function<void()>& body_;
  std::exception_ptr failure_;
  alignas(kCacheLine) std::atomic<Size> round_ = 0;
  std::atomic<ThreadPool::Work*> loop_ = nullptr;
  int threads_ = 0;
  alignas(kCacheLine) std::atomic<int> at_work_ = 0;
};

}  // namespace halftile

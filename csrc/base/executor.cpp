#include "base/executor.h"

#include <atomic>
#include <exception>
#include <span>
#include <vector>

#include "base/float_mode.h"
#include "base/host_team.h"
#include "base/rehearsal.h"
#include "base/team.h"

namespace halftile {
namespace {

using Clock = std::chrono::steady_clock;
constexpr auto kPollInterval = std::chrono::milliseconds(50);

struct Cancelled {};

}  // namespace

// One loop in flight. It lives on the caller's stack.
class Job final : public ThreadPool::Work {
 public:
  Job(Executor& executor, Size count, int threads, const Executor::Task& task)
      : executor_(executor), task_(task), count_(count) {
    if (threads > std::ssize(few_)) many_ = std::vector<Share>(threads);
    shares_ = many_.empty() ? std::span(few_, threads) : many_;
    for (int i = 0; i < threads; ++i) {
      shares_[i].next.store(first_of(i), std::memory_order_relaxed);
      shares_[i].end = first_of(i + 1);
    }
  }

  void work(int slot) noexcept override {
    const DefaultFloatMode mode;
    const Worker worker(*this, slot);
    guarded([&] {
      for (std::size_t i = 0; i < shares_.size(); ++i) {
        Share& share = shares_[(slot + i) % shares_.size()];
        for (Size index; (index = share.take()) < share.end;) {
          checkpoint(slot);
          task_(index, worker);
        }
      }
    });
  }

  void while_waiting() noexcept override {
    guarded([&] { checkpoint(0); });
  }

  void checkpoint(int slot) {
    if (stopped_.load(std::memory_order_relaxed)) throw Cancelled{};
    if (slot != 0 || !executor_.poll_) return;
    const auto now = Clock::now();
    if (now < executor_.next_poll_) return;
    const bool first = executor_.next_poll_ == Clock::time_point{};
    executor_.next_poll_ = now + kPollInterval;
    const auto [from, to] = executor_.stage_;
    if (!first) executor_.poll_(from + (to - from) * share_done());
  }

  void rethrow() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  struct alignas(kCacheLine) Share {
    std::atomic<Size> next;
    Size end;
    Size take() { return next.fetch_add(1, std::memory_order_relaxed); }
  };

  Size first_of(Size share) const { return ceil_div(count_ * share, std::ssize(shares_)); }

  double share_done() const {
    Size unfinished = std::ssize(shares_);  // each thread has a task in hand
    for (const Share& share : shares_) {
      unfinished += std::max<Size>(0, share.end - share.next.load(std::memory_order_relaxed));
    }
    return std::max(0.0, 1 - static_cast<double>(unfinished) / count_);
  }

  template <class Body>
  void guarded(const Body& body) noexcept {
    try {
      body();
    } catch (...) {
      if (!stopped_.exchange(true)) failure_ = std::current_exception();
    }
  }

  Executor& executor_;
  const Executor::Task& task_;
  Size count_;
  Share few_[8];  // so that a small product allocates nothing
  std::vector<Share> many_;
  std::span<Share> shares_;
  std::atomic<bool> stopped_ = false;
  std::exception_ptr failure_;
};

void Worker::checkpoint() const { job_.checkpoint(slot_); }

Executor::Executor(int threads, bool crowded, Poll poll)
    : threads_(std::clamp(threads, 1, ThreadPool::kMaxThreads)),
      crowded_(crowded),
      poll_(std::move(poll)) {}

void Executor::run(Size count, int max_threads, const Task& task) {
  if (count <= 0) return;
  const int threads = static_cast<int>(
      std::min<Size>({count, std::max(max_threads, 1), threads_, host_team::limit()}));
  if (Rehearsal* const rehearsal = Rehearsal::current(); rehearsal && threads_ > 1) {
    const double waited = rehearsal->lap();
    RehearsedLoop loop{threads, team_ ? waited : 0, {}};
    Executor(1).run(count, [&](Size index, const Worker& worker) {
      task(index, worker);
      loop.task_seconds.push_back(rehearsal->lap());
    });
    return rehearsal->loops.push_back(std::move(loop));
  }
  Job job(*this, count, threads, task);
  if (threads == 1) {
    job.work(0);
  } else if (team_) {
    team_->share(job, threads);
  } else {
    fork(job, threads);
  }
  job.rethrow();
}

void Executor::as_team(const std::function<void()>& body) {
  const int threads = std::min(threads_, host_team::limit());
  // Members spin between loops, which a crowd cannot afford.
  Rehearsal* const rehearsal = Rehearsal::current();
  if (team_ || (crowded_ && !rehearsal) || threads == 1) return body();
  Team team(body);
  team_ = &team;
  if (rehearsal) rehearsal->lap();
  fork(team, rehearsal ? 1 : threads);
  team_ = nullptr;
  team.rethrow();
}

void Executor::fork(ThreadPool::Work& work, int threads) const {
  if (!host_team::run(work, threads)) ThreadPool::shared().run(work, threads, !crowded_);
}

}  // namespace halftile

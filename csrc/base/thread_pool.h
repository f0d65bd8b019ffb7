// The process's helper threads. Use them through Executor.
//
// A caller offers its work to the idle helpers, starts on it at once, and at the end takes back
// the offers that nobody picked up. So it waits only for threads that hold a task: not for one that
// is still waking, is descheduled, or works for another caller. If too few were idle, those
// that come free meanwhile join it.
#pragma once

#include <array>
#include <atomic>
#include <mutex>

namespace halftile {

class ThreadPool {
 public:
  static constexpr int kMaxThreads = 1024;

  class Work {
   public:
    // Does tasks until none is left. The caller has slot 0.
    virtual void work(int slot) noexcept = 0;
    // Called on the caller's thread while the helpers finish their last tasks.
    virtual void while_waiting() noexcept = 0;

   protected:
    ~Work() = default;
  };

  // Never destroyed, since its threads may be asleep at exit. A forked child gets a new one.
  static ThreadPool& shared();

  // The CPUs that the process may use. Concurrent callers make the pool grow until it fills them.
  static void set_cpus(int count);
  static int cpus();

  // With `spin`, idle threads poll for a moment before they sleep. Waking one takes longer than
  // many of a model's products do.
  void run(Work& work, int threads, bool spin);

 private:
  struct Offer;
  struct Helper;

  // Starts the helper if need be. False if the system refuses.
  bool has_helper(int index);

  // The list of offers that found too few helpers. `withdraw` returns the places left unfilled.
  void advertise(Offer& offer, int vacancies);
  int withdraw(Offer& offer);
  Offer* take_vacancy();

  std::mutex vacancies_mutex_;
  std::atomic<Offer*> short_handed_ = nullptr;

  std::mutex growth_;
  std::atomic<int> size_ = 0;
  std::array<Helper*, kMaxThreads> helpers_{};
};

}  // namespace halftile

#include "base/thread_pool.h"

#include <pthread.h>
#include <signal.h>

#include <algorithm>
#include <bitset>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <thread>

#include "base/types.h"

namespace halftile {
namespace {

using Clock = std::chrono::steady_clock;
constexpr std::chrono::microseconds kIdleSpin{300};
constexpr std::chrono::microseconds kJoinSpin{2000};
constexpr std::chrono::microseconds kJoinNap{50};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#else
  asm volatile("yield");
#endif
}

// Polls for at most `limit`, giving way to any thread that wants this CPU.
template <class Ready>
bool spin_until(const Ready& ready, std::chrono::microseconds limit) {
  const auto deadline = Clock::now() + limit;
  do {
    for (int i = 0; i < 128; ++i) {
      if (ready()) return true;
      relax();
    }
    std::this_thread::yield();
  } while (Clock::now() < deadline);
  return false;
}

// Threads started while this lives inherit a mask that leaves signals to the program's own.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t blocked;
    sigfillset(&blocked);
    for (int kept : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGPROF}) sigdelset(&blocked, kept);
    pthread_sigmask(SIG_BLOCK, &blocked, &saved_);
  }
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &saved_, nullptr); }

 private:
  sigset_t saved_;
};

std::atomic<ThreadPool*> shared_pool = nullptr;

// A forked child has none of the threads, and the pool's locks may be held. It abandons the pool.
[[maybe_unused]] const int fork_handler =
    pthread_atfork(nullptr, nullptr, [] { shared_pool = nullptr; });

}  // namespace

struct ThreadPool::Offer {
  Work* work = nullptr;
  std::atomic<int> next_slot = 1;
  std::atomic<int> finished = 0;
};

struct alignas(kCacheLine) ThreadPool::Helper {
  static inline Offer busy{};

  std::atomic<Offer*> mailbox = nullptr;  // null, an offer, or `busy`
  std::atomic<bool> spin = false;
  std::atomic<bool> asleep = false;
  std::mutex mutex;
  std::condition_variable wake;

  bool exchange(Offer* from, Offer* to) { return mailbox.compare_exchange_strong(from, to); }

  bool post(Offer* offer, bool spin_afterwards) {
    if (!exchange(nullptr, offer)) return false;
    spin.store(spin_afterwards, std::memory_order_relaxed);
    if (asleep) {
      mutex.lock();  // so the helper is either inside wait(), or yet to read its mailbox
      mutex.unlock();
      wake.notify_one();
    }
    return true;
  }

  void sleep() {
    std::unique_lock lock(mutex);
    asleep = true;
    if (mailbox.load() == nullptr) wake.wait(lock);
    asleep = false;
  }

  [[noreturn]] void serve() {
    // The first throw on a thread allocates, and aborts if it cannot. Pay for that now, since the
    // exception may well be std::bad_alloc.
    [[maybe_unused]] const volatile int warm = std::uncaught_exceptions();
    for (;;) {
      if (!spin || !spin_until([&] { return mailbox.load() != nullptr; }, kIdleSpin)) sleep();
      Offer* offer = mailbox.load();
      if (offer == nullptr || !exchange(offer, &busy)) continue;
      offer->work->work(offer->next_slot++);
      mailbox = nullptr;
      ++offer->finished;  // the caller may now destroy the offer
    }
  }
};

ThreadPool& ThreadPool::shared() {
  ThreadPool* pool = shared_pool;
  if (pool != nullptr) return *pool;
  auto fresh = std::make_unique<ThreadPool>();
  return shared_pool.compare_exchange_strong(pool, fresh.get()) ? *fresh.release() : *pool;
}

int ThreadPool::grow(int wanted) {
  if (size_ >= wanted) return wanted;
  const std::lock_guard lock(growth_);
  const SignalsBlocked blocked;
  try {
    while (size_ < wanted) {
      auto helper = std::make_unique<Helper>();
      std::thread(&Helper::serve, helper.get()).detach();
      helpers_[size_] = helper.release();
      ++size_;
    }
  } catch (const std::exception&) {
    // Out of threads or memory. The work gets done by those that there are.
  }
  return std::min<int>(size_, wanted);
}

void ThreadPool::run(Work& work, int threads, bool spin) {
  Offer offer{&work};
  const int helpers = grow(threads - 1);
  std::bitset<kMaxThreads> offered;
  for (int i = 0; i < helpers; ++i) offered[i] = helpers_[i]->post(&offer, spin);

  work.work(0);

  int accepted = 0;
  for (int i = 0; i < helpers; ++i) {
    accepted += offered[i] && !helpers_[i]->exchange(&offer, nullptr);
  }
  const auto all_finished = [&] { return offer.finished == accepted; };
  if (spin_until(all_finished, spin ? kJoinSpin : kJoinNap)) return;
  while (!all_finished()) {
    work.while_waiting();
    std::this_thread::sleep_for(kJoinNap);
  }
}

}  // namespace halftile

#include "base/thread_pool.h"

#include <pthread.h>
#include <signal.h>

#include <algorithm>
#include <bitset>
#include <condition_variable>
#include <exception>
#include <memory>
#include <thread>
#include <utility>

#include "base/buffer.h"
#include "base/spin.h"
#include "base/types.h"

namespace halftile {
namespace {

constexpr std::chrono::microseconds kIdleSpin{300};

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
std::atomic<int> allowed_cpus = std::thread::hardware_concurrency();

// A forked child has none of the threads, and the pool's locks may be held. It abandons the pool.
[[maybe_unused]] const int fork_handler =
    pthread_atfork(nullptr, nullptr, [] { shared_pool = nullptr; });

}  // namespace

struct ThreadPool::Offer {
  Work* work = nullptr;
  std::atomic<int> next_slot = 1;
  std::atomic<int> finished = 0;
  int vacancies = 0;  // this and the next are under `vacancies_mutex_`
  Offer* older = nullptr;
};

struct alignas(kCacheLine) ThreadPool::Helper {
  static inline Offer busy{};

  std::atomic<Offer*> mailbox = nullptr;  // null, an offer, or `busy`
  std::atomic<bool> spin = false;
  std::atomic<bool> asleep = false;
  std::mutex mutex;
  std::condition_variable wake;

  enum class Stage { starting, has_room, ready };
  std::atomic<Stage> stage = Stage::starting;

  void wait_for(Stage wanted) const {
    while (stage != wanted) std::this_thread::yield();
  }

  void start(ThreadPool* pool) {
    {
      const Buffer room(Buffer::kHugePage);
      std::thread(&Helper::serve, this, pool).detach();
    }
    stage = Stage::has_room;
    wait_for(Stage::ready);
  }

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

  [[noreturn]] void serve(ThreadPool* pool) {
    // A thread's first throw and its first use of a thread-local each allocate, and abort if they
    // cannot. Pay for both now, with the room that was kept for it, while the creator waits.
    wait_for(Stage::has_room);
    [[maybe_unused]] static thread_local const volatile int warm = std::uncaught_exceptions();
    stage = Stage::ready;
    for (;;) {
      if (!spin || !spin_until([&] { return mailbox.load() != nullptr; }, kIdleSpin)) sleep();
      Offer* offer = mailbox.load();
      if (offer == nullptr || !exchange(offer, &busy)) continue;
      while (offer) {
        offer->work->work(offer->next_slot++);
        Offer* const next = pool->take_vacancy();
        if (!next) mailbox = nullptr;
        ++std::exchange(offer, next)->finished;  // its caller may now destroy the offer
      }
    }
  }
};

ThreadPool& ThreadPool::shared() {
  ThreadPool* pool = shared_pool;
  if (pool != nullptr) return *pool;
  auto fresh = std::make_unique<ThreadPool>();
  return shared_pool.compare_exchange_strong(pool, fresh.get()) ? *fresh.release() : *pool;
}

void ThreadPool::set_cpus(int count) { allowed_cpus = count; }

int ThreadPool::cpus() { return allowed_cpus; }

bool ThreadPool::has_helper(int index) {
  if (index < size_) return true;
  const std::lock_guard lock(growth_);
  const SignalsBlocked blocked;
  try {
    while (size_ <= index) {
      auto helper = std::make_unique<Helper>();
      helper->start(this);
      helpers_[size_] = helper.release();
      ++size_;
    }
  } catch (const std::exception&) {
    // Out of threads or memory. The work gets done by those that there are.
  }
  return index < size_;
}

ThreadPool::Offer* ThreadPool::take_vacancy() {
  if (short_handed_.load(std::memory_order_relaxed) == nullptr) return nullptr;
  const std::lock_guard lock(vacancies_mutex_);
  for (Offer* offer = short_handed_; offer; offer = offer->older) {
    if (offer->vacancies == 0) continue;
    --offer->vacancies;
    return offer;
  }
  return nullptr;
}

void ThreadPool::advertise(Offer& offer, int vacancies) {
  const std::lock_guard lock(vacancies_mutex_);
  offer.vacancies = vacancies;
  offer.older = short_handed_.exchange(&offer);
}

int ThreadPool::withdraw(Offer& offer) {
  const std::lock_guard lock(vacancies_mutex_);
  if (short_handed_ == &offer) short_handed_ = offer.older;
  for (Offer* other = short_handed_; other; other = other->older) {
    if (other->older == &offer) other->older = offer.older;
  }
  return offer.vacancies;
}

void ThreadPool::run(Work& work, int threads, bool spin) {
  Offer offer{&work};
  const int most = std::min(std::max(threads, cpus()), kMaxThreads) - 1;
  std::bitset<kMaxThreads> offered;
  int asked = 0, lacking = threads - 1;
  for (; lacking > 0 && asked < most && has_helper(asked); ++asked) {
    lacking -= offered[asked] = helpers_[asked]->post(&offer, spin);
  }
  if (lacking > 0) advertise(offer, lacking);

  work.work(0);

  int accepted = lacking > 0 ? lacking - withdraw(offer) : 0;
  for (int i = 0; i < asked; ++i) accepted += offered[i] && !helpers_[i]->exchange(&offer, nullptr);
  wait_until([&] { return offer.finished == accepted; }, spin, [&] { work.while_waiting(); });
}

}  // namespace halftile

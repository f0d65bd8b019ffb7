#include "base/host_team.h"

#include <pthread.h>

#include <atomic>
#include <thread>

namespace halftile::host_team {
namespace {

std::atomic<Parallel> runtime = nullptr;
std::atomic<bool> forked = false;
thread_local int team_size = 0;

// In a forked child, GCC's runtime waits for ever for the parent's workers.
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { forked = true; });

struct Region {
  ThreadPool::Work& work;
  int threads;
  std::thread::id caller = std::this_thread::get_id();
  std::atomic<int> next_slot = 1;

  static void enter(void* self) noexcept {
    Region& region = *static_cast<Region*>(self);
    const int slot = std::this_thread::get_id() == region.caller ? 0 : region.next_slot++;
    if (slot < region.threads) region.work.work(slot);
  }
};

}  // namespace

void set_runtime(Parallel parallel) { runtime = parallel; }

void set_size(int threads) { team_size = threads; }

int limit() { return team_size > 0 ? team_size : ThreadPool::kMaxThreads; }

bool run(ThreadPool::Work& work, int threads) {
  const Parallel parallel = runtime;
  if (team_size <= 0 || parallel == nullptr || forked) return false;
  Region region{work, threads};
  // The whole team is called even for a small loop, since GCC's runtime ends the threads that a
  // region leaves out, and starts them again for the next.
  parallel(Region::enter, &region, team_size, 0);
  return true;
}

}  // namespace halftile::host_team

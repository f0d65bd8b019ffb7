// Tests that fork. Sanitizers and qemu-user cannot start threads safely in the child of a threaded
// process, nor live under an address-space limit, so their lanes leave this suite out.
#include <doctest.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>

#include "base/buffer.h"
#include "support/loops.h"

namespace halftile::test {
namespace {

template <class Body>
bool holds_in_child(const Body& body) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(120);
    [&]() noexcept { _exit(body() ? 0 : 1); }();
  }
  int status = -1;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

bool pool_works() {
  Executor executor(3);
  return every_thread_comes(executor) && runs_each_task_once(executor, 100);
}

TEST_SUITE_BEGIN("process");

TEST_CASE("a forked child gets helpers of its own, and so does its child") {
  REQUIRE(pool_works());
  CHECK(holds_in_child([] { return pool_works() && holds_in_child(pool_works); }));
  CHECK(pool_works());
}

TEST_CASE("a fork may come while another thread is in a loop") {
  std::atomic<bool> stop = false;
  std::thread busy([&] {
    Executor executor(3, true);
    while (!stop) runs_each_task_once(executor, 10);
  });
  for (int round = 0; round < 20; ++round) CHECK(holds_in_child(pool_works));
  stop = true;
  busy.join();
}

#if defined(__linux__)

bool limit_growth(Size bytes) {
  Size pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  const rlim_t most = pages * sysconf(_SC_PAGESIZE) + bytes;
  const rlimit limit = {most, most};
  return pages > 0 && setrlimit(RLIMIT_AS, &limit) == 0;
}

TEST_CASE("the work gets done when the system refuses more threads") {
  CHECK(holds_in_child([] {
    Executor executor(500, true);
    return limit_growth(1 << 20) && runs_each_task_once(executor, 1000);
  }));
}

TEST_CASE("large buffers give back all that they map") {
  CHECK(holds_in_child([] {
    if (!limit_growth(8 << 20)) return false;
    for (Size round = 0; round < 5000; ++round) Buffer((2 << 20) + 333 * round);
    return true;
  }));
}

#endif

TEST_SUITE_END();

}  // namespace
}  // namespace halftile::test

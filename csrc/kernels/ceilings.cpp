#include "kernels/ceilings.h"

#include <atomic>
#include <chrono>
#include <cstring>

#include "base/buffer.h"

namespace halftile {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

}  // namespace

double arithmetic_rate(PeakLoop peak, double seconds, Executor& executor) {
  std::atomic<Size> total = 0;
  const auto start = Clock::now();
  executor.run(executor.threads(), [&](Size, const Worker& worker) {
    Size done = 0;
    do {
      done += peak(2000);
      worker.checkpoint();
    } while (seconds_since(start) < seconds);
    total += done;
  });
  return total / seconds_since(start);
}

double memory_rate(const MatmulRoutines& routines, Size bytes, double seconds, Executor& executor) {
  constexpr Size kPiece = 1 << 20;
  const Buffer buffer(bytes);
  executor.run_ranges(bytes, kPiece, [&](Size begin, Size end, const Worker&) {
    std::memset(buffer.data() + begin, 1, end - begin);
  });
  const auto read = [&] {
    executor.run_ranges(bytes, kPiece, [&](Size begin, Size end, const Worker&) {
      routines.read(buffer.data() + begin, end - begin);
    });
  };
  read();  // untimed, since it shares the bus with the write-back of what was just stored
  double total = 0;
  const auto start = Clock::now();
  do {
    read();
    total += bytes;
  } while (seconds_since(start) < seconds);
  return total / seconds_since(start);
}

}  // namespace halftile

// Waiting for another thread, when the wait is likely to be shorter than a sleep and a wake.
#pragma once

#include <chrono>
#include <thread>

namespace halftile {

// Polls for at most `limit`, giving way to any thread that wants this CPU.
template <class Ready>
bool spin_until(const Ready& ready, std::chrono::microseconds limit) {
  if (ready()) return true;
  const auto deadline = std::chrono::steady_clock::now() + limit;
  do {
    for (int i = 0; i < 128; ++i) {
      if (ready()) return true;
#if defined(__x86_64__)
      __builtin_ia32_pause();
#else
      asm volatile("yield");
#endif
    }
    std::this_thread::yield();
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

// Spins, briefly unless `patient`, and then takes naps, with a call to `between_naps` before each.
template <class Ready, class BetweenNaps>
void wait_until(const Ready& ready, bool patient, const BetweenNaps& between_naps) {
  constexpr std::chrono::microseconds kSpin{2000}, kNap{50};
  if (spin_until(ready, patient ? kSpin : kNap)) return;
  while (!ready()) {
    between_naps();
    std::this_thread::sleep_for(kNap);
  }
}

}  // namespace halftile

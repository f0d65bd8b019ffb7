// Where a product's time goes, for the profile.
#pragma once

#include <chrono>

namespace halftile {

// Seconds in each part of a call, averaged over its threads.
struct Zones {
  double convert = 0;   // copying the left operand into the kernel's type
  double pack = 0;      // packing a right operand that came unpacked
  double multiply = 0;  // the kernel, and in our own driver the epilogue too
  double jit = 0;       // oneDNN generating code
  double finish = 0;    // the epilogue after oneDNN's primitive

  void add(const Zones& other, double weight) {
    for (auto zone :
         {&Zones::convert, &Zones::pack, &Zones::multiply, &Zones::jit, &Zones::finish}) {
      this->*zone += weight * other.*zone;
    }
  }
};

// One thread's stopwatch. Unless it is on, it never reads the clock.
class Stopwatch {
 public:
  explicit Stopwatch(bool on) : on_(on) {}

  // Gives the time since the last lap to a zone, or to none.
  void lap(double Zones::* zone = nullptr) {
    if (!on_) return;
    const auto now = std::chrono::steady_clock::now();
    if (zone) zones_.*zone += std::chrono::duration<double>(now - last_).count();
    last_ = now;
  }

  const Zones& zones() const { return zones_; }

 private:
  bool on_;
  Zones zones_;
  std::chrono::steady_clock::time_point last_;
};

}  // namespace halftile

// Every kernel in this build. Dispatch, the tests and the benchmarks all start from here.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "kernels/instruction_set.h"

namespace halftile {

// The best of a few short runs.
double best_rate(PeakLoop peak);

// A kernel, with the routines that serve it.
template <class Kernel, class Routines>
struct Registered : Kernel {
  const char* isa;
  Features needs;
  std::string fallback_reason;  // why this machine cannot run it; empty if it can
  const Routines* routines;
  int level;  // of its instruction set, in the order of the max_isa setting

  // Zero until it is measured. Tests put other machines' here.
  std::shared_ptr<std::atomic<double>> measured_rate = std::make_shared<std::atomic<double>>();

  bool may_run(int max_level) const { return fallback_reason.empty() && level <= max_level; }

  // One thread's multiply-adds a second, measured once. A feature flag does not say what is fast:
  // `vdpbf16ps` has twice the rate of FMA on some CPUs, and half of it on others.
  double rate() const {
    if (double none = 0; *measured_rate == 0)
      measured_rate->compare_exchange_strong(none, best_rate(this->peak));
    return *measured_rate;
  }
};

using Multiplier = Registered<MatmulKernel, MatmulRoutines>;
using Filter = Registered<FilterKernel, SearchRoutines>;

// Lets a kernel keep state in this thread, for as long as it lives.
class Entered {
 public:
  explicit Entered(const auto& kernel) : leave_(kernel.leave) {
    if (kernel.enter) kernel.enter();
  }
  ~Entered() {
    if (leave_) leave_();
  }
  Entered(const Entered&) = delete;
  Entered& operator=(const Entered&) = delete;

 private:
  void (*leave_)();
};

// From the oldest instruction set to the newest, usable or not.
const std::vector<Multiplier>& multipliers();
const std::vector<Filter>& filters();

}  // namespace halftile

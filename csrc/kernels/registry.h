// Every kernel in this build. Dispatch, the tests and the benchmarks all start from here.
#pragma once

#include <string>
#include <vector>

#include "kernels/instruction_set.h"

namespace halftile {

// A kernel, with the routines that serve it.
template <class Kernel, class Routines>
struct Registered : Kernel {
  const char* isa;
  Features needs;
  std::string obstacle;  // why this machine cannot run it; empty if it can
  const Routines* routines;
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

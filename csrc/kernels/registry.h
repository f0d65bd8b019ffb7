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
  std::string obstacle;  // why this machine cannot run it; empty if it can
  const Routines* routines;
};

using Multiplier = Registered<MatmulKernel, MatmulRoutines>;
using Filter = Registered<FilterKernel, SearchRoutines>;

// From the oldest instruction set to the newest, usable or not.
const std::vector<Multiplier>& multipliers();
const std::vector<Filter>& filters();

}  // namespace halftile

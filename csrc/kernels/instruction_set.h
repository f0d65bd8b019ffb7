#pragma once

#include "base/cpu.h"
#include "kernels/filter.h"
#include "kernels/kernel.h"
#include "kernels/routines.h"
#include "kernels/search_routines.h"

namespace halftile {

// What one kernel file offers. It must be a constant: code that ran at start-up to fill it in would
// run on CPUs that lack the instructions.
struct InstructionSet {
  const char* name;  // a value of the max_isa setting
  Features needs;

  // Unused entries have no name.
  MatmulKernel matmul[3] = {};
  FilterKernel filters[5] = {};

  // Null in a set that only adds products. It gets those of the last usable set before it.
  const MatmulRoutines* matmul_routines = nullptr;
  const SearchRoutines* search_routines = nullptr;
  const struct ModelRoutines* model_routines = nullptr;
};

}  // namespace halftile

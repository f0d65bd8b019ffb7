// The blocked, parallel driver that every matmul kernel runs under.
#pragma once

#include "base/executor.h"
#include "gemm/problem.h"
#include "kernels/registry.h"

namespace halftile {

// Seconds in each part of a call, averaged over its threads.
struct Zones {
  double convert = 0;   // copying the left operand into the kernel's type
  double pack = 0;      // packing a right operand that came unpacked
  double multiply = 0;  // the kernel and the epilogue
};

// Packed operands must have the kernel's layout. Zones are timed only when asked for.
void gemm(Problem problem, const Multiplier& kernel, Blocking limits, Executor& executor,
          Zones* zones = nullptr);

}  // namespace halftile

// A product on one kernel: it is cut into tasks, and each goes to the driver for that kind of
// kernel.
#pragma once

#include "base/executor.h"
#include "gemm/slice.h"
#include "kernels/registry.h"

namespace halftile {

// Packed operands must have panels in the kernel's layout. Zones are timed only when asked for.
void gemm(Problem problem, const Multiplier& kernel, const GemmConfig& config, Executor& executor,
          Zones* zones = nullptr, ForeignKernels foreign = nullptr);

}  // namespace halftile

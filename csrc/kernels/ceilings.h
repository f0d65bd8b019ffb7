// Measurements of the machine. They choose between kernels, since a feature flag does not say which
// instruction is faster, and they give the benchmarks their ceilings.
#pragma once

#include "base/executor.h"
#include "kernels/kernel.h"
#include "kernels/routines.h"

namespace halftile {

// Multiply-adds a second, over all the executor's threads.
double arithmetic_rate(PeakLoop peak, double seconds, Executor& executor);

// Bytes a second, reading a buffer of the given size over and over.
double memory_rate(const MatmulRoutines& routines, Size bytes, double seconds, Executor& executor);

}  // namespace halftile

// The two back ends on oneDNN. No header of oneDNN's reaches the rest of the core.
//
// Both multiply operands of one type, float32 or BF16, and leave activations to our own epilogue,
// so that every back end has the same ones.
#pragma once

#include "gemm/backends.h"

namespace halftile {

// BRGeMM's micro-kernels under our own driver. They read the panels of the native kernel, which
// gives the layout and nothing else. K is a multiple of 32.
void brgemm(Problem problem, const Multiplier& kernel, const GemmConfig& config, Executor& executor,
            Zones* zones);

// The matmul primitive on our threads. It multiplies in the type of the kernel's right operand.
// M, N and K are positive.
void primitive_matmul(Problem problem, const Multiplier& kernel, Executor& executor, Zones* zones);

}  // namespace halftile

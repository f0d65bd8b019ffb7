// The loops between the driver and a kernel: one block of the result, over one slice of K.
#pragma once

#include "gemm/problem.h"
#include "gemm/zones.h"

namespace halftile {

struct SliceProduct {
  Tile whole;  // has all the rows and all the panels
  Size cols;
  std::uintptr_t next;  // the panels that will most likely be wanted after these
};

void multiply_slice(const SliceProduct& slice, const MatmulKernel& kernel, Order order);

// Another library's micro-kernels, in place of the above. They get the operands in the kernel's
// types and layout, the left one aligned, and sums that are carried in place.
using ForeignKernels = void (*)(const SliceProduct& slice, const MatmulKernel& kernel,
                                Stopwatch& stopwatch);

}  // namespace halftile

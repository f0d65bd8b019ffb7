// The loops between the driver and a kernel: one block of the result, over one slice of K.
#pragma once

#include "gemm/problem.h"
#include "gemm/zones.h"

namespace halftile {

// Whether a kernel loads its rows sixteen at a time, in whole cache lines, as AMX does.
inline bool loads_tiles(const MatmulKernel& kernel) { return kernel.mr >= 16; }

struct SliceProduct {
  Tile whole;  // has all the rows and panels, and as `ahead` the panels that will be wanted next
  Size cols;
};

// Another library's micro-kernels, in place of ours. They get the operands in the kernel's types
// and layout, the left one aligned, and sums that are carried in place.
using ForeignKernels = void (*)(const SliceProduct& slice, const MatmulKernel& kernel,
                                Stopwatch& stopwatch);

struct SliceLoops {
  const MatmulKernel& kernel;
  Order order;
  ForeignKernels foreign;  // or null
  Stopwatch& stopwatch;

  void multiply(const SliceProduct& slice) const;

  // The same, for weights that start at a column and a depth of coded panels.
  void multiply_coded(const SliceProduct& slice, const CodedPanels& coded, Size col, Size k,
                      Buffer& scratch) const;
};

}  // namespace halftile

// The loops between the vector driver and a kernel: one block of the result, over one slice of K.
#pragma once

#include "gemm/problem.h"
#include "gemm/zones.h"

namespace halftile {

struct SliceProduct {
  Tile whole;  // has all the rows and panels, and as `ahead` the panels that will be wanted next
  Size cols;

  // If the weights are compressed: they, and where the slice starts in them.
  const Panels* compressed = nullptr;
  Size col = 0;
  Size k = 0;
};

// Another library's micro-kernels, in place of ours. They get the operands in the kernel's types
// and layout, the left one aligned, and sums that are carried in place.
using ForeignKernels = void (*)(const SliceProduct& slice, const MatmulKernel& kernel,
                                Stopwatch& stopwatch);

struct SliceLoops {
  const MatmulKernel& kernel;
  const GemmConfig& config;
  ForeignKernels foreign;  // or null
  Buffer& decoded;
  Stopwatch& stopwatch;

  void multiply(const SliceProduct& slice) const;

 private:
  void multiply_rows(const Tile& panels, const Panels* compressed) const;
  void stream_compressed(const SliceProduct& slice) const;
  void hand_over(const SliceProduct& slice) const;
  Size make_room(Tile& tile, Size depth) const;
};

}  // namespace halftile

// The packed layout, written out from the words of kernels/kernel.h. It keeps a kernel and the
// packing routines from agreeing on the same mistake.
#pragma once

#include "kernels/kernel.h"
#include "support/test_matrix.h"

namespace halftile::test {

// Where element k of row n lies.
inline Size packed_offset(const MatmulKernel& kernel, Size n, Size k, Size panel_stride) {
  const Size item = size_of(kernel.b), per_word = 4 / item;
  const Size word = k / per_word * kernel.nr + n % kernel.nr;
  return n / kernel.nr * panel_stride + 4 * word + k % per_word * item;
}

// An (N, K) matrix of whole panels and steps, packed, with `gap` bytes of NaN between the panels.
struct ReferencePanels {
  ReferencePanels(const TestMatrix& weight, const MatmulKernel& kernel, Size gap, Edge edge)
      : stride(weight.cols() * kernel.nr * size_of(kernel.b) + gap),
        memory(weight.rows() / kernel.nr * stride - gap, edge) {
    for (Size n = 0; n < weight.rows(); ++n) {
      for (Size k = 0; k < weight.cols(); ++k) {
        write_item(memory.data() + packed_offset(kernel, n, k, stride), kernel.b, weight.at(n, k));
      }
    }
  }

  Size stride;
  Guarded memory;
};

}  // namespace halftile::test

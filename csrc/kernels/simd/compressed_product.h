// The inner loop for bfloat12 panels that one short tile reads, and no other. The values go from
// their codes to the sums in registers, in the order in which `accumulate` would add them.
#pragma once

#include <concepts>

#include "kernels/simd/compression.h"
#include "kernels/simd/product.h"

namespace halftile {
namespace {

// A line of the decoded unit must be one step along K, and the sums must leave some registers free.
template <class Product, int kRows, int kVectors>
concept DecodesInRegisters =
    std::same_as<Product, WidenedProduct> && kVectors * kVectorBytes == kCacheLine && kRows <= 4;

// Adds one unit of each of kPanels panels, of which none has an escape. `a` is at its first column.
template <int kRows, int kVectors, int kPanels, class OnStep>
HALFTILE_INLINE void accumulate_unit(Floats (&sums)[kRows][kPanels * kVectors],
                                     const char* const (&a)[kRows], Source units, Bytes table,
                                     const OnStep& on_step) {
  using Product = WidenedProduct;
  HALFTILE_UNROLL
  for (int line = 0; line < 2; ++line) {
    on_step(), on_step();
    HALFTILE_UNROLL
    for (int p = 0; p < kPanels; ++p) {
      Words pairs[kVectors][2];
      HALFTILE_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        look_up_pairs(table, units.at(p, v * kVectorBytes).data, line, pairs[v]);
      }
      HALFTILE_UNROLL
      for (int k = 0; k < 4; ++k) {
        asm volatile("" ::: "memory");  // load `a` again; there is no register to keep it
        HALFTILE_UNROLL
        for (int r = 0; r < kRows; ++r) {
          const Floats left = Product::left(a[r], 4 * line + k);
          HALFTILE_UNROLL
          for (int v = 0; v < kVectors; ++v) {
            Floats& sum = sums[r][p * kVectors + v];
            sum = Product::add(sum, left, Product::widened(pairs[v][k / 2], k % 2));
          }
        }
      }
    }
  }
}

// How many of these panels' units come before the next escape.
HALFTILE_INLINE Size units_before_escape(const CompressedPanels& panels, Size first, int count) {
  Escape next = kNoEscape;
  for (int p = 0; p < count; ++p) next = lesser(next, *panels.escapes[first + p]);
  return (next >> 8) / (kUnitBytes / 2) - panels.first_unit;
}

}  // namespace
}  // namespace halftile

// A matmul kernel, from a product and a tile shape.
#pragma once

#include "kernels/simd/product.h"

namespace halftile {
namespace {

template <class Product, int kRows, int kVectors, int kPanels>
void multiply_panels(const Tile& t, Size first) {
  constexpr int kWidth = kPanels * kVectors;
  constexpr int kLines = ceil_div(kVectors * kVectorBytes, kCacheLine);
  const Size offset = first * kVectors * kVectorBytes;
  const auto carried = [&](int r, int v) {
    return load<Floats>(t.carry + r * t.carry_stride + offset + v * kVectorBytes);
  };

  const char* a[kRows];
  Floats sums[kRows][kWidth];
  const bool resume = t.carry && !t.restart;
  HALFTILE_UNROLL
  for (int r = 0; r < kRows; ++r) {
    a[r] = t.a + r * t.a_stride;
    HALFTILE_UNROLL
    for (int v = 0; v < kWidth; ++v) sums[r][v] = resume ? carried(r, v) : Floats{};
  }

  // Short tiles stream, and need their lines soon: into L1. Tall ones fetch the next panel: into
  // L2.
  constexpr int kLocality = kRows <= 4 ? 3 : 2;
  const Size panel_stride = t.panel_stride, ahead_step = t.ahead_step,
             ahead_stride = t.ahead_stride;
  std::uintptr_t ahead = t.ahead + first * ahead_stride;
  const auto prefetch = [&] {
    HALFTILE_UNROLL
    for (int line = 0; line < kLines; ++line, ahead += ahead_step) {
      HALFTILE_UNROLL
      for (int p = 0; p < kPanels; ++p) {
        __builtin_prefetch(reinterpret_cast<const void*>(ahead + p * ahead_stride), 0, kLocality);
      }
    }
  };
  accumulate<Product, kRows, kVectors, kPanels>(sums, a, t.b + first * panel_stride, panel_stride,
                                                t.depth, prefetch);

  if (t.carry && t.restart) {
    HALFTILE_UNROLL
    for (int r = 0; r < kRows; ++r) {
      HALFTILE_UNROLL
      for (int v = 0; v < kWidth; ++v) sums[r][v] += carried(r, v);
    }
  }
  char* const c = t.c + offset;
  const Size c_stride = t.c_stride;
  HALFTILE_UNROLL
  for (int r = 0; r < kRows; ++r) {
    HALFTILE_UNROLL
    for (int v = 0; v < kWidth; ++v) store(c + r * c_stride + v * kVectorBytes, sums[r][v]);
  }
}

template <class Product, int kRows, int kVectors>
void multiply(const Tile& t) {
  if constexpr (kRows > 1) {
    if (t.rows < kRows) return multiply<Product, kRows - 1, kVectors>(t);
  }
  // The streaming variant. Few rows make too few chains to hide the product's latency, and one
  // stream does not keep memory busy, so it takes several panels at once.
  constexpr int kStreams = 8 / (kRows * kVectors);
  Size p = 0;
  if constexpr (kStreams > 1) {
    for (; p + kStreams <= t.panels; p += kStreams) {
      multiply_panels<Product, kRows, kVectors, kStreams>(t, p);
    }
  }
  for (; p < t.panels; ++p) multiply_panels<Product, kRows, kVectors, 1>(t, p);
}

template <class Product, int kRows, int kColumns>
constexpr MatmulKernel matmul_kernel(const char* name) {
  return {.name = name,
          .a = Product::kA,
          .b = Product::kB,
          .mr = kRows,
          .nr = kColumns,
          .k_step = Product::kDepth,
          .multiply = multiply<Product, kRows, kColumns / kLanes>,
          .peak = peak_loop<Product>};
}

}  // namespace
}  // namespace halftile

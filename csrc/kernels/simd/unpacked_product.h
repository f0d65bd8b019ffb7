// A few rows times weights that are not packed. Memory sets the pace, so the weights are transposed
// a cache line at a time while later lines are on their way.
#pragma once

#include "kernels/simd/product.h"
#include "kernels/simd/transpose.h"

namespace halftile {
namespace {

template <class Product, int kRows = UnpackedTile::kMostRows>
void multiply_unpacked(const UnpackedTile& t) {
  if constexpr (kRows > 1) {
    if (t.rows < kRows) return multiply_unpacked<Product, kRows - 1>(t);
  }
  constexpr int kWidth = kLanes < 8 ? 16 : 2 * kLanes, kVectors = kWidth / kLanes;
  constexpr Size kLineDepth = kCacheLine / size_of(Product::kB), kDistance = 1024;
  const Size stride = t.weights.stride, bytes = t.depth * size_of(Product::kB);
  const Size distance = lesser(kDistance, bytes);
  for (Size col = 0; col < UnpackedTile::kColumns; col += kWidth) {
    const char* a[kRows];
    HALFTILE_UNROLL
    for (int r = 0; r < kRows; ++r) a[r] = t.a.at(r, 0).data;
    typename Product::Sum sums[kRows][kVectors] = {};
    for (Size at = 0; at < bytes; at += kCacheLine) {
      const char* const from = t.weights.at(col, at).data;
      // Past their end, the rows that follow are the next group's.
      std::uintptr_t ahead = reinterpret_cast<std::uintptr_t>(from) + distance +
                             (at + distance < bytes ? 0 : kWidth * stride - bytes);
      alignas(kCacheLine) char panel[kWidth * kCacheLine];
#pragma GCC unroll 1
      for (int v = 0; v < kVectors; ++v) {
        HALFTILE_UNROLL
        for (int word = 0; word < kCacheLine / 4; word += 4) {
          transpose_quads(from + v * kLanes * stride + 4 * word, stride,
                          panel + 4 * (word * kWidth + v * kLanes), 4 * kWidth);
          HALFTILE_UNROLL
          for (int i = 0; i < kLanes / 4; ++i, ahead += stride) {
            __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
          }
        }
      }
      accumulate<Product, kRows, kVectors, 1>(sums, a, panel, 0, kLineDepth, [] {});
      HALFTILE_UNROLL
      for (const char*& row : a) row += kLineDepth * size_of(Product::kA);
    }
    HALFTILE_UNROLL
    for (int r = 0; r < kRows; ++r) {
      HALFTILE_UNROLL
      for (int v = 0; v < kVectors; ++v) store(t.c.at(r, 4 * (col + v * kLanes)).data, sums[r][v]);
    }
  }
}

}  // namespace
}  // namespace halftile

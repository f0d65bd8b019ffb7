// The inner loop for Arm's matrix instructions, on the panels that the other kernels read.
//
// An instruction takes two words along K from each of two columns and two rows, and adds to a block
// of 2 by 2 sums. So the loop zips two of a panel's rows of words as it loads them, and the sums
// are rearranged on the way in and on the way out. For a full tile that is 11 shuffles to 24
// products.
#pragma once

#include "kernels/simd/product.h"

namespace halftile {
namespace {

// `add(sum, a, b)` gives lane 2 * column + row.
template <class SumType, Dtype kType>
struct BlockProduct : WordProduct<SumType, kType> {
  static constexpr bool kInBlocks = true;
};

template <int kHalf, class V>
HALFTILE_INLINE V zip(V a, V b) {
  return __builtin_shufflevector(a, b, 2 * kHalf, 2 * kHalf + 4, 2 * kHalf + 1, 2 * kHalf + 5);
}

template <int kParity, class V>
HALFTILE_INLINE V unzip(V a, V b) {
  return __builtin_shufflevector(a, b, kParity, kParity + 2, kParity + 4, kParity + 6);
}

// As in product.h. An odd row is paired with itself, and an odd word with zeros.
template <class Product, int kRows, int kVectors, int kPanels, class OnStep>
  requires IsBlockProduct<Product>
HALFTILE_INLINE void accumulate(typename Product::Sum (&sums)[kRows][kPanels * kVectors],
                                const char* const (&a)[kRows], const char* b, Size panel_stride,
                                Size depth, const OnStep& on_step) {
  constexpr int kPairs = (kRows + 1) / 2, kWidth = kPanels * kVectors;
  constexpr Size kWordRow = kVectors * kVectorBytes;
  const auto second = [](int pair) { return lesser(2 * pair + 1, kRows - 1); };

  typename Product::Sum blocks[kPairs][kWidth][2];
  HALFTILE_UNROLL
  for (int i = 0; i < kPairs; ++i) {
    HALFTILE_UNROLL
    for (int v = 0; v < kWidth; ++v) {
      blocks[i][v][0] = zip<0>(sums[2 * i][v], sums[second(i)][v]);
      blocks[i][v][1] = zip<1>(sums[2 * i][v], sums[second(i)][v]);
    }
  }

  const auto step = [&](Size k, auto words) __attribute__((always_inline)) {
    Words left[kPairs];
    HALFTILE_UNROLL
    for (int i = 0; i < kPairs; ++i) {
      left[i] = as<Words>(
          Vector<std::uint64_t, 2>{load_part<std::uint64_t>(a[2 * i] + k, 4 * words),
                                   load_part<std::uint64_t>(a[second(i)] + k, 4 * words)});
    }
    on_step();
    if (words == 2) on_step();
    HALFTILE_UNROLL
    for (int v = 0; v < kWidth; ++v) {
      const char* const at = b + v / kVectors * panel_stride + v % kVectors * kVectorBytes;
      const Words upper = load<Words>(at),
                  lower = words == 2 ? load<Words>(at + kWordRow) : Words{};
      const Words right[] = {zip<0>(upper, lower), zip<1>(upper, lower)};
      HALFTILE_UNROLL
      for (int i = 0; i < kPairs; ++i) {
        blocks[i][v][0] = Product::add(blocks[i][v][0], left[i], right[0]);
        blocks[i][v][1] = Product::add(blocks[i][v][1], left[i], right[1]);
      }
    }
  };
  const Size end = depth * size_of(Product::kA);
  Size k = 0;
  for (; k + 8 <= end; k += 8, b += 2 * kWordRow) step(k, Constant<2>());
  if (k < end) step(k, Constant<1>());

  HALFTILE_UNROLL
  for (int r = 0; r < kRows; ++r) {
    HALFTILE_UNROLL
    for (int v = 0; v < kWidth; ++v) {
      const auto& pair = blocks[r / 2][v];
      sums[r][v] = r % 2 ? unzip<1>(pair[0], pair[1]) : unzip<0>(pair[0], pair[1]);
    }
  }
}

}  // namespace
}  // namespace halftile

// The inner loop of every SIMD kernel, and the products that it can be built on.
//
// A product says how one step along K is done: it takes kDepth elements from each operand, in
// kParts rounds of `add(sum, left(a, part), right(b, part))`.
#pragma once

#include "kernels/kernel.h"
#include "kernels/simd/vector.h"

namespace halftile {
namespace {

struct Float32Product {
  using Sum = Floats;
  static constexpr Dtype kA = Dtype::float32, kB = Dtype::float32;
  static constexpr int kDepth = 1, kParts = 1;

  static Floats left(const char* a, int part) { return splat<Floats>(load<float>(a + 4 * part)); }
  static Floats right(const char* b, int) { return load<Floats>(b); }
  static Sum add(Sum sum, Floats a, Floats b) { return multiply_add(a, b, sum); }
};

// BF16 without BF16 instructions. A shift gives the even element of a pair, and a mask the odd one.
struct WidenedProduct : Float32Product {
  static constexpr Dtype kB = Dtype::bfloat16;
  static constexpr int kDepth = 2, kParts = 2;

  // Not const, so that each step loads it. Held in a register, it pushes a sum out to memory.
  [[gnu::used]] static constinit inline Words odd_mask = Words{} + 0xffff0000;

  static Floats widened(Words pairs, int part) {
    return as<Floats>(part == 0 ? pairs << 16 : pairs & odd_mask);
  }
  static Floats right(const char* b, int part) { return widened(load<Words>(b), part); }
};

// Products that take whole words from both operands as they are.
template <class SumType, Dtype kType>
struct WordProduct {
  using Sum = SumType;
  static constexpr Dtype kA = kType, kB = kType;
  static constexpr int kDepth = 4 / size_of(kType), kParts = 1;

  static Words left(const char* a, int) { return splat<Words>(load<std::uint32_t>(a)); }
  static Words right(const char* b, int) { return load<Words>(b); }
};

// An integer product that takes the zero point off the right operand, and so needs no bias.
template <class Product>
concept RemovesZeroPoint = Product::kRemovesZeroPoint;

// The bits in an element of the right operand, which a product may pack more tightly than its type.
template <class Product>
constexpr int kRightBits = 8 * size_of(Product::kB);

// Those of block_product.h.
template <class Product>
concept IsBlockProduct = Product::kInBlocks;

// One whose sums are short for a chunk of columns at a time. See byte_products.h.
template <class Product>
concept HasChunks = Product::kChunk > 0;

// Makes the optimiser compute a value here, in a register, and then forget what it is.
template <class V>
HALFTILE_INLINE V pinned(V v) {
#if defined(HALFTILE_EMULATOR)
  asm volatile("" : "+m"(v));
#elif defined(__x86_64__)
  asm volatile("" : "+v"(v));
#else
  asm volatile("" : "+w"(v));
#endif
  return v;
}

// Adds the product of kRows rows and kPanels panels, each kVectors wide, to `sums`.
// `on_step` is called once for each step.
template <class Product, int kRows, int kVectors, int kPanels, class OnStep>
  requires(!IsBlockProduct<Product> && !HasChunks<Product>)
HALFTILE_INLINE void accumulate(typename Product::Sum (&sums)[kRows][kPanels * kVectors],
                                const char* const (&a)[kRows], const char* b, Size panel_stride,
                                Size depth, const OnStep& on_step) {
  constexpr Size kWordRow = kVectors * kVectorBytes;
  constexpr Size kStepA = Product::kDepth * size_of(Product::kA);
  constexpr Size kStepB = Product::kDepth * kRightBits<Product> / 32 * kWordRow;
  const Size end = depth * size_of(Product::kA);
#pragma GCC unroll 2
  for (Size k = 0; k < end; k += kStepA, b += kStepB) {
    on_step();
    HALFTILE_UNROLL
    for (int part = 0; part < Product::kParts; ++part) {
      if (part > 0)
        asm volatile("" ::: "memory");  // load `b` again; there is no register to keep it
      HALFTILE_UNROLL
      for (int p = 0; p < kPanels; ++p) {
        decltype(Product::right(b, 0)) right[kVectors];
        HALFTILE_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          right[v] = Product::right(b + p * panel_stride + v * kVectorBytes, part);
        }
        HALFTILE_UNROLL
        for (int r = 0; r < kRows; ++r) {
          const auto left = Product::left(a[r] + k, part);
          HALFTILE_UNROLL
          for (int v = 0; v < kVectors; ++v) {
            auto& sum = sums[r][p * kVectors + v];
            sum = Product::add(sum, left, right[v]);
          }
        }
      }
    }
  }
}

template <class Product>
Size peak_loop(Size rounds) {
  // Enough chains to hide the latency, and few enough to leave registers for the operands.
  constexpr int kChains = kVectorRegisters == 32 ? 20 : Product::kDepth == 8 ? 6 : 10;
  alignas(kCacheLine) const char zeros[kVectorBytes] = {};
  auto left = Product::left(opaque(zeros), 0);
  const auto right = Product::right(opaque(zeros), 0);
  typename Product::Sum sums[kChains] = {};
  for (Size round = 0; round < rounds; ++round) {
    HALFTILE_UNROLL
    for (auto& sum : sums) {
      left = pinned(left);
      sum = pinned(Product::add(sum, left, right));
    }
  }
  const Size words = rounds * kChains * kLanes * (IsBlockProduct<Product> ? 2 : 1);
  return words * Product::kDepth / Product::kParts;
}

}  // namespace
}  // namespace halftile

// Integer products for x86 CPUs without VNNI. `vpmaddubsw` adds pairs of unsigned by signed bytes
// in 16 bits, and would saturate on full-range operands, so these give up a bit or two of range.
#pragma once

#include <concepts>

#include "kernels/filter.h"
#include "kernels/simd/product.h"

namespace halftile {
namespace {

using Shorts = Vector<std::int16_t, 2 * kLanes>;

#if HALFTILE_VECTOR_BYTES == 64

HALFTILE_INLINE Shorts multiply_bytes(Words signed_bytes, Words unsigned_bytes) {
  return as<Shorts>(_mm512_maddubs_epi16(as<__m512i>(unsigned_bytes), as<__m512i>(signed_bytes)));
}

HALFTILE_INLINE Ints add_pairs(Shorts x) {
  return as<Ints>(_mm512_madd_epi16(as<__m512i>(x), as<__m512i>(Shorts{} + 1)));
}

#else

HALFTILE_INLINE Shorts multiply_bytes(Words signed_bytes, Words unsigned_bytes) {
  return as<Shorts>(_mm256_maddubs_epi16(as<__m256i>(unsigned_bytes), as<__m256i>(signed_bytes)));
}

HALFTILE_INLINE Ints add_pairs(Shorts x) {
  return as<Ints>(_mm256_madd_epi16(as<__m256i>(x), as<__m256i>(Shorts{} + 1)));
}

#endif

// Rows keep all eight bits. Three instructions to a word: 2 * 64 * 255 fits in 16 bits.
struct BytePairProduct : WordProduct<Ints, Dtype::int8> {
  static constexpr int kLevelsA = 64, kLevelsB = 127;

  static Sum add(Sum sum, Words a, Words b) { return sum + add_pairs(multiply_bytes(a, b)); }
};

// Two instructions to a word. The sums stay in 16 bits for a chunk of columns, which filter.h
// explains, and are widened only at its end. A row's codes are stored from 1 to 181, so two
// products with a query's still fit in 16 bits.
struct ChunkProduct : BytePairProduct {
  static constexpr int kLevelsA = 90, kLevelsB = 90, kChunk = 64;

  // These sums wrap around.
  struct Step : WordProduct<Vector<std::uint16_t, 2 * kLanes>, Dtype::int8> {
    static Sum add(Sum sum, Words a, Words b) { return sum + as<Sum>(multiply_bytes(a, b)); }
  };
};

// As in product.h.
template <std::same_as<ChunkProduct> Product, int kRows, int kVectors, int kPanels, class OnStep>
HALFTILE_INLINE void accumulate(Ints (&sums)[kRows][kVectors], const char* const (&a)[kRows],
                                const char* b, Size, Size depth, const OnStep& on_step) {
  using Step = Product::Step;
  Size k = 0, bias = chunk_biases_at(depth);
  const auto add_chunk = [&](auto columns) __attribute__((always_inline)) {
    typename Step::Sum shorts[kRows][kVectors];
    const char* chunks[kRows];
    HALFTILE_UNROLL
    for (int r = 0; r < kRows; ++r) {
      chunks[r] = a[r] + k;
      HALFTILE_UNROLL
      for (auto& sum : shorts[r]) sum = as<typename Step::Sum>(Step::left(a[r] + bias, 0));
    }
    accumulate<Step, kRows, kVectors, 1>(shorts, chunks, b + k * kVectors * kLanes, 0, columns,
                                         on_step);
    HALFTILE_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) {
      Ints& sum = sums[i / kVectors][i % kVectors];
      sum += add_pairs(as<Shorts>(shorts[i / kVectors][i % kVectors]));
      asm("" : "+m"(sum));  // the registers are for the short sums
    }
  };
  for (; k + Product::kChunk <= depth; k += Product::kChunk, bias += 4)
    add_chunk(Constant<Product::kChunk>());
  if (k < depth) add_chunk(depth - k);
}

// A word has eight codes: the first four in its bytes' low halves, and the rest in their high
// halves. The codes are the even numbers up to 30, and are stored halved. All eight products share
// one widening.
struct NibbleProduct : BytePairProduct {
  static constexpr int kLevelsA = 127, kLevelsB = 15, kDepth = 8;

  struct Two {
    Words first, second;
  };

  static Two left(const char* a, int) {
    return {BytePairProduct::left(a, 0), BytePairProduct::left(a + 4, 0)};
  }
  static Two right(const char* b, int) {
    const Words word = load<Words>(b);
    return {word << 1 & 0x1e1e1e1e, word >> 3 & 0x1e1e1e1e};
  }
  static Sum add(Sum sum, Two a, Two b) {
    return sum + add_pairs(multiply_bytes(a.first, b.first) + multiply_bytes(a.second, b.second));
  }
};

template <>
constexpr int kRightBits<NibbleProduct> = 4;

HALFTILE_INLINE NibbleProduct::Two pinned(NibbleProduct::Two v) {
  return {pinned(v.first), pinned(v.second)};
}

}  // namespace
}  // namespace halftile

// Integer products for x86 CPUs without VNNI. `vpmaddubsw` adds pairs of unsigned by signed bytes
// in 16 bits, and would saturate on full-range operands, so these give up a bit or two of range.
#pragma once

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

// With seven bits on both sides, two words' products share one widening: 4 * 64 * 127 fits too.
// That is five instructions to two words.
struct SevenBitProduct : BytePairProduct {
  static constexpr int kLevelsB = 63, kDepth = 8;

  struct Two {
    Words first, second;
  };

  static Two left(const char* a, int) {
    return {BytePairProduct::left(a, 0), BytePairProduct::left(a + 4, 0)};
  }
  static Two right(const char* b, Size word_row, int) {
    return {load<Words>(b), load<Words>(b + word_row)};
  }
  static Sum add(Sum sum, Two a, Two b) {
    return sum + add_pairs(multiply_bytes(a.first, b.first) + multiply_bytes(a.second, b.second));
  }
};

// A word has eight codes: the first four in its bytes' low halves, and the rest in their high
// halves. The codes are the even numbers up to 30, and are stored halved.
struct NibbleProduct : SevenBitProduct {
  static constexpr int kLevelsA = 127, kLevelsB = 15;

  static Two right(const char* b, Size, int) {
    const Words word = load<Words>(b);
    return {word << 1 & 0x1e1e1e1e, word >> 3 & 0x1e1e1e1e};
  }
};

template <>
constexpr int kRightBits<NibbleProduct> = 4;

HALFTILE_INLINE SevenBitProduct::Two pinned(SevenBitProduct::Two v) {
  return {pinned(v.first), pinned(v.second)};
}

}  // namespace
}  // namespace halftile

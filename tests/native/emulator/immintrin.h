// Stands in for <immintrin.h> when HALFTILE_EMULATOR is on, so that a CPU with only AVX2 and FMA
// can run every x86 kernel.
//
// It offers only the intrinsics that kernels use; a new one fails to compile until it is added
// here. SIMDe does the work, except for the instructions that add products. There it is slow, and
// laxer than the hardware: it rounds twice in an FMA, and keeps subnormals in vdpbf16ps.
#pragma once

#include <simde/x86/avx2.h>
#include <simde/x86/avx512/cmp.h>
#include <simde/x86/avx512/madd.h>
#include <simde/x86/avx512/maddubs.h>
#include <simde/x86/avx512/mov.h>
#include <simde/x86/avx512/mov_mask.h>
#include <simde/x86/avx512/shuffle.h>

#include <cstdint>

// Kernels unroll these hundreds of times, and inlining them would take minutes to compile.
#define HALFTILE_INSTRUCTION [[gnu::noinline, maybe_unused]] static

// For the hot loops, which touch only their arguments. GCC 12 crashes if such a function inlines
// sanitised code, so those that call SIMDe go without.
#define HALFTILE_UNSANITIZED [[gnu::no_sanitize("address", "undefined")]]

using __m256 = simde__m256;
using __m256i = simde__m256i;
using __m512 = simde__m512;
using __m512i = simde__m512i;
using __m512bh [[gnu::vector_size(64)]] = std::uint16_t;
using __mmask16 = simde__mmask16;

namespace halftile::emulator {

// The hot instructions are performed in pieces of 16 bytes, which the host's own registers hold.
using Words [[gnu::vector_size(16)]] = std::uint32_t;
using Shorts [[gnu::vector_size(16)]] = std::int16_t;

#define HALFTILE_PIECE HALFTILE_UNSANITIZED [[gnu::always_inline]] static inline

// Gives `step` each piece of the three operands, as Words.
template <auto step, class Sums, class Operand>
HALFTILE_PIECE Sums in_pieces(Sums sums, const Operand& a, const Operand& b) {
  using Piece [[gnu::vector_size(16), gnu::may_alias]] = std::uint32_t;
#pragma GCC unroll 4
  for (unsigned i = 0; i < sizeof sums / sizeof(Piece); ++i) {
    Piece& piece = reinterpret_cast<Piece*>(&sums)[i];
    piece =
        step(piece, reinterpret_cast<const Piece*>(&a)[i], reinterpret_cast<const Piece*>(&b)[i]);
  }
  return sums;
}

// In assembly, since a flag for FMA would let SIMDe include the real <immintrin.h>.
HALFTILE_PIECE Words add_product(Words sums, Words a, Words b) {
  asm("vfmadd231ps %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
  return sums;
}

HALFTILE_PIECE Words flushed(Words x) { return x & 0x7f800000 ? x : x & 0x80000000; }

// As in Intel's manual: two FMAs, the odd elements' first, with subnormal inputs and results taken
// as zero. The instruction always rounds to nearest; here that comes from the mode tasks run in.
HALFTILE_PIECE Words add_bfloat16_products(Words sums, Words a, Words b) {
  sums = flushed(add_product(flushed(sums), flushed(a & 0xffff0000), flushed(b & 0xffff0000)));
  return flushed(add_product(sums, flushed(a << 16), flushed(b << 16)));
}

// Unsigned bytes of `a` by signed bytes of `b`. The sums wrap around.
HALFTILE_PIECE Words add_byte_products(Words sums, Words a, Words b) {
  const Shorts even_a = Shorts(a & 0x00ff00ff), odd_a = Shorts(a >> 8 & 0x00ff00ff);
  const Shorts even_b = Shorts(b << 8) >> 8, odd_b = Shorts(b) >> 8;
  return sums + Words(__builtin_ia32_pmaddwd128(even_a, even_b)) +
         Words(__builtin_ia32_pmaddwd128(odd_a, odd_b));
}

#undef HALFTILE_PIECE

}  // namespace halftile::emulator

// Floating-point products

HALFTILE_UNSANITIZED HALFTILE_INSTRUCTION __m256 _mm256_fmadd_ps(__m256 a, __m256 b, __m256 sums) {
  return halftile::emulator::in_pieces<halftile::emulator::add_product>(sums, a, b);
}

HALFTILE_UNSANITIZED HALFTILE_INSTRUCTION __m512 _mm512_fmadd_ps(__m512 a, __m512 b, __m512 sums) {
  return halftile::emulator::in_pieces<halftile::emulator::add_product>(sums, a, b);
}

HALFTILE_UNSANITIZED HALFTILE_INSTRUCTION __m512 _mm512_dpbf16_ps(__m512 sums, __m512bh a,
                                                                  __m512bh b) {
  return halftile::emulator::in_pieces<halftile::emulator::add_bfloat16_products>(sums, a, b);
}

// Integer products

HALFTILE_INSTRUCTION __m256i _mm256_shuffle_epi8(__m256i table, __m256i codes) {
  return simde_mm256_shuffle_epi8(table, codes);
}

HALFTILE_INSTRUCTION __m512i _mm512_shuffle_epi8(__m512i table, __m512i codes) {
  return simde_mm512_shuffle_epi8(table, codes);
}

HALFTILE_INSTRUCTION __m256i _mm256_maddubs_epi16(__m256i a, __m256i b) {
  return simde_mm256_maddubs_epi16(a, b);
}

HALFTILE_INSTRUCTION __m512i _mm512_maddubs_epi16(__m512i a, __m512i b) {
  return simde_mm512_maddubs_epi16(a, b);
}

HALFTILE_INSTRUCTION __m256i _mm256_madd_epi16(__m256i a, __m256i b) {
  return simde_mm256_madd_epi16(a, b);
}

HALFTILE_INSTRUCTION __m512i _mm512_madd_epi16(__m512i a, __m512i b) {
  return simde_mm512_madd_epi16(a, b);
}

HALFTILE_UNSANITIZED HALFTILE_INSTRUCTION __m256i _mm256_dpbusd_avx_epi32(__m256i sums, __m256i a,
                                                                          __m256i b) {
  return halftile::emulator::in_pieces<halftile::emulator::add_byte_products>(sums, a, b);
}

HALFTILE_UNSANITIZED HALFTILE_INSTRUCTION __m512i _mm512_dpbusd_epi32(__m512i sums, __m512i a,
                                                                      __m512i b) {
  return halftile::emulator::in_pieces<halftile::emulator::add_byte_products>(sums, a, b);
}

// Conversions

HALFTILE_INSTRUCTION __m256i _mm256_cvtepu16_epi32(__m128i a) {
  return simde_mm256_cvtepu16_epi32(a);
}

HALFTILE_INSTRUCTION __m512i _mm512_cvtepu16_epi32(__m256i a) {
  using Halves [[gnu::vector_size(32)]] = std::uint16_t;
  using Words [[gnu::vector_size(64)]] = std::uint32_t;
  return reinterpret_cast<__m512i>(__builtin_convertvector(reinterpret_cast<Halves>(a), Words));
}

HALFTILE_INSTRUCTION __m512i _mm512_maskz_cvtepu16_epi32(__mmask16 keep, __m256i a) {
  return simde_mm512_maskz_mov_epi32(keep, _mm512_cvtepu16_epi32(a));
}

// Comparisons and masks

#define _CMP_EQ_OQ SIMDE_CMP_EQ_OQ
#define _CMP_NEQ_UQ SIMDE_CMP_NEQ_UQ
#define _CMP_LT_OQ SIMDE_CMP_LT_OQ
#define _CMP_LE_OQ SIMDE_CMP_LE_OQ
#define _CMP_GT_OQ SIMDE_CMP_GT_OQ
#define _CMP_GE_OQ SIMDE_CMP_GE_OQ
#define _CMP_NLT_UQ SIMDE_CMP_NLT_UQ
#define _CMP_NLE_UQ SIMDE_CMP_NLE_UQ
#define _CMP_NGT_UQ SIMDE_CMP_NGT_UQ
#define _CMP_NGE_UQ SIMDE_CMP_NGE_UQ
#define _CMP_ORD_Q SIMDE_CMP_ORD_Q
#define _CMP_UNORD_Q SIMDE_CMP_UNORD_Q

HALFTILE_INSTRUCTION __m256 _mm256_cmp_ps(__m256 a, __m256 b, int predicate) {
  return simde_mm256_cmp_ps(a, b, predicate);
}

HALFTILE_INSTRUCTION __mmask16 _mm512_cmp_ps_mask(__m512 a, __m512 b, int predicate) {
  return simde_mm512_cmp_ps_mask(a, b, predicate);
}

HALFTILE_INSTRUCTION int _mm256_movemask_ps(__m256 a) { return simde_mm256_movemask_ps(a); }

HALFTILE_INSTRUCTION __mmask16 _mm512_movepi32_mask(__m512i a) {
  return simde_mm512_movepi32_mask(a);
}

#undef HALFTILE_INSTRUCTION
#undef HALFTILE_UNSANITIZED

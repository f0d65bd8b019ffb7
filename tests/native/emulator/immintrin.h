// Stands in for <immintrin.h> when HALFTILE_EMULATOR is on, so that any x86 CPU can run every
// kernel.
//
// It offers only the intrinsics that kernels use; a new one fails to compile until it is added
// here. SIMDe does the work, except where it is laxer than the hardware: it rounds twice in an FMA,
// and keeps subnormals in vdpbf16ps.
#pragma once

#include <simde/x86/avx2.h>
#include <simde/x86/avx512/cmp.h>
#include <simde/x86/avx512/dpbusd.h>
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

HALFTILE_UNSANITIZED [[gnu::always_inline]] static inline float flushed(float x) {
  const auto bits = __builtin_bit_cast(std::uint32_t, x);
  return __builtin_bit_cast(float, bits & 0x7f800000 ? bits : bits & 0x80000000);
}

HALFTILE_UNSANITIZED [[gnu::always_inline]] static inline float operand(std::uint32_t bfloat16) {
  return flushed(__builtin_bit_cast(float, bfloat16 << 16));
}

// vpdpbusd wraps around, where SIMDe's signed sums would overflow.
template <class V>
static V wrapping_add(V a, V b) {
  using Words [[gnu::vector_size(sizeof(V))]] = std::uint32_t;
  return reinterpret_cast<V>(reinterpret_cast<Words>(a) + reinterpret_cast<Words>(b));
}

}  // namespace halftile::emulator

// Floating-point products

HALFTILE_UNSANITIZED HALFTILE_INSTRUCTION __m256 _mm256_fmadd_ps(__m256 a, __m256 b, __m256 c) {
  for (int i = 0; i < 8; ++i) c[i] = __builtin_fmaf(a[i], b[i], c[i]);
  return c;
}

HALFTILE_UNSANITIZED HALFTILE_INSTRUCTION __m512 _mm512_fmadd_ps(__m512 a, __m512 b, __m512 c) {
  for (int i = 0; i < 16; ++i) c[i] = __builtin_fmaf(a[i], b[i], c[i]);
  return c;
}

// As in Intel's manual: two FMAs, the odd elements' first, with subnormal inputs and results taken
// as zero. The instruction always rounds to nearest; here that comes from the mode tasks run in.
HALFTILE_UNSANITIZED HALFTILE_INSTRUCTION __m512 _mm512_dpbf16_ps(__m512 sums, __m512bh a,
                                                                  __m512bh b) {
  using halftile::emulator::flushed, halftile::emulator::operand;
  for (int i = 0; i < 16; ++i) {
    float sum = flushed(sums[i]);
    sum = flushed(__builtin_fmaf(operand(a[2 * i + 1]), operand(b[2 * i + 1]), sum));
    sums[i] = flushed(__builtin_fmaf(operand(a[2 * i]), operand(b[2 * i]), sum));
  }
  return sums;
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

HALFTILE_INSTRUCTION __m256i _mm256_dpbusd_avx_epi32(__m256i sums, __m256i a, __m256i b) {
  return halftile::emulator::wrapping_add(sums, simde_mm256_dpbusd_epi32(__m256i{}, a, b));
}

HALFTILE_INSTRUCTION __m512i _mm512_dpbusd_epi32(__m512i sums, __m512i a, __m512i b) {
  return halftile::emulator::wrapping_add(sums, simde_mm512_dpbusd_epi32(__m512i{}, a, b));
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

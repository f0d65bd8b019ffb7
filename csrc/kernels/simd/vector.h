// Vectors of the width that the including kernel file is built for (HALFTILE_VECTOR_BYTES).
//
// The compiler's vector extensions give most operations at any width. Only the rest are spelled
// with intrinsics. Everything in simd/ lives in an anonymous namespace and calls no inline function
// of the standard library: the linker keeps one copy of each, and might keep the AVX-512 one.
#pragma once

#include <utility>

#include "base/types.h"

#if HALFTILE_VECTOR_BYTES > 16
#include <immintrin.h>
#elif defined(HALFTILE_NEON)
#include <arm_neon.h>
#endif

#define HALFTILE_INLINE [[gnu::always_inline]] inline
#define HALFTILE_UNROLL _Pragma("GCC unroll 32")

namespace halftile {
namespace {

constexpr int kVectorBytes = HALFTILE_VECTOR_BYTES;
constexpr int kLanes = kVectorBytes / 4;
#if defined(__aarch64__)
constexpr int kVectorRegisters = 32;
#else
constexpr int kVectorRegisters = kVectorBytes == 64 ? 32 : 16;
#endif

template <class T, int kCount>
using Vector [[gnu::vector_size(sizeof(T) * kCount)]] = T;

using Floats = Vector<float, kLanes>;
using Ints = Vector<std::int32_t, kLanes>;
using Words = Vector<std::uint32_t, kLanes>;
using Halves = Vector<std::uint16_t, kLanes>;

template <class To, class From>
HALFTILE_INLINE To as(From from) {
  return __builtin_bit_cast(To, from);
}

template <class To, class From>
HALFTILE_INLINE To convert(From from) {
  return __builtin_convertvector(from, To);
}

template <class V, class T>
HALFTILE_INLINE V splat(T value) {
  return value - V{};
}

template <class T>
HALFTILE_INLINE T lesser(T a, T b) {
  return a < b ? a : b;
}

template <class T>
HALFTILE_INLINE T greater(T a, T b) {
  return a > b ? a : b;
}

// Lane i of the result is lane kSource(i) of `a` followed by `b`.
template <int kCount, auto kSource, class V>
HALFTILE_INLINE auto shuffle(V a, V b) {
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
    return __builtin_shufflevector(a, b, kSource(kLane)...);
  }(std::make_integer_sequence<int, kCount>());
}

// Combines a vector's lanes, in halves.
template <class V, class Combine>
HALFTILE_INLINE auto across(V v, const Combine& combine) {
  constexpr int kHalf = sizeof v / sizeof v[0] / 2;
  if constexpr (kHalf == 1) {
    return combine(+v[0], +v[1]);
  } else {
    return across(combine(shuffle<kHalf, [](int i) { return i; }>(v, v),
                          shuffle<kHalf, [](int i) { return kHalf + i; }>(v, v)),
                  combine);
  }
}

template <class V>
HALFTILE_INLINE auto sum_of(V v) {
  return across(v, [](auto a, auto b) { return a + b; });
}

template <class V>
HALFTILE_INLINE auto largest_of(V v) {
  return across(v, [](auto a, auto b) { return greater(a, b); });
}

// Hides a pointer's value from the optimiser, which must then load through it.
HALFTILE_INLINE const char* opaque(const char* pointer) {
  asm volatile("" : "+r"(pointer));
  return pointer;
}

#if HALFTILE_VECTOR_BYTES == 64

HALFTILE_INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
  return as<Floats>(_mm512_fmadd_ps(as<__m512>(a), as<__m512>(b), as<__m512>(c)));
}

HALFTILE_INLINE Words zero_extend(Halves h) {
  return as<Words>(_mm512_maskz_cvtepu16_epi32(0xffff, as<__m256i>(h)));
}

// A bit for each lane in which a < b.
HALFTILE_INLINE unsigned less_bits(Floats a, Floats b) {
  return _mm512_cmp_ps_mask(as<__m512>(a), as<__m512>(b), _CMP_LT_OQ);
}

#elif HALFTILE_VECTOR_BYTES == 32

HALFTILE_INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
  return as<Floats>(_mm256_fmadd_ps(as<__m256>(a), as<__m256>(b), as<__m256>(c)));
}

HALFTILE_INLINE Words zero_extend(Halves h) {
  return as<Words>(_mm256_cvtepu16_epi32(as<__m128i>(h)));
}

HALFTILE_INLINE unsigned less_bits(Floats a, Floats b) {
  return _mm256_movemask_ps(as<__m256>(a < b));
}

#elif defined(HALFTILE_NEON)

HALFTILE_INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
  return as<Floats>(vfmaq_f32(as<float32x4_t>(c), as<float32x4_t>(a), as<float32x4_t>(b)));
}

HALFTILE_INLINE Words zero_extend(Halves h) { return as<Words>(vmovl_u16(as<uint16x4_t>(h))); }

HALFTILE_INLINE unsigned less_bits(Floats a, Floats b) {
  return vaddvq_u32(as<uint32x4_t>((a < b) & Ints{1, 2, 4, 8}));
}

#else

HALFTILE_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }
HALFTILE_INLINE Words zero_extend(Halves h) { return convert<Words>(h); }

HALFTILE_INLINE unsigned less_bits(Floats a, Floats b) {
  const Ints bits = (a < b) & Ints{1, 2, 4, 8};
  return bits[0] | bits[1] | bits[2] | bits[3];
}

#endif

HALFTILE_INLINE Floats magnitude(Floats x) { return as<Floats>(as<Words>(x) & 0x7fffffff); }

HALFTILE_INLINE Floats widen(Halves bits) { return as<Floats>(zero_extend(bits) << 16); }

// BF16 in the high halves. To nearest even, in integers, since the hardware flushes subnormals.
HALFTILE_INLINE Words rounded_bits(Floats x) {
  const Words bits = as<Words>(x);
  const Words rounded = bits + 0x7fff + (bits >> 16 & 1);
  const Words quiet_nan = bits | 0x400000;
  return x == x ? rounded : quiet_nan;
}

HALFTILE_INLINE Halves narrow(Floats x) { return convert<Halves>(rounded_bits(x) >> 16); }

// Two vectors share the shuffles, or one instruction where it gives the same bits.
HALFTILE_INLINE auto narrow(Floats first, Floats second) {
  using Both = Vector<std::uint16_t, 2 * kLanes>;
#if defined(__AVX512BF16__)
  constexpr int kSubnormal = 0x20;
  const __m512 low = as<__m512>(first), high = as<__m512>(second);
  if (__builtin_expect(_kortestz_mask16_u8(_mm512_fpclass_ps_mask(low, kSubnormal),
                                           _mm512_fpclass_ps_mask(high, kSubnormal)),
                       1)) {
    return as<Both>(_mm512_cvtne2ps_pbh(high, low));
  }
#endif
  return shuffle<2 * kLanes, [](int i) { return 2 * i + 1; }>(as<Both>(rounded_bits(first)),
                                                              as<Both>(rounded_bits(second)));
}

// The first `bytes` of a vector, and zeros. Tails go through the same arithmetic as the rest.
template <class V>
HALFTILE_INLINE V load_part(const void* from, Size bytes) {
  V v{};
  __builtin_memcpy(&v, from, bytes);
  return v;
}

template <class V>
HALFTILE_INLINE void store_part(void* to, V v, Size bytes) {
  __builtin_memcpy(to, &v, bytes);
}

// A number that converts to Size, and that the compiler knows.
template <Size kValue>
struct Constant {
  constexpr operator Size() const { return kValue; }
};

// Calls body(first, lanes) over [0, count). All but the last call have a constant `lanes`.
template <int kStep = kLanes, class Body>
HALFTILE_INLINE void for_each_vector(Size count, const Body& body) {
  Size i = 0;
  for (; i + kStep <= count; i += kStep) body(i, Constant<kStep>());
  if (i < count) body(i, count - i);
}

}  // namespace
}  // namespace halftile

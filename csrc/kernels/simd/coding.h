// The coded BF16 of routines.h, at this file's vector width. The format is the same at all widths:
// in a unit, byte j of the first line and the low half of byte j of the third make one value, and
// the second line and the high halves another. Each 16 bytes are zipped as x86 and Arm both do.
#pragma once

#include "kernels/routines.h"
#include "kernels/simd/vector.h"

namespace halftile {
namespace {

using Bytes = Vector<std::uint8_t, kVectorBytes>;

// `table` is repeated in each 16 bytes.
HALFTILE_INLINE Bytes look_up(Bytes table, Bytes codes) {
#if HALFTILE_VECTOR_BYTES == 64
  return as<Bytes>(_mm512_shuffle_epi8(as<__m512i>(table), as<__m512i>(codes)));
#elif HALFTILE_VECTOR_BYTES == 32
  return as<Bytes>(_mm256_shuffle_epi8(as<__m256i>(table), as<__m256i>(codes)));
#elif defined(HALFTILE_NEON)
  return as<Bytes>(vqtbl1q_u8(as<uint8x16_t>(table), as<uint8x16_t>(codes)));
#else
  Bytes found;
  for (int i = 0; i < kVectorBytes; ++i) found[i] = table[codes[i]];
  return found;
#endif
}

template <int kHalf>
constexpr int zipped_byte(int i) {
  return i % 2 * kVectorBytes + i / 16 * 16 + kHalf * 8 + i % 16 / 2;
}

template <int kHigh>
constexpr int unzipped_byte(int i) {
  return i % 16 / 8 * kVectorBytes + i / 16 * 16 + i % 8 * 2 + kHigh;
}

void decode_units(const Decoding& job) {
  const auto [source, source_stride, target, target_stride, panels, units, codes, ahead] = job;
  const auto half = load<Vector<std::uint8_t, kCodes>>(codes);
  const Bytes table = shuffle<kVectorBytes, [](int i) { return i % kCodes; }>(half, half);
  for (Size unit = 0; unit < units; ++unit) {
    const char* from = source + unit * kCodedUnitBytes;
    char* to = target + unit * kCodedUnit * 2;
    for (Size p = 0; p < panels; ++p, from += source_stride, to += target_stride) {
      __builtin_prefetch(ahead + p * source_stride + unit * kCacheLine, 0, 3);
      HALFTILE_UNROLL
      for (int i = 0; i < kCacheLine; i += kVectorBytes) {
        const Words both = load<Words>(from + 2 * kCacheLine + i);
        HALFTILE_UNROLL
        for (int line = 0; line < 2; ++line) {
          const Bytes low = load<Bytes>(from + line * kCacheLine + i);
          const Bytes high = look_up(table, as<Bytes>(both >> 4 * line & 0x0f0f0f0f));
          char* const at = to + 2 * line * kCacheLine + i;
          store(at, shuffle<kVectorBytes, zipped_byte<0>>(low, high));
          store(at + kCacheLine, shuffle<kVectorBytes, zipped_byte<1>>(low, high));
        }
      }
    }
  }
}

bool encode_unit(const char* from, const std::uint8_t* table, char* to) {
  Bytes all_found = ~Bytes{};
  for (int i = 0; i < kCacheLine; i += kVectorBytes) {
    Bytes both{};
    for (int line = 0; line < 2; ++line) {
      const char* const at = from + 2 * line * kCacheLine + i;
      const Bytes first = load<Bytes>(at), second = load<Bytes>(at + kCacheLine);
      const Bytes high = shuffle<kVectorBytes, unzipped_byte<1>>(first, second);
      store(to + line * kCacheLine + i, shuffle<kVectorBytes, unzipped_byte<0>>(first, second));
      Bytes found{};
      for (int code = 0; code < kCodes; ++code) {
        const Bytes same = as<Bytes>(high == table[code]);
        const std::uint8_t shifted = code << 4 * line;
        both |= same & shifted;
        found |= same;
      }
      all_found &= found;
    }
    store(to + 2 * kCacheLine + i, both);
  }
  return across(as<Words>(all_found), [](auto a, auto b) { return a & b; }) == ~0u;
}

}  // namespace
}  // namespace halftile

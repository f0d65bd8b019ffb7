// The units of kernels/compressed.h, at this file's vector width.
//
// In bfloat12, byte j of the first line and the low half of byte j of the third make one value, and
// the second line and the high halves another. Each 16 bytes are zipped as x86 and Arm both do. In
// int4, a line's low halves give one line, and its high halves the next.
#pragma once

#include "kernels/compressed.h"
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

HALFTILE_INLINE Bytes load_table(const std::uint8_t* table) {
  const auto bytes = load<Vector<std::uint8_t, kTableSize>>(table);
#if HALFTILE_VECTOR_BYTES == 64 && !defined(HALFTILE_EMULATOR)
  return as<Bytes>(_mm512_maskz_broadcast_i32x4(0xffff, as<__m128i>(bytes)));
#elif HALFTILE_VECTOR_BYTES == 32 && !defined(HALFTILE_EMULATOR)
  return as<Bytes>(_mm256_broadcastsi128_si256(as<__m128i>(bytes)));
#else  // GCC 12 would do this through the stack on x86
  return shuffle<kVectorBytes, [](int i) { return i % kTableSize; }>(bytes, bytes);
#endif
}

HALFTILE_INLINE Bytes look_up_half(Bytes table, const char* codes, int half) {
  return look_up(table, as<Bytes>(load<Words>(codes) >> 4 * half & 0x0f0f0f0f));
}

// In bfloat12, `line` gives the decoded lines 2 * line and the next. This makes a vector of each.
// `from` is as far into the unit as those are into their lines.
HALFTILE_INLINE void look_up_pairs(Bytes table, const char* from, int line, Words (&pairs)[2]) {
  const Bytes high = look_up_half(table, from + 2 * kCacheLine, line);
  const Bytes low = load<Bytes>(from + line * kCacheLine);
  pairs[0] = as<Words>(shuffle<kVectorBytes, zipped_byte<0>>(low, high));
  pairs[1] = as<Words>(shuffle<kVectorBytes, zipped_byte<1>>(low, high));
}

template <Dtype kType>
HALFTILE_INLINE void look_up_unit(Bytes table, const char* from, char* to) {
  HALFTILE_UNROLL
  for (int line = 0; line < 2; ++line) {
    HALFTILE_UNROLL
    for (int i = 0; i < kCacheLine; i += kVectorBytes) {
      Words values[2];
      if constexpr (kType == Dtype::int8) {
        values[0] = as<Words>(look_up_half(table, from + line * kCacheLine + i, 0));
        values[1] = as<Words>(look_up_half(table, from + line * kCacheLine + i, 1));
      } else {
        look_up_pairs(table, from + i, line, values);
      }
      store(to + 2 * line * kCacheLine + i, values[0]);
      store(to + (2 * line + 1) * kCacheLine + i, values[1]);
    }
  }
}

// Puts right the values that the table lacked, in `count` units that have been decoded to `to`.
HALFTILE_INLINE void apply_escapes(const CompressedPanels& panels, Size panel, Size unit,
                                   Size count, char* to) {
  constexpr Size kValues = kUnitBytes / 2;
  const Size first = (panels.first_unit + unit) * kValues;
  const Escape end = (first + count * kValues) << 8;
  for (const Escape*& next = panels.escapes[panel]; __builtin_expect(*next < end, 0); ++next) {
    to[2 * ((*next >> 8) - first) + 1] = static_cast<char>(*next);
  }
}

// As Decode, to values of kType.
template <Dtype kType>
HALFTILE_INLINE void decode_inline(const CompressedPanels& panels, Size panel, Size unit,
                                   Size count, char* to) {
  constexpr Size kBytes = compressed_unit_bytes(kType);
  const Bytes table = load_table(panels.table);
  const char* const from = panels.units.at(panel, unit * kBytes).data;
#pragma GCC unroll 2
  for (Size i = 0; i < count; ++i)
    look_up_unit<kType>(table, from + i * kBytes, to + i * kUnitBytes);
  if constexpr (kType == Dtype::bfloat16) apply_escapes(panels, panel, unit, count, to);
}

template <Dtype kType>
void decode_units(const CompressedPanels& panels, Size panel, Size unit, Size count, char* to) {
  decode_inline<kType>(panels, panel, unit, count, to);
}

inline bool encode_unit(const char* from, const std::uint8_t* table, char* to) {
  Bytes all_found = ~Bytes{};
  for (int i = 0; i < kCacheLine; i += kVectorBytes) {
    Bytes both{};
    for (int line = 0; line < 2; ++line) {
      const char* const at = from + 2 * line * kCacheLine + i;
      const Bytes first = load<Bytes>(at), second = load<Bytes>(at + kCacheLine);
      const Bytes high = shuffle<kVectorBytes, unzipped_byte<1>>(first, second);
      store(to + line * kCacheLine + i, shuffle<kVectorBytes, unzipped_byte<0>>(first, second));
      Bytes found{};
      for (int code = 0; code < kTableSize; ++code) {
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

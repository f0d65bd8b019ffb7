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
#if HALFTILE_VECTOR_BYTES == 64 && !defined(HALFTILE_MODEL)
  return as<Bytes>(_mm512_maskz_broadcast_i32x4(0xffff, as<__m128i>(bytes)));
#elif HALFTILE_VECTOR_BYTES == 32 && !defined(HALFTILE_MODEL)
  return as<Bytes>(_mm256_broadcastsi128_si256(as<__m128i>(bytes)));
#else  // GCC 12 would do this through the stack on x86
  return shuffle<kVectorBytes, [](int i) { return i % kTableSize; }>(bytes, bytes);
#endif
}

// Decodes the `unit`th unit of kPanels panels, from panel `first` on, to values of kType.
template <Dtype kType, int kPanels>
HALFTILE_INLINE void decode_unit(const CompressedPanels& panels, Size first, Size unit, Target to) {
  const Bytes table = load_table(panels.table);
  const auto look_up_half = [&](const char* codes, int half) {
    return look_up(table, as<Bytes>(load<Words>(codes) >> 4 * half & 0x0f0f0f0f));
  };
  const Source units = panels.units.at(first, unit * compressed_unit_bytes(kType));
  for (int p = 0; p < kPanels; ++p) {
    const char* const from = units.at(p, 0).data;
    char* const values = to.at(p, 0).data;
    HALFTILE_UNROLL
    for (int line = 0; line < 2; ++line) {
      HALFTILE_UNROLL
      for (int i = 0; i < kCacheLine; i += kVectorBytes) {
        const char* const bytes = from + line * kCacheLine + i;
        Bytes one, other;
        if constexpr (kType == Dtype::int8) {
          one = look_up_half(bytes, 0);
          other = look_up_half(bytes, 1);
        } else {
          const Bytes low = load<Bytes>(bytes),
                      high = look_up_half(from + 2 * kCacheLine + i, line);
          one = shuffle<kVectorBytes, zipped_byte<0>>(low, high);
          other = shuffle<kVectorBytes, zipped_byte<1>>(low, high);
        }
        store(values + 2 * line * kCacheLine + i, one);
        store(values + (2 * line + 1) * kCacheLine + i, other);
      }
    }
    if constexpr (kType == Dtype::bfloat16) {
      constexpr Size kValues = kUnitBytes / 2;
      const Escape end = (panels.first_unit + unit + 1) * kValues << 8;
      for (const Escape*& next = panels.escapes[first + p]; __builtin_expect(*next < end, 0);
           ++next) {
        values[2 * ((*next >> 8) % kValues) + 1] = static_cast<char>(*next);
      }
    }
  }
}

template <Dtype kType>
void decode_units(const CompressedPanels& panels, Size panel, Size unit, Size count, char* to) {
  const CompressedPanels own = panels;  // a copy, which the stores cannot alias
  for (Size i = 0; i < count; ++i)
    decode_unit<kType, 1>(own, panel, unit + i, {to + i * kUnitBytes, 0});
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

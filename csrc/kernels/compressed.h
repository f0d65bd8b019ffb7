// Panels whose values are partly or wholly 4-bit codes into a table of 16 bytes.
//
// They come in units, each of which decodes to four cache lines of an ordinary panel:
//
//   bfloat12   Three lines. Two hold the low bytes of 128 BF16 values, and the third the codes of
//              their high bytes. High bytes that the table lacks are listed apart, as escapes.
//   int4       Two lines, with the codes of 256 bytes.
//
// simd/compression.h has the order within a unit, which is the same at every vector width.
#pragma once

#include "base/types.h"

namespace halftile {

inline constexpr Size kUnitBytes = 4 * kCacheLine;
inline constexpr int kTableSize = 16;

// A unit's size before it is decoded to values of this type.
static constexpr Size compressed_unit_bytes(Dtype dtype) {
  return (dtype == Dtype::bfloat16 ? 3 : 2) * kCacheLine;
}

// A value's place in its panel, above its high byte. Each panel's list ends in kNoEscape.
using Escape = std::uint32_t;
inline constexpr Escape kNoEscape = ~Escape{0};

struct CompressedPanels;

// Decodes `count` units of a panel, from its `unit`th on. A panel is decoded in order.
using Decode = void (*)(const CompressedPanels& panels, Size panel, Size unit, Size count,
                        char* to);

// Some neighbouring panels, from some unit on.
struct CompressedPanels {
  Source units;
  const std::uint8_t* table;
  Size first_unit;         // how many of each panel lie before `units`
  const Escape** escapes;  // each panel's next, which decoding moves on
  Decode decode;           // for a kernel with no vector code of its own, or no spare registers
  bool read_once = false;  // by one tile, which then need not leave the values for others
};

}  // namespace halftile

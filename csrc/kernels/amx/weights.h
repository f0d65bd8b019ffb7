// Hands the tile loop a panel's steps. Plain ones are read where they lie. Compressed ones are
// decoded, and float32 ones split into terms, while the first tile of rows passes over them. So a
// weight is kept in its smallest form, and a single row reads no more memory than it must.
#pragma once

#include "kernels/amx/terms.h"
#include "kernels/amx/tiles.h"
#include "kernels/simd/compression.h"

namespace halftile {
namespace {

constexpr Size kWordRowBytes = 4 * kTileSide, kStepBytes = kTileWords * kWordRowBytes;

// A tile load cannot take its bytes from stores in flight, so steps are prepared this far ahead.
constexpr Size kStepsAhead = 2;

// 32 columns of float32 panels, as two halves that need not lie in one panel.
struct FloatColumns {
  const char* halves[2];
  Size stride;  // along K

  // Rows [first, end) of the words of a step, of whose 32 values along K only `depth` exist.
  HALFTILE_INLINE void split(Size step, Size first, Size end, Size depth, int terms,
                             char* to) const {
    for (Size word = first; word < end; ++word) {
      HALFTILE_UNROLL
      for (Size i = 0; i < kWordRowBytes; i += kVectorBytes) {
        const char* const even =
            halves[i / kTileRowBytes] + (step * kTileSide + 2 * word) * stride + i % kTileRowBytes;
        store_paired_terms(to + word * kWordRowBytes + i, kStepBytes, terms, load<Floats>(even),
                           2 * word + 1 < depth ? load<Floats>(even + stride) : Floats{});
      }
    }
  }
};

[[gnu::noinline]] void split_step(FloatColumns columns, Size step, Size depth, int terms,
                                  char* to) {
  columns.split(step, 0, ceil_div(depth, 2), depth, terms, to);
}

template <Dtype kType, bool kMaySplit>
class PanelSteps {
 public:
  // `tail` has room for one step's terms.
  HALFTILE_INLINE PanelSteps(const TileBlock& block, char* tail)
      : t_(block),
        splits_(kMaySplit && block.panel_dtype == Dtype::float32),
        whole_(block.depth / kStepDepth),
        count_(ceil_div(block.depth, kStepDepth)),
        step_bytes_(splits_ ? block.terms * kStepBytes : kStepBytes),
        // What only one tile will read goes round a few steps of the scratch, which stay in L1.
        ring_((splits_ || block.compressed) && block.rows <= kTileSide ? 3 : -1),
        tail_(tail) {
    // A last, partial step is padded with zeros, since zero times a stray infinity would be NaN.
    if (whole_ < count_) __builtin_memset(tail, 0, step_bytes_);
  }

  HALFTILE_INLINE Size count() const { return count_; }
  HALFTILE_INLINE bool splits() const { return splits_; }

  HALFTILE_INLINE char* at(Size step) const {
    return step == whole_ ? tail_ : steps_ + (step & ring_) * step_bytes_;
  }

  HALFTILE_INLINE void begin(Size panel) {
    panel_ = panel;
    steps_ = t_.scratch;
    if (splits_) {
      const Size col = panel * kTileSide;
      floats_ = {{column(col), column(col + kTileWords < t_.cols ? col + kTileWords : col)},
                 4 * t_.nr};
      for (Size step = 0; step < lesser(kStepsAhead, whole_); ++step) {
        split_step(floats_, step, kTileSide, t_.terms, at(step));
      }
      if (whole_ < count_) split_step(floats_, whole_, t_.depth % kTileSide, t_.terms, tail_);
    } else if (t_.compressed) {
      for (Size step = 0; step < lesser(kStepsAhead, count_); ++step) {
        t_.compressed->decode(*t_.compressed, panel, step * kStepUnits, units_in(step), at(step));
      }
    } else {
      steps_ = const_cast<char*>(t_.panels.at(panel, 0).data);
      if (whole_ < count_) __builtin_memcpy(tail_, steps_ + whole_ * kStepBytes, tail_bytes());
    }
  }

  // Prepares a later step during this one, in `parts` shares of which this is one.
  HALFTILE_INLINE void work_ahead(Size current, int part, int parts) const {
    const Size step = current + kStepsAhead;
    if (splits_) {
      const Size words = parts == 6 ? 3 : 6;
      if (step >= whole_) return;
      floats_.split(step, part * words, lesser<Size>((part + 1) * words, kTileWords), kTileSide,
                    t_.terms, at(step));
    } else if (t_.compressed && part == 0 && step < count_) {
      decode_inline<kType>(*t_.compressed, panel_, step * kStepUnits, units_in(step), at(step));
    }
  }

  // Asks for as many bytes as a panel has, evenly over this many turns: those of the next panel, or
  // for a single tile of rows the ones just ahead of its own reading.
  HALFTILE_INLINE Prefetcher prefetcher(Size turns) const {
    Size bytes = t_.depth * kTileSide * size_of(t_.panel_dtype);
    if (t_.compressed) bytes = bytes * compressed_unit_bytes(kType) / kUnitBytes;
    const Size width = greater<Size>(t_.nr, kTileSide), col = t_.first_col + panel_ * kTileSide;
    const Size next = (col / width + 1) * width - t_.first_col;
    std::uintptr_t ahead = next < t_.cols ? address_of(next) : t_.next_panel;
    ahead += col % width / kTileSide * bytes;
    if (t_.rows <= kTileSide && !splits_) ahead = address_of(panel_ * kTileSide) + t_.distance;
    return {ahead, ceil_div(bytes, turns)};
  }

 private:
  static constexpr Size kStepDepth = kTileRowBytes / size_of(kType);
  static constexpr Size kStepUnits = kStepBytes / kUnitBytes;

  HALFTILE_INLINE const char* column(Size col) const {
    return t_.panels.at((t_.first_col + col) / t_.nr, (t_.first_col + col) % t_.nr * 4).data;
  }
  HALFTILE_INLINE std::uintptr_t address_of(Size col) const {
    return reinterpret_cast<std::uintptr_t>(column(col));
  }
  HALFTILE_INLINE Size tail_bytes() const {
    return ceil_div(t_.depth % kStepDepth * size_of(kType), 4) * kWordRowBytes;
  }
  HALFTILE_INLINE Size units_in(Size step) const {
    return step < whole_ ? kStepUnits : ceil_div(tail_bytes(), kUnitBytes);
  }

  const TileBlock& t_;
  const bool splits_;
  const Size whole_, count_, step_bytes_, ring_;
  char* const tail_;
  Size panel_ = 0;
  char* steps_ = nullptr;
  FloatColumns floats_ = {};
};

}  // namespace
}  // namespace halftile

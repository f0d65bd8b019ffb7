// The BF16 and int8 matmul kernels for AMX. amx.cpp gives the reasons for their shape.
#pragma once

#include <type_traits>

#include "kernels/amx/tiles.h"
#include "kernels/kernel.h"

namespace halftile {
namespace {

template <Dtype kType>
class TileMultiplier {
 public:
  static constexpr int kRows = 2 * kTileRows, kColumns = 2 * kTileWords;

  explicit TileMultiplier(const Tile& t)
      : t_(t), steps_(t.depth / kStepDepth), tail_words_(t.depth % kStepDepth / kPerWord) {
    configure_tiles(lesser(t.rows, kTileRows), kTileWords);
    for (int r = 0; tail_words_ && r < t.rows; ++r) {
      pad(t.a + r * t.a_stride + steps_ * kTileRowBytes, 4 * tail_words_, a_tail_[r]);
    }
  }

  void multiply_panel(Size panel) {
    const Source carry{t_.carry ? t_.carry + panel * kWordRow : nullptr, t_.carry_stride};
    const Target c{t_.c + panel * kWordRow, t_.c_stride};
    if (!carry.data || !t_.restart) return add_panel(panel, carry, c);

    using Sum = std::conditional_t<kType == Dtype::int8, Ints, Floats>;
    alignas(kCacheLine) char fresh[kRows][kWordRow];
    add_panel(panel, {nullptr, 0}, {fresh[0], kWordRow});
    for (int r = 0; r < t_.rows; ++r) {
      for (Size i = 0; i < kWordRow; i += kVectorBytes) {
        store(c.at(r, i).data, load<Sum>(fresh[r] + i) + load<Sum>(carry.at(r, i).data));
      }
    }
  }

 private:
  static constexpr Size kPerWord = 4 / size_of(kType), kStepDepth = kPerWord * kTileWords;
  static constexpr Size kWordRow = 4 * kColumns, kStepBytes = kTileWords * kWordRow;
  static_assert(kDepthUnit % kStepDepth == 0);

  // Both operands' tails get zeros, since zero times a stray infinity would be NaN.
  template <Size kSize>
  static void pad(const char* from, Size bytes, char (&to)[kSize]) {
    __builtin_memcpy(to, from, bytes);
    __builtin_memset(to + bytes, 0, kSize - bytes);
  }

  // Calls step(a, b) along K, with all that is to be done between the steps.
  HALFTILE_INLINE void for_each_step(Size panel, const auto& step) {
    const char* const b = t_.b + panel * t_.panel_stride;
    const CompressedPanels* const compressed = t_.compressed;
    SideWork* const side_work = t_.side_work;
    // A tile load cannot take its bytes from stores in flight, so decoding keeps ahead.
    constexpr Size kStepUnits = kStepBytes / kUnitBytes;
    const Size units = ceil_div(t_.depth / kPerWord * kWordRow, kUnitBytes);
    const auto decode = [&](Size i) {
      if (!compressed || i * kStepUnits >= units) return;
      compressed->decode(*compressed, panel, i * kStepUnits,
                         lesser(kStepUnits, units - i * kStepUnits),
                         const_cast<char*>(b) + i * kStepBytes);
    };
    Prefetcher prefetcher(t_.ahead + panel * t_.ahead_stride, t_.ahead_step);
    Source left{t_.a, t_.a_stride}, right{b, kWordRow};
    Size next_turn = side_work ? lesser(side_work->period - 1, Size{1}) : -1;
    decode(0);
    decode(1);
    for (Size i = 0; i < steps_; ++i, left.data += kTileRowBytes, right.data += kStepBytes) {
      step(left, right);
      decode(i + 2);
      prefetcher.on_reading(kStepBytes);
      if (i != next_turn) continue;
      side_work->step(side_work);
      next_turn += side_work->period;
    }
    if (tail_words_ == 0) return;
    pad(right.data, tail_words_ * kWordRow, b_tail_);
    step(Source{a_tail_[0], kTileRowBytes}, Source{b_tail_, kWordRow});
  }

  template <Tmm kLeft, Tmm kRight>
  HALFTILE_INLINE static void start_sums(Source carry, Size row) {
    if (carry.data) {
      load_tile<kLeft>(carry.at(row, 0));
      load_tile<kRight>(carry.at(row, kTileRowBytes));
    } else {
      zero_tile<kLeft>();
      zero_tile<kRight>();
    }
  }

  template <Tmm kLeft, Tmm kRight>
  HALFTILE_INLINE static void store_sums(Target c) {
    store_tile<kLeft>(c);
    store_tile<kRight>(c.at(0, kTileRowBytes));
  }

  void add_panel(Size panel, Source carry, Target c) {
    start_sums<kC0, kC1>(carry, 0);
    if (t_.rows <= kTileRows) {
      for_each_step(panel, [](Source a, Source b) {
        load_tile<kA0>(a);
        load_tile<kB0>(b);
        add_product<kType, kC0, kA0, kB0>();
        load_tile<kB1>(b.at(0, kTileRowBytes));
        add_product<kType, kC1, kA0, kB1>();
      });
      return store_sums<kC0, kC1>(c);
    }
    // The lower tiles end at the last row. Rows that the upper ones have too get the same sums.
    // Tiles are not renamed, so each load comes late, to let the last reader of its register
    // finish.
    const Size lower = t_.rows - kTileRows;
    start_sums<kC2, kC3>(carry, lower);
    for_each_step(panel, [lower](Source a, Source b) {
      stream_tile<kA0>(a);
      load_tile<kB0>(b);
      add_product<kType, kC0, kA0, kB0>();
      load_tile<kB1>(b.at(0, kTileRowBytes));
      add_product<kType, kC1, kA0, kB1>();
      stream_tile<kA1>(a.at(lower, 0));
      add_product<kType, kC2, kA1, kB0>();
      add_product<kType, kC3, kA1, kB1>();
    });
    store_sums<kC0, kC1>(c);
    store_sums<kC2, kC3>(c.at(lower, 0));
  }

  const Tile& t_;
  const Size steps_;
  const Size tail_words_;
  alignas(kCacheLine) char a_tail_[kRows][kTileRowBytes];
  alignas(kCacheLine) char b_tail_[kStepBytes];
};

template <Dtype kType>
void multiply_on_tiles(const Tile& tile) {
  TileMultiplier<kType> multiplier(tile);
  for (Size panel = 0; panel < tile.panels; ++panel) multiplier.multiply_panel(panel);
}

template <Dtype kType>
constexpr MatmulKernel tile_matmul_kernel(const char* name) {
  return {.name = name,
          .a = kType,
          .b = kType,
          .mr = TileMultiplier<kType>::kRows,
          .nr = TileMultiplier<kType>::kColumns,
          .k_step = 4 / size_of(kType),
          .panels = 1,
          .multiply = multiply_on_tiles<kType>,
          .peak = tile_peak<kType>,
          .a_levels = kType == Dtype::int8 ? 127 : 0,
          .b_zero = kType == Dtype::int8 ? 128 : 0,
          .enter = enter_tiles,
          .leave = leave_tiles};
}

}  // namespace
}  // namespace halftile

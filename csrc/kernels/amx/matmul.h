// The BF16 and int8 matmul kernels for AMX: one tile at a time, as attention wants them, and whole
// blocks in tile_loop.h. amx.cpp gives the reasons for their shape.
#pragma once

#include <type_traits>

#include "kernels/amx/routines.h"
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
  static constexpr Size kWordRow = 4 * kColumns;
  static_assert(kDepthUnit % kStepDepth == 0);

  // Both operands' tails get zeros, since zero times a stray infinity would be NaN.
  template <Size kSize>
  static void pad(const char* from, Size bytes, char (&to)[kSize]) {
    __builtin_memcpy(to, from, bytes);
    __builtin_memset(to + bytes, 0, kSize - bytes);
  }

  // Calls step(a, b) along K.
  HALFTILE_INLINE void for_each_step(Size panel, const auto& step) {
    Prefetcher prefetcher(t_.ahead + panel * t_.ahead_stride, t_.ahead_step);
    Source left{t_.a, t_.a_stride}, right{t_.b + panel * t_.panel_stride, kWordRow};
    for (Size i = 0; i < steps_; ++i, left.data += kTileRowBytes, right.data += kStepBytes) {
      step(left, right);
      prefetcher.on_reading(kStepBytes);
    }
    if (tail_words_ == 0) return;
    pad(right.data, tail_words_ * kWordRow, b_tail_);
    step(Source{a_tail_[0], kTileRowBytes}, Source{b_tail_, kWordRow});
  }

  void add_panel(Size panel, Source carry, Target c) {
    const auto add = [&](Size lower) __attribute__((always_inline)) {
      start_sums(carry, lower);
      for_each_step(panel, [lower](Source a, Source b) __attribute__((always_inline)) {
        multiply_beat<kType>(kOneBeat[0], a, lower, b);
      });
      store_sums(c, lower);
    };
    t_.rows > kTileRows ? add(t_.rows - kTileRows) : add(0);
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
          .leave = leave_tiles,
          .tiles = &kTileRoutines};
}

}  // namespace
}  // namespace halftile

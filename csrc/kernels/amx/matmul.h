// The BF16 matmul kernel for AMX. amx.cpp gives the reasons for its shape.
#pragma once

#include "kernels/amx/tiles.h"
#include "kernels/kernel.h"

namespace halftile {
namespace {

class TileMultiplier {
 public:
  static constexpr int kRows = 2 * kTileRows, kColumns = 4 * kTileWords;

  explicit TileMultiplier(const Tile& t)
      : t_(t), steps_(t.depth / kStepDepth), tail_words_(t.depth % kStepDepth / 2) {
    configure_tiles(lesser(t.rows, kTileRows), kTileWords);
    for (int r = 0; tail_words_ && r < t.rows; ++r) {
      pad(t.a + r * t.a_stride + steps_ * kTileRowBytes, 4 * tail_words_, a_tail_[r]);
    }
  }

  void multiply_panel(Size panel) {
    const char* const b = t_.b + panel * t_.panel_stride;
    if (tail_words_) pad(b + steps_ * kStepBytes, tail_words_ * kWordRow, b_tail_);

    const Source carry{t_.carry ? t_.carry + panel * kWordRow : nullptr, t_.carry_stride};
    const Target c{t_.c + panel * kWordRow, t_.c_stride};
    // A step takes all its lines at once, so the prefetching has to be one step further ahead.
    Prefetcher prefetcher(t_.ahead + panel * t_.ahead_stride + kStepBytes, t_.ahead_step);
    if (!carry.data || !t_.restart) return add_panel(b, carry, c, prefetcher);

    alignas(kCacheLine) char fresh[kRows][kWordRow];
    add_panel(b, {nullptr, 0}, {fresh[0], kWordRow}, prefetcher);
    for (int r = 0; r < t_.rows; ++r) {
      for (Size i = 0; i < kWordRow; i += kVectorBytes) {
        store(c.at(r, i).data, load<Floats>(fresh[r] + i) + load<Floats>(carry.at(r, i).data));
      }
    }
  }

 private:
  static constexpr Dtype kType = Dtype::bfloat16;
  static constexpr Size kStepDepth = 2 * kTileWords;
  static constexpr Size kWordRow = 4 * kColumns, kStepBytes = kTileWords * kWordRow;
  static_assert(kDepthUnit % kStepDepth == 0);

  // Both operands' tails get zeros, since zero times a stray infinity would be NaN.
  template <Size kSize>
  static void pad(const char* from, Size bytes, char (&to)[kSize]) {
    __builtin_memcpy(to, from, bytes);
    __builtin_memset(to + bytes, 0, kSize - bytes);
  }

  // Calls step(a, b) along K.
  HALFTILE_INLINE void for_each_step(const char* b, const auto& step) const {
    Source left{t_.a, t_.a_stride}, right{b, kWordRow};
    for (Size i = steps_; i > 0; --i, left.data += kTileRowBytes, right.data += kStepBytes) {
      step(left, right);
    }
    if (tail_words_) step(Source{a_tail_[0], kTileRowBytes}, Source{b_tail_, kWordRow});
  }

  // Where the sums lie: kC0 and kC1 side by side from byte `first`, and the other two likewise.
  struct Places {
    Size first;
    Size second_row;
    Size second;
  };

  HALFTILE_INLINE static void start_sums(Source carry, Places at) {
    if (carry.data) {
      load_tile<kC0>(carry.at(0, at.first));
      load_tile<kC1>(carry.at(0, at.first + kTileRowBytes));
      load_tile<kC2>(carry.at(at.second_row, at.second));
      load_tile<kC3>(carry.at(at.second_row, at.second + kTileRowBytes));
    } else {
      zero_sums();
    }
  }

  HALFTILE_INLINE static void store_sums(Target c, Places at) {
    store_tile<kC0>(c.at(0, at.first));
    store_tile<kC1>(c.at(0, at.first + kTileRowBytes));
    store_tile<kC2>(c.at(at.second_row, at.second));
    store_tile<kC3>(c.at(at.second_row, at.second + kTileRowBytes));
  }

  void add_panel(const char* panel, Source carry, Target c, Prefetcher prefetcher) const {
    constexpr Size kHalf = kWordRow / 2;
    if (t_.rows <= kTileRows) {
      start_sums(carry, {0, 0, kHalf});
      for_each_step(panel, [&](Source a, Source b) {
        load_tile<kA0>(a);
        prefetcher.on_reading(kStepBytes / 2);
        add_pair<kType, kC0, kC1>(b);
        prefetcher.on_reading(kStepBytes / 2);
        add_pair<kType, kC2, kC3>(b.at(0, kHalf));
      });
      return store_sums(c, {0, 0, kHalf});
    }
    // The lower tiles end at the last row. Rows that the upper ones have too get the same sums.
    const Size lower = t_.rows - kTileRows;
    for (Size half = 0; half < kWordRow; half += kHalf) {
      start_sums(carry, {half, lower, half});
      for_each_step(panel, [&](Source a, Source b) {
        if (half == 0) prefetcher.on_reading(kStepBytes);  // the first pass meets memory first
        add_square<kType>(a, lower, b.at(0, half));
      });
      store_sums(c, {half, lower, half});
    }
  }

  const Tile& t_;
  const Size steps_;
  const Size tail_words_;
  alignas(kCacheLine) char a_tail_[kRows][kTileRowBytes];
  alignas(kCacheLine) char b_tail_[kStepBytes];
};

void multiply_on_tiles(const Tile& tile) {
  TileMultiplier multiplier(tile);
  for (Size panel = 0; panel < tile.panels; ++panel) multiplier.multiply_panel(panel);
}

constexpr MatmulKernel tile_matmul_kernel(const char* name) {
  return {.name = name,
          .a = Dtype::bfloat16,
          .b = Dtype::bfloat16,
          .mr = TileMultiplier::kRows,
          .nr = TileMultiplier::kColumns,
          .k_step = 2,
          .multiply = multiply_on_tiles,
          .peak = tile_peak<Dtype::bfloat16>,
          .leave = release_tiles};
}

}  // namespace
}  // namespace halftile

// What the driver gives the vector units to do while a tile unit multiplies: the epilogue of the
// tile before, and the prefetching of what lies beyond L2. Done between tiles, each would leave the
// tile unit idle, and a GELU takes as long as a product 384 deep.
#pragma once

#include <algorithm>

#include "gemm/problem.h"

namespace halftile {

// Asks for the lines of some rows, a few at each of a number of steps.
class RowPrefetcher {
 public:
  RowPrefetcher() = default;
  RowPrefetcher(Source from, Size rows, Size bytes, Size steps)
      : row_(reinterpret_cast<std::uintptr_t>(from.data)),
        stride_(from.stride),
        rows_(rows),
        bytes_(bytes),
        per_step_(ceil_div(rows * ceil_div(bytes, kCacheLine), steps)) {}

  void step() {
    if (rows_ == 0) return;
    std::uintptr_t row = row_;
    Size at = at_, rows = rows_;
    for (Size i = per_step_; i > 0 && rows > 0; --i) {
      __builtin_prefetch(reinterpret_cast<const void*>(row + at), 0, 2);
      if ((at += kCacheLine) < bytes_) continue;
      at = 0;
      row += stride_;
      --rows;
    }
    row_ = row;
    at_ = at;
    rows_ = rows;
  }

 private:
  std::uintptr_t row_ = 0;
  Size stride_ = 0, rows_ = 0, bytes_ = 0, per_step_ = 0, at_ = 0;
};

class TileSideWork : public SideWork {
 public:
  static constexpr Size kSide = 32;  // of a tile of sums

  // `first_sums` are the first operand's, and `far` says that they do not all fit in L2.
  TileSideWork(const Problem& problem, const MatmulRoutines& routines, const Block& block,
               Source first_sums, const RowScale* row_scales, bool far)
      : SideWork{[](SideWork* self) { static_cast<TileSideWork*>(self)->take_step(); }, 1},
        p_(problem),
        finish_(routines.finish),
        block_(block),
        first_sums_(first_sums),
        row_scales_(row_scales),
        far_(far) {}

  // In a block's last slice, each tile is finished during the next. Returns the turns in a tile.
  Size start_slice(bool last, Size steps) {
    last_ = last;
    period = steps < 4 ? 1 : steps < 8 ? 2 : 3;
    turns_ = std::max<Size>(period == 1 ? steps : ceil_div(steps - 1, period), 1);
    rows_per_turn_ = ceil_div(kSide / p_.terms(), turns_);
    return turns_;
  }

  void before(Tile& tile) {
    tile.side_work = last_ || far_ ? this : nullptr;
    if (far_) sums_ahead_ = {{tile.c + kBytes, tile.c_stride}, tile.rows, kBytes, turns_};
    if (!last_) return;
    tile.c = sums_[half_ ^= 1];
    tile.c_stride = kBytes;
  }

  // `row` counts terms, as the kernel does.
  void after(const Tile& tile, Size row, Size col) {
    if (!last_) return;
    flush();
    if (row == 0) {
      const Block strip{block_, block_.row, block_.rows, block_.col + col,
                        std::min(kSide, block_.cols - col)};
      epilogue_ = p_.epilogue(strip, {first_sums_.at(0, col * sizeof(float)), {}}, row_scales_);
      epilogue_.out_ahead = kSide * size_of(p_.out_dtype) + kCacheLine - 1;  // the next strip's
      done_ = 0;
    }
    // As if the strip's sums were all there. Only this tile's rows are read.
    const auto origin = reinterpret_cast<std::uintptr_t>(tile.c) - row * kBytes;
    (p_.operands == 1 ? epilogue_.sums : epilogue_.factors) = {
        reinterpret_cast<const char*>(origin), kBytes};
    ready_ = (row + tile.rows) >> (p_.terms() - 1);
  }

  void flush() { finish_rows(ready_ - done_); }

  RowPrefetcher rows_ahead;  // of the left operand's next slice

 private:
  static constexpr Size kBytes = kSide * sizeof(float);

  void take_step() {
    sums_ahead_.step();
    rows_ahead.step();
    finish_rows(std::min(rows_per_turn_, ready_ - done_));
  }

  void finish_rows(Size count) {
    if (count > 0) finish_(epilogue_, std::exchange(done_, done_ + count), count);
  }

  const Problem& p_;
  const decltype(MatmulRoutines::finish) finish_;
  const Block& block_;
  const Source first_sums_;
  const RowScale* const row_scales_;
  const bool far_;

  bool last_ = false;
  int half_ = 0;
  Size turns_ = 1, rows_per_turn_ = 0;
  Size ready_ = 0, done_ = 0;  // rows of the strip of columns that `epilogue_` is for
  Epilogue epilogue_;
  RowPrefetcher sums_ahead_;
  alignas(kCacheLine) char sums_[2][kSide * kBytes];
};

}  // namespace halftile

// What the driver gives the vector units to do while a tile unit multiplies: the epilogue of the
// tile before, and the prefetching of what lies beyond L2. Done between tiles, each would leave the
// tile unit idle, and a GELU takes as long as a product 384 deep.
#pragma once

#include <algorithm>

#include "gemm/epilogue.h"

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
    for (Size i = 0; i < per_step_ && rows_ > 0; ++i) {
      __builtin_prefetch(reinterpret_cast<const void*>(row_ + at_), 0, 2);
      if ((at_ += kCacheLine) < bytes_) continue;
      at_ = 0;
      row_ += stride_;
      --rows_;
    }
  }

 private:
  std::uintptr_t row_ = 0;
  Size stride_ = 0, rows_ = 0, bytes_ = 0, per_step_ = 0, at_ = 0;
};

class TileSideWork : public SideWork {
 public:
  static constexpr Size kSide = 32;  // of a tile of sums

  // `far_sums` says that the block's sums do not all fit in L2.
  TileSideWork(const BlockEpilogue& epilogue, bool far_sums)
      : SideWork{[](SideWork* self) { static_cast<TileSideWork*>(self)->take_step(); }},
        epilogue_(epilogue),
        far_sums_(far_sums) {}

  // In a block's last slice, each tile is finished during the next.
  void start_slice(bool last, Size steps) {
    last_ = last;
    steps_ = std::max<Size>(steps, 1);
  }

  void before(Tile& tile, Size row, Size col) {
    constexpr Size kBytes = kSide * sizeof(float);
    if (far_sums_) sums_ahead_ = {{tile.c + kBytes, tile.c_stride}, tile.rows, kBytes, steps_};
    if (last_) {
      // The result's next columns, which will be wanted once the rows have come round again.
      const Problem& p = epilogue_.problem;
      const Size bytes = kSide * size_of(p.out_dtype);
      const Target out =
          p.out_at(epilogue_.block).at(row / p.terms(), (col / kSide + 1) * bytes + kCacheLine - 1);
      out_ahead_ = {{out.data, out.stride}, tile.rows / p.terms(), bytes, steps_};
      tile.c = sums_[turn_ ^= 1];
      tile.c_stride = kBytes;
    }
    tile.side_work = last_ || far_sums_ ? this : nullptr;
  }

  void after(const Tile& tile, Size row, Size col) {
    if (!last_) return;
    flush();
    pending_ = {
        row, tile.rows, col, std::min(kSide, epilogue_.block.cols - col), {tile.c, tile.c_stride}};
    // The first step is left out: the sums are still on their way from the tile unit.
    rows_per_step_ = round_up(ceil_div(tile.rows, std::max<Size>(steps_ - 1, 1)), 2);
    waiting_ = true;
  }

  void flush() { finish_rows(pending_.rows); }

  RowPrefetcher rows_ahead;  // of the left operand's next slice

 private:
  void take_step() {
    if (!std::exchange(waiting_, false)) finish_rows(std::min(rows_per_step_, pending_.rows));
    out_ahead_.step();
    sums_ahead_.step();
    rows_ahead.step();
  }

  void finish_rows(Size count) {
    if (count == 0) return;
    epilogue_.finish(pending_.row, count, pending_.col, pending_.cols, pending_.sums);
    pending_.row += count;
    pending_.rows -= count;
    pending_.sums = pending_.sums.at(count, 0);
  }

  const BlockEpilogue& epilogue_;
  const bool far_sums_;
  bool last_ = false, waiting_ = false;
  int turn_ = 0;
  Size steps_ = 1, rows_per_step_ = 0;
  struct {
    Size row, rows, col, cols;
    Target sums;
  } pending_{};
  RowPrefetcher out_ahead_, sums_ahead_;
  alignas(kCacheLine) char sums_[2][kSide * kSide * sizeof(float)];
};

}  // namespace halftile

#include "gemm/tile_order.h"

#include <algorithm>

#include "gemm/convert.h"

namespace halftile {

void store_in_tile_order(const Matrix& rows, const TiledTarget& to, int terms,
                         const Multiplier& kernel, Buffer& scratch) {
  const Size item = size_of(rows.dtype), bytes = rows.cols * item;
  if (!rows.has_dense_rows()) {
    for (Size first = 0; first < rows.rows; first += kTileSide) {
      const Size count = std::min(kTileSide, rows.rows - first);
      char* const dense = scratch.reserve(kTileSide * bytes);
      copy_rows(rows.block(first, 0, count, rows.cols), rows.dtype, dense, bytes, *kernel.routines);
      store_in_tile_order({dense, rows.dtype, count, rows.cols, bytes, item}, to.at(first, 0),
                          terms, kernel, scratch);
    }
    return;
  }
  for (Size i = 0; i < rows.rows; ++i) {
    // A block's rows are short and far apart, which the hardware prefetcher does not follow.
    for (Size at = 0; i + 2 < rows.rows && at < std::min<Size>(bytes, 2048); at += kCacheLine) {
      __builtin_prefetch(rows.row(i + 2) + at, 0, 2);
    }
    kernel.tiles->store_row(rows.row(i), rows.dtype, rows.cols, to.at(i, 0), terms);
  }
}

}  // namespace halftile

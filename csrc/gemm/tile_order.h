// Left operands in tile order, which kernels/tile_routines.h defines.
#pragma once

#include "base/buffer.h"
#include "base/matrix.h"
#include "kernels/registry.h"
#include "kernels/tile_routines.h"

namespace halftile {

// The shape of one. Each term of each step has room for an odd number of whole tiles of rows, so
// that the steps of some rows are spread over all the sets of a cache.
struct TileOrder {
  Size rows, cols;
  int terms;

  Size term_bytes() const { return (ceil_div(rows, kTileSide) | 1) * kTileSide * kCacheLine; }
  Size bytes() const { return ceil_div(cols, kTileSide) * terms * term_bytes(); }
  TiledTarget at(char* data) const {
    return {data, kCacheLine, terms * term_bytes(), term_bytes()};
  }
};

// Converts rows of float32 or BF16, with any strides.
void store_in_tile_order(const Matrix& rows, const TiledTarget& to, int terms,
                         const Multiplier& kernel, Buffer& scratch);

}  // namespace halftile

#include "gemm/slice.h"

#include <algorithm>

namespace halftile {
namespace {

constexpr Size kStreamDistance = 2048;

std::uintptr_t address(const char* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

// Passes all the rows over the panels of `whole`. The tiles share the prefetching of the panels at
// `whole.ahead`, so that memory is read at an even pace.
void multiply_rows(const Tile& whole, const MatmulKernel& kernel) {
  const Size tiles = ceil_div(whole.rows, kernel.mr);
  const Size tile_ahead = Layout::of(kernel).panel_bytes(whole.depth) / tiles;
  // Rows are shared out evenly: a last tile of one or two would not hide the product's latency.
  const Size fewest = whole.rows / tiles, taller = whole.rows % tiles;
  Tile tile = whole;
  tile.ahead_step = ceil_div(whole.ahead_step, tiles);
  for (Size t = 0, row = 0; t < tiles; ++t, row += tile.rows, tile.ahead += tile_ahead) {
    tile.rows = fewest + (t < taller);
    tile.a = whole.a + row * whole.a_stride;
    tile.c = whole.c + row * whole.c_stride;
    if (whole.carry) tile.carry = whole.carry + row * whole.carry_stride;
    kernel.multiply(tile);
  }
}

}  // namespace

void multiply_slice(const SliceProduct& slice, const MatmulKernel& kernel, Order order) {
  const Entered entered(kernel);
  const Tile& whole = slice.whole;
  Tile part = whole;
  part.ahead_step = std::min<Size>(kCacheLine, 4 * kernel.nr);
  if (whole.rows <= kernel.mr) {
    part.ahead = address(whole.b) + kStreamDistance;
    return kernel.multiply(part);
  }
  if (order == Order::rows_outer) {
    part.ahead = slice.next;
    return multiply_rows(part, kernel);
  }

  part.panels = 1;
  for (Size p = 0; p < whole.panels; ++p) {
    const Size column = p * kernel.nr * sizeof(float);
    part.b = whole.b + p * whole.panel_stride;
    part.c = whole.c + column;
    if (whole.carry) part.carry = whole.carry + column;
    part.ahead = p + 1 < whole.panels ? address(part.b) + whole.panel_stride : slice.next;
    multiply_rows(part, kernel);
  }
}

}  // namespace halftile

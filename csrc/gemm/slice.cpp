#include "gemm/slice.h"

#include <algorithm>

#include "gemm/side_work.h"

namespace halftile {
namespace {

// How far ahead of a stream to prefetch. A tile unit takes 2 KiB at a time.
constexpr Size kStreamDistance = 2048, kTileStreamDistance = 6144;

constexpr Size kSurelyInL1 = 17 << 10;
constexpr Size kMostStreams = 4;

std::uintptr_t address(const char* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

// What a kernel reads of the stored weights for each of its prefetches.
Size line_of(const MatmulKernel& kernel, const Panels* compressed) {
  const Size line = std::min<Size>(kCacheLine, 4 * kernel.nr);
  return compressed ? line * compressed_unit_bytes(kernel.b) / kUnitBytes : line;
}

// Some of a tile's panels.
Tile panels_of(Tile tile, Size first, Size count, const MatmulKernel& kernel) {
  const Size column = first * kernel.nr * sizeof(float);
  tile.panels = std::min(count, tile.panels - first);
  tile.b += first * tile.panel_stride;
  tile.c += column;
  if (tile.carry) tile.carry += column;
  return tile;
}

// Rows are shared out evenly: a last tile of one or two would not hide the product's latency. A
// tile unit pays for sixteen rows at a time, and for a new configuration when there are fewer.
Size tile_height(const MatmulKernel& kernel, Size rows_left, Size tiles_left) {
  if (!loads_tiles(kernel) || tiles_left == 1) return ceil_div(rows_left, tiles_left);
  return std::min<Size>(kernel.mr, rows_left - kernel.mr / 2);
}

}  // namespace

// Points a tile at scratch for its decoded panels, and returns their stride.
Size SliceLoops::make_room(Tile& tile, Size depth) const {
  tile.panel_stride = round_up(Layout::of(kernel).panel_bytes(depth), kUnitBytes) + kCacheLine;
  tile.b = decoded.reserve(tile.panels * tile.panel_stride);
  return tile.panel_stride;
}

// Passes all the rows over some panels. The first tile decodes them for the others, if need be.
// The tiles share the prefetching of the panels at `ahead`, so that memory is read at an even pace.
void SliceLoops::multiply_rows(const Tile& panels, Size col, const Panels* compressed) const {
  const Size tiles = ceil_div(panels.rows, kernel.mr),
             bytes = Layout::of(kernel).panel_bytes(panels.depth);
  const Size tile_ahead = (compressed ? compressed->stored(bytes) : bytes) / tiles;
  Tile tile = panels;
  tile.ahead_step = ceil_div(line_of(kernel, compressed), tiles);
  for (Size t = 0, row = 0; t < tiles; ++t, row += tile.rows, tile.ahead += tile_ahead) {
    tile.rows = tile_height(kernel, panels.rows - row, tiles - t);
    tile.a = panels.a + row * panels.a_stride;
    tile.c = panels.c + row * panels.c_stride;
    tile.c_stride = panels.c_stride;
    if (panels.carry) tile.carry = panels.carry + row * panels.carry_stride;
    if (side_work) side_work->before(tile);
    kernel.multiply(tile);
    if (side_work) side_work->after(tile, row, col);
    tile.compressed = nullptr;
  }
}

// One tile's rows against compressed panels, in turns so short that what is decoded stays in L1.
void SliceLoops::stream_compressed(const SliceProduct& slice) const {
  const Tile& whole = slice.whole;
  const Panels& weights = *slice.compressed;
  const Size nr = kernel.nr, word = 4 / size_of(kernel.b);
  const Size group = loads_tiles(kernel) ? 1 : kMostStreams;
  const Size turn = (loads_tiles(kernel) ? 192 : 32) * word,
             lead = (loads_tiles(kernel) ? 64 : 32) * word;
  for (Size p = 0; p < whole.panels; p += group) {
    const Size col = slice.col + p * nr;
    Tile tile = panels_of(whole, p, group, kernel);
    const Escape* escapes[kMostStreams];
    CompressedPanels source = weights.compressed_at(col, slice.k, tile.panels, escapes);
    const Size turn_units = turn * nr * size_of(kernel.b) / kUnitBytes;
    make_room(tile, turn);
    source.read_once = true;
    tile.compressed = &source;
    tile.ahead_step = line_of(kernel, &weights);
    for (Size done = 0; done < whole.depth; done += turn) {
      // Past their end, the panels that follow are the next group's.
      const bool wraps = done + lead >= whole.depth;
      tile.ahead = address(source.units.data) + weights.stored(lead * nr * size_of(kernel.b)) +
                   (wraps ? (group - 1) * whole.panel_stride : 0);
      tile.depth = std::min(turn, whole.depth - done);
      tile.a = whole.a + done * size_of(kernel.a);
      kernel.multiply(tile);
      tile.carry = tile.c;
      tile.carry_stride = tile.c_stride;
      source.first_unit += turn_units;
      source.units.data += turn_units * compressed_unit_bytes(kernel.b);
    }
  }
}

void SliceLoops::hand_over(const SliceProduct& slice) const {
  if (!slice.compressed) return foreign(slice, kernel, stopwatch);
  for (Size p = 0; p < slice.whole.panels; ++p) {
    Tile panel = panels_of(slice.whole, p, 1, kernel);
    const Escape* escape;
    const CompressedPanels source =
        slice.compressed->compressed_at(slice.col + p * kernel.nr, slice.k, 1, &escape);
    const Size units = make_room(panel, panel.depth) / kUnitBytes;
    source.decode(source, 0, 0, units, decoded.data());
    foreign({panel, std::min<Size>(kernel.nr, slice.cols - p * kernel.nr)}, kernel, stopwatch);
  }
}

void SliceLoops::multiply(const SliceProduct& slice) const {
  if (foreign) return hand_over(slice);
  const Entered entered(kernel);
  Tile whole = slice.whole;
  if (whole.rows <= kernel.mr) {
    if (slice.compressed) return stream_compressed(slice);
    whole.ahead = address(whole.b) + (loads_tiles(kernel) ? kTileStreamDistance : kStreamDistance);
    whole.ahead_step = line_of(kernel, nullptr);
    return kernel.multiply(whole);
  }
  // Panels that all fit in L1 need no order, and this one makes fewer calls.
  const bool rows_outer =
      order == Order::rows_outer || whole.panels * whole.panel_stride <= kSurelyInL1;
  if (rows_outer && !slice.compressed && !side_work) return multiply_rows(whole, 0, nullptr);
  for (Size p = 0; p < whole.panels; p += kernel.panels) {
    Tile panels = panels_of(whole, p, kernel.panels, kernel);
    if (p + kernel.panels < whole.panels)
      panels.ahead = address(panels.b) + kernel.panels * whole.panel_stride;
    const Escape* escapes[kMostStreams];
    CompressedPanels source;
    if (slice.compressed) {
      source = slice.compressed->compressed_at(slice.col + p * kernel.nr, slice.k, panels.panels,
                                               escapes);
      make_room(panels, panels.depth);
      panels.compressed = &source;
    }
    multiply_rows(panels, p * kernel.nr, slice.compressed);
  }
}

}  // namespace halftile

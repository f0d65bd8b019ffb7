#include "gemm/slice.h"

#include <algorithm>

namespace halftile {
namespace {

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

}  // namespace

// Points a tile at scratch for its decoded panels, and returns their stride.
Size SliceLoops::make_room(Tile& tile, Size depth) const {
  tile.panel_stride = round_up(Layout::of(kernel).panel_bytes(depth), kUnitBytes) + kCacheLine;
  tile.b = decoded.reserve(tile.panels * tile.panel_stride);
  return tile.panel_stride;
}

// Passes all the rows over some panels. The first tile decodes them for the others, if need be.
// The tiles share the prefetching of the panels at `ahead`, so that memory is read at an even pace.
void SliceLoops::multiply_rows(const Tile& panels, const Panels* compressed) const {
  const Size tiles = ceil_div(panels.rows, kernel.mr),
             bytes = Layout::of(kernel).panel_bytes(panels.depth);
  const Size tile_ahead = (compressed ? compressed->stored(bytes) : bytes) / tiles;
  Tile tile = panels;
  tile.ahead_step = ceil_div(line_of(kernel, compressed), tiles);
  for (Size t = 0, row = 0; t < tiles; ++t, row += tile.rows, tile.ahead += tile_ahead) {
    // Rows are shared out evenly: a last tile of one or two would not hide the product's latency.
    tile.rows = ceil_div(panels.rows - row, tiles - t);
    tile.a = panels.a + row * panels.a_stride;
    tile.c = panels.c + row * panels.c_stride;
    tile.c_stride = panels.c_stride;
    if (panels.carry) tile.carry = panels.carry + row * panels.carry_stride;
    kernel.multiply(tile);
    tile.compressed = nullptr;
  }
}

// One tile's rows against compressed panels, in turns so short that what is decoded stays in L1.
void SliceLoops::stream_compressed(const SliceProduct& slice) const {
  const Tile& whole = slice.whole;
  const Panels& weights = *slice.compressed;
  const Size nr = kernel.nr, word = 4 / size_of(kernel.b);
  const Size turn = config.turn * word;
  for (Size p = 0; p < whole.panels; p += kMostStreams) {
    const Size col = slice.col + p * nr;
    Tile tile = panels_of(whole, p, kMostStreams, kernel);
    const Escape* escapes[kMostStreams];
    CompressedPanels source = weights.compressed_at(col, slice.k, tile.panels, escapes);
    const Size turn_units = turn * nr * size_of(kernel.b) / kUnitBytes;
    make_room(tile, turn);
    source.read_once = true;
    tile.compressed = &source;
    tile.ahead_step = line_of(kernel, &weights);
    for (Size done = 0; done < whole.depth; done += turn) {
      // Prefetching runs a turn ahead. Past the panels' end, the next group's follow.
      const bool wraps = done + turn >= whole.depth;
      tile.ahead = address(source.units.data) + weights.stored(turn * nr * size_of(kernel.b)) +
                   (wraps ? (kMostStreams - 1) * whole.panel_stride : 0);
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
  Tile whole = slice.whole;
  if (whole.rows <= kernel.mr) {
    if (slice.compressed) return stream_compressed(slice);
    whole.ahead = address(whole.b) + config.distance;
    whole.ahead_step = line_of(kernel, nullptr);
    return kernel.multiply(whole);
  }
  // Panels that all fit in L1 need no order, and this one makes fewer calls.
  const bool rows_outer =
      config.order == Order::rows_outer || whole.panels * whole.panel_stride <= kSurelyInL1;
  if (rows_outer && !slice.compressed) return multiply_rows(whole, nullptr);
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
    multiply_rows(panels, slice.compressed);
  }
}

}  // namespace halftile

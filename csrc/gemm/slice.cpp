#include "gemm/slice.h"

#include <algorithm>

namespace halftile {
namespace {

// How far ahead of a stream to prefetch. Coded panels have a third more values in these bytes.
constexpr Size kStreamDistance = 2048, kCodedStreamDistance = 1152;

constexpr Size kSurelyInL1 = 17 << 10;

std::uintptr_t address(const char* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

Size line_of(const MatmulKernel& kernel) { return std::min<Size>(kCacheLine, 4 * kernel.nr); }

// Some of a tile's panels.
Tile panels_of(Tile tile, Size first, Size count, const MatmulKernel& kernel) {
  const Size column = first * kernel.nr * sizeof(float);
  tile.panels = count;
  tile.b += first * tile.panel_stride;
  tile.c += column;
  if (tile.carry) tile.carry += column;
  return tile;
}

// Passes all the rows over the panels of `whole`. The tiles share the prefetching of the panels at
// `whole.ahead`, so that memory is read at an even pace.
void multiply_rows(const Tile& whole, const MatmulKernel& kernel) {
  const Size tiles = ceil_div(whole.rows, kernel.mr);
  const Size tile_ahead = Layout::of(kernel).panel_bytes(whole.depth) / tiles;
  // Rows are shared out evenly: a last tile of one or two would not hide the product's latency.
  // A kernel that loads tiles pays for sixteen rows at a time, so its tiles are kept full.
  const Size fewest = whole.rows / tiles, taller = whole.rows % tiles;
  Tile tile = whole;
  tile.ahead_step = ceil_div(line_of(kernel), tiles);
  for (Size t = 0, row = 0; t < tiles; ++t, row += tile.rows, tile.ahead += tile_ahead) {
    tile.rows =
        loads_tiles(kernel) ? std::min<Size>(kernel.mr, whole.rows - row) : fewest + (t < taller);
    tile.a = whole.a + row * whole.a_stride;
    tile.c = whole.c + row * whole.c_stride;
    if (whole.carry) tile.carry = whole.carry + row * whole.carry_stride;
    kernel.multiply(tile);
  }
}

// One tile's rows against coded panels. Memory must be kept busy while the kernel runs as well as
// during the decoding, so they take short turns, and each prefetches its share of a later turn.
void stream_coded(const Tile& whole, const MatmulKernel& kernel, const CodedPanels& coded,
                  Size first_panel, Size k, Buffer& scratch) {
  const Size nr = kernel.nr, group = std::clamp<Size>(64 / nr, 2, CodedPanels::Reader::kMostPanels);
  const Size stride = 2 * kDepthUnit * nr + kCacheLine, turn_bytes = kDepthUnit * nr * 3 / 2;
  const Size turns_ahead = ceil_div(kCodedStreamDistance, turn_bytes) * kDepthUnit;
  char* const decoded = scratch.reserve(group * stride);
  for (Size p = 0; p < whole.panels; p += group) {
    Tile tile = panels_of(whole, p, std::min(group, whole.panels - p), kernel);
    tile.b = decoded;
    tile.panel_stride = stride;
    tile.ahead_stride = coded.stride();
    tile.ahead_step = line_of(kernel) / 2;
    CodedPanels::Reader reader(coded, first_panel + p, tile.panels, k * nr);
    for (Size done = 0; done < whole.depth; done += kDepthUnit) {
      const Size later = done + turns_ahead, past = later - round_up(whole.depth, kDepthUnit);
      const char* const ahead = past < 0 ? coded.at(first_panel + p, (k + later) * nr)
                                         : coded.at(first_panel + p + group, (k + past) * nr);
      tile.depth = std::min(kDepthUnit, whole.depth - done);
      tile.a = whole.a + done * size_of(kernel.a);
      tile.ahead = address(ahead) + turn_bytes / 3;
      reader.read(tile.depth * nr, decoded, stride, ahead);
      kernel.multiply(tile);
      tile.carry = tile.c;
      tile.carry_stride = tile.c_stride;
    }
  }
}

}  // namespace

void SliceLoops::multiply(const SliceProduct& slice) const {
  if (foreign) return foreign(slice, kernel, stopwatch);
  const Entered entered(kernel);
  Tile whole = slice.whole;
  whole.ahead_stride = whole.panel_stride;
  if (whole.rows <= kernel.mr) {
    whole.ahead = address(whole.b) + kStreamDistance;
    whole.ahead_step = line_of(kernel);
    return kernel.multiply(whole);
  }
  // Panels that all fit in L1 need no order, and this one makes fewer calls.
  if (order == Order::rows_outer || whole.panels * whole.panel_stride <= kSurelyInL1)
    return multiply_rows(whole, kernel);
  for (Size p = 0; p < whole.panels; ++p) {
    Tile panel = panels_of(whole, p, 1, kernel);
    if (p + 1 < whole.panels) panel.ahead = address(panel.b) + whole.panel_stride;
    multiply_rows(panel, kernel);
  }
}

void SliceLoops::multiply_coded(const SliceProduct& slice, const CodedPanels& coded, Size col,
                                Size k, Buffer& scratch) const {
  const Tile& whole = slice.whole;
  const Size nr = kernel.nr, first = col / nr, values = whole.depth * nr;
  if (whole.rows <= kernel.mr && !foreign) {
    const Entered entered(kernel);
    return stream_coded(whole, kernel, coded, first, k, scratch);
  }
  char* const decoded = scratch.reserve(2 * round_up(values, kCodedUnit));
  for (Size p = 0; p < whole.panels; ++p) {
    Tile panel = panels_of(whole, p, 1, kernel);
    panel.b = decoded;
    if (p + 1 < whole.panels) panel.ahead = address(coded.at(first + p + 1, k * nr));
    CodedPanels::Reader(coded, first + p, 1, k * nr).read(values, decoded, 0, decoded);
    multiply({panel, std::min(nr, slice.cols - p * nr)});
  }
}

}  // namespace halftile

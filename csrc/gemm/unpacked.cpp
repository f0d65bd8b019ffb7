#include "gemm/unpacked.h"

#include <algorithm>

#include "gemm/convert.h"
#include "gemm/grid.h"

namespace halftile {
namespace {

constexpr Size kColumns = UnpackedTile::kColumns, kSumsStride = kColumns * sizeof(float);

// The left operand as rows of the kernel's type, or for a tile unit as one panel.
Source prepare_rows(const Matrix& a, const Multiplier& kernel, Buffer& buffer) {
  if (loads_tiles(kernel)) {
    pack_block(a, kernel, buffer.reserve(Layout::of(kernel).panel_bytes(a.cols)), 0);
    return {buffer.data(), 0};
  }
  if (a.dtype == kernel.a && a.has_dense_rows()) return {a.data, a.row_stride};
  const Size stride = a.cols * size_of(kernel.a);
  copy_rows(a, kernel.a, buffer.reserve(a.rows * stride), stride, *kernel.routines);
  return {buffer.data(), stride};
}

// A tile unit loads row-major weights as they are if they are its left operand. Its instruction
// treats both operands alike, so only the sums need transposing.
void multiply_swapped(const UnpackedTile& t, const Multiplier& kernel) {
  alignas(kCacheLine) char swapped[kColumns * kSumsStride];
  const Entered entered(kernel);
  kernel.multiply(
      {.rows = kColumns,
       .panels = 1,
       .depth = t.depth,
       .a = t.weights.data,
       .a_stride = t.weights.stride,
       .b = t.a.data,
       .panel_stride = 0,
       .carry = nullptr,
       .carry_stride = 0,
       .restart = false,
       .c = swapped,
       .c_stride = kSumsStride,
       .ahead = reinterpret_cast<std::uintptr_t>(t.weights.data) + kColumns * t.weights.stride,
       .ahead_step = kCacheLine});
  kernel.routines->pack_transposing(
      {swapped, kSumsStride, 1, round_up(t.rows, 4), kColumns, t.c.data, 0});
}

}  // namespace

bool streams_unpacked(const Problem& p, const Multiplier& kernel) {
  const Size most_rows = loads_tiles(kernel)        ? kColumns
                         : kernel.multiply_unpacked ? UnpackedTile::kMostRows
                                                    : 0;
  const auto is_plain = [&](const Weights& b) {
    return !b.packed && !b.panels && b.plain.dtype == kernel.b && b.plain.has_dense_rows();
  };
  return p.m() <= most_rows && p.n() >= kColumns && p.k() > 0 &&
         p.k() * size_of(kernel.b) % kCacheLine == 0 && p.batch.empty() && !p.restart_sums &&
         p.bf16_terms == 1 && std::all_of(p.b, p.b + p.operands, is_plain);
}

void stream_unpacked(const Problem& p, const Multiplier& kernel, Executor& executor, Zones* zones) {
  Stopwatch stopwatch(zones);
  stopwatch.lap();
  Buffer buffer;
  const Source a = prepare_rows(p.a, kernel, buffer);
  stopwatch.lap(&Zones::convert);
  const auto task = [&](Size index, const Worker&) {
    // The last tile ends at the last column, and leaves out those that the one before has written.
    const Size col = index * kColumns, first = std::min(col, p.n() - kColumns);
    alignas(kCacheLine) char room[2][kColumns * kSumsStride];
    Source sums[2] = {};
    for (int i = 0; i < p.operands; ++i) {
      const Matrix& w = p.b[i].plain;
      const UnpackedTile tile{
          p.m(), p.k(), a, {w.row(first), w.row_stride}, {room[i], kSumsStride}};
      loads_tiles(kernel) ? multiply_swapped(tile, kernel) : kernel.multiply_unpacked(tile);
      sums[i] = {room[i] + (col - first) * sizeof(float), kSumsStride};
    }
    p.finish({{}, 0, p.m(), col, first + kColumns - col}, sums, nullptr, *kernel.routines);
  };
  executor.run(ceil_div(p.n(), kColumns), threads_for(p, executor), std::cref(task));
  stopwatch.lap(&Zones::multiply);
  if (zones) zones->add(stopwatch.zones(), 1);
}

}  // namespace halftile

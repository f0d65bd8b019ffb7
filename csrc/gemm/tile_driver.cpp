// The driver for a tile unit. Its kernel takes a whole slice of a block, and finishes the last one
// as it goes, so all that is left here is to say where things are.
#include <algorithm>

#include "gemm/task.h"
#include "gemm/tile_order.h"
#include "gemm/weight.h"

namespace halftile {
namespace {

template <class Byte>
Tiled<Byte> row_major(Strided<Byte> rows, Size group_bytes) {
  return {rows.data, rows.stride, group_bytes};
}

class TileTask : Task {
 public:
  using Task::Task;
  const Zones& run(const Worker& worker);

 private:
  TiledSource left_slice(Size k, Size depth);
  RowsAhead rows_after(Size k) const;
  TileEpilogue epilogue(int operand) const;
  TiledSource take_addend(TileEpilogue& epilogue) const;

  RowCodes quantized_ = {};
  TiledTarget sums_[2];  // between slices; and the first operand's results, until the second's come
};

TiledSource TileTask::left_slice(Size k, Size depth) {
  if (p_.is_quantized()) return row_major(quantized_.codes.at(0, k), kCacheLine);
  if (p_.a_tiles.data) return p_.a_tiles.at(block_.row, k / kTileSide);

  // Rows serve as they lie if each step is a cache line, and they do not crowd a few cache sets.
  const Matrix a = rows(k, depth);
  const bool lines = (reinterpret_cast<std::uintptr_t>(a.data) | a.row_stride) % kCacheLine == 0;
  const bool spread = block_.rows <= kTileSide || std::abs(a.row_stride) <= 2048 ||
                      (grid_.keeps_a() && a.row_stride % 2048);
  if (depth == 0 || (a.dtype == Dtype::bfloat16 && p_.bf16_terms == 1 && a.has_dense_rows() &&
                     depth % kTileSide == 0 && lines && spread)) {
    return {a.data, a.row_stride, kCacheLine};
  }
  const TileOrder order{grid_.max_rows(), grid_.kc(), p_.bf16_terms};
  const auto [to, filled] = left_room(k, order.bytes());
  if (!filled) {
    store_in_tile_order(a, order.at(to), order.terms, kernel_, scratch_.dense_rows);
    stopwatch_.lap(&Zones::convert);
  }
  return order.at(to).source();
}

// The left operand's slice from `k` on, if it will have to come from beyond L2.
RowsAhead TileTask::rows_after(Size k) const {
  if (k == p_.k() || grid_.keeps_a() || block_.rows <= kTileSide || p_.is_quantized() ||
      p_.a_tiles.data || !p_.a.has_dense_rows()) {
    return {};
  }
  const Matrix next = rows(k, std::min(grid_.kc(), p_.k() - k));
  return {reinterpret_cast<std::uintptr_t>(next.data), next.row_stride, next.rows,
          next.cols * size_of(next.dtype)};
}

// Of two operands, the first is activated and set aside, and the second is multiplied by that.
TileEpilogue TileTask::epilogue(int operand) const {
  const Weights& b = p_.b[operand];
  const Size col = b.first_row + block_.col;
  TileEpilogue e{.out = sums_[0], .finish_ragged = kernel_.routines->finish};
  if (p_.is_quantized()) {
    e.row_scales = quantized_.scales;
    e.column_scales = b.packed->scales().data() + col;
  }
  if (operand == 0) {
    e.scale = p_.scale;
    e.bias = p_.bias ? p_.bias + block_.col : nullptr;
    e.activation = p_.activation;
  } else {
    e.factors = sums_[0].source();
  }
  if (operand + 1 < p_.operands) return e;

  e.residual = row_major(p_.residual, 4 * kTileSide).at(block_.row, block_.col / kTileSide);
  e.dtype = p_.out_dtype;
  e.out = p_.out_tiles.data ? p_.out_tiles.at(block_.row, block_.col / kTileSide)
                            : row_major(p_.out_at(block_), kTileSide * size_of(e.dtype));
  e.out_terms = p_.out_tiles.data ? p_.bf16_terms : 1;
  return e;
}

// Takes from an epilogue what can be the sums' first values instead.
TiledSource TileTask::take_addend(TileEpilogue& e) const {
  if (!p_.adds_first || p_.is_quantized() || p_.n() % kTileSide || e.scale != 1) return {};
  if (e.residual.data && e.activation == Activation::none && !e.factors.data) {
    return std::exchange(e.residual, {});
  }
  return {reinterpret_cast<const char*>(std::exchange(e.bias, nullptr)), 0, 4 * kTileSide};
}

const Zones& TileTask::run(const Worker& worker) {
  stopwatch_.lap();
  const Size height = block_.rows * p_.terms(), panels = ceil_div(block_.cols, kTileSide);
  const Size panel_bytes = height * 4 * kTileSide, sums_bytes = panels * panel_bytes;
  const bool sliced = p_.k() > grid_.kc();
  for (int i = 0; i < p_.operands - !sliced; ++i) {
    sums_[i] = {scratch_.sums[i].reserve(sums_bytes), 4 * kTileSide, panel_bytes};
  }
  if (p_.is_quantized()) quantized_ = quantized_rows();

  for (Size k = 0; k == 0 || k < p_.k(); k += grid_.kc()) {
    if (k > 0) worker.checkpoint();
    const Size depth = std::min(grid_.kc(), p_.k() - k);
    const TiledSource a = left_slice(k, depth);
    for (int i = 0; i < p_.operands; ++i) {
      const Weights& b = p_.b[i];
      const Source source = depth > 0 ? right_slice(i, k, depth) : Source{};
      const Layout layout = b.panels ? b.panels->layout() : Layout::of(kernel_);
      TileBlock t{
          .rows = height,
          .cols = block_.cols,
          .depth = p_.is_quantized() ? round_up(depth, kRotationBlock) : depth,
          .dtype = kernel_.a,
          .a = a,
          .terms = p_.is_quantized() ? p_.row_terms : p_.bf16_terms,
          .panels = source,
          .panel_dtype = layout.dtype,
          .nr = layout.nr,
          .first_col = b.panels ? (b.first_row + block_.col) % layout.nr : 0,
          .sums = sums_[i],
          .next_panel = next_panels(i, k, depth, source),
          .distance = call_.config.distance,
          .turn = call_.config.turn,
          .first_is_far = k > 0 && (sums_bytes * p_.operands > caches.l2 / 4 || !grid_.keeps_a()),
          .rows_ahead = i == 0 ? rows_after(k + depth) : RowsAhead{}};

      CompressedPanels compressed;
      if (b.panels && b.panels->is_compressed()) {
        compressed = b.panels->compressed_at(b.first_row + block_.col, b.first_col + k, panels,
                                             scratch_.escapes.reserve<const Escape*>(panels));
        t.compressed = &compressed;
      }
      if (t.compressed || layout.dtype == Dtype::float32) {
        t.scratch = scratch_.decoded.reserve(
            kTileSide * kCacheLine * t.terms *
            (height > kTileSide ? ceil_div(t.depth * size_of(t.dtype), kCacheLine) : 4));
      }

      const bool last = k + depth == p_.k(), restarts = k > 0 && p_.restart_sums;
      TileEpilogue e = epilogue(i);
      const TiledSource addend = take_addend(e);
      if (!last) e = {.out = sums_[i], .finish_ragged = e.finish_ragged};
      if (restarts) e.earlier = sums_[i].source();
      if (!restarts) t.first = k > 0 ? sums_[i].source() : addend;
      if (last || restarts) t.epilogue = &e;
      // Sums that began as the result's old values go straight back, with no vector instruction.
      if (last && !restarts && addend.data == e.out.data && !e.bias) {
        t.sums = e.out;
        t.epilogue = nullptr;
      }
      kernel_.tiles->multiply(t);
      stopwatch_.lap(&Zones::multiply);
    }
  }
  return end();
}

}  // namespace

Zones run_on_tiles(const Call& call, const Block& block, Scratch& scratch, const Worker& worker) {
  return TileTask(call, block, scratch).run(worker);
}

}  // namespace halftile

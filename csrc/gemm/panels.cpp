#include "gemm/panels.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "gemm/convert.h"

namespace halftile {
namespace {

// Whole panels and whole words of the layout's own type, dense along one axis.
void pack_whole(const Matrix& block, const Multiplier& kernel, char* to, Size panel_stride) {
  const MatmulRoutines& routines = *kernel.routines;
  const bool along_k = block.col_stride == size_of(block.dtype);
  const auto pack = along_k                         ? routines.pack_transposing
                    : block.dtype == Dtype::float32 ? routines.pack_float32
                                                    : routines.pack_bfloat16;
  pack({.from = block.data,
        .stride = along_k ? block.row_stride : block.col_stride,
        .panels = block.rows / kernel.nr,
        .words = block.cols * size_of(block.dtype) / 4,
        .nr = kernel.nr,
        .to = to,
        .panel_stride = panel_stride});
}

// Anything else: edges, other types and odd strides go through a small, clean copy.
void pack_ragged(const Matrix& block, const Multiplier& kernel, char* to, Size panel_stride) {
  const Layout layout = Layout::of(kernel);
  const Size item = size_of(layout.dtype);
  const bool along_k = std::abs(block.col_stride) <= std::abs(block.row_stride);
  alignas(kCacheLine) char clean[16384];
  const Size max_depth = sizeof clean / (layout.nr * item);
  for (Size n = 0; n < block.rows; n += layout.nr) {
    for (Size k = 0; k < block.cols; k += max_depth) {
      const Matrix part = block.block(n, k, std::min<Size>(layout.nr, block.rows - n),
                                      std::min(max_depth, block.cols - k));
      const Size depth = round_up(part.cols, layout.k_step);
      if (part.rows < layout.nr || part.cols < depth) {
        std::memset(clean, 0, layout.panel_bytes(depth));
      }
      const Size stride = (along_k ? depth : layout.nr) * item;
      copy_rows(along_k ? part : part.transposed(), layout.dtype, clean, stride, *kernel.routines);
      pack_whole(
          {clean, layout.dtype, layout.nr, depth, along_k ? stride : item, along_k ? item : stride},
          kernel, to + n / layout.nr * panel_stride + layout.panel_bytes(k), panel_stride);
    }
  }
}

template <class T>
void unpack_row(const char* column, Size cols, Size nr, char* to) {
  constexpr Size kPerWord = 4 / sizeof(T);
  for (Size k = 0; k < cols; ++k) {
    store(to + k * sizeof(T), load<T>(column + k / kPerWord * nr * 4 + k % kPerWord * sizeof(T)));
  }
}

}  // namespace

void pack_block(const Matrix& block, const Multiplier& kernel, char* to, Size panel_stride) {
  const Layout layout = Layout::of(kernel);
  const Size item = size_of(layout.dtype);
  if (block.dtype != layout.dtype || (block.col_stride != item && block.row_stride != item)) {
    return pack_ragged(block, kernel, to, panel_stride);
  }
  const Size rows = block.rows / layout.nr * layout.nr;
  const Size cols = block.cols / layout.k_step * layout.k_step;
  pack_whole(block.block(0, 0, rows, cols), kernel, to, panel_stride);
  pack_ragged(block.block(0, cols, rows, block.cols - cols), kernel, to + layout.panel_bytes(cols),
              panel_stride);
  pack_ragged(block.block(rows, 0, block.rows - rows, block.cols), kernel,
              to + rows / layout.nr * panel_stride, panel_stride);
}

Panels::Panels(const Matrix& weight, const Multiplier& kernel, Executor& executor)
    : Panels(Layout::of(kernel), weight.rows, weight.cols) {
  buffer_ = Buffer::lasting(panels() * panel_stride());
  if (bytes() == 0) return;
  // The thread that packs a page is the first to touch it, so page faults are shared out too.
  executor.run_ranges(rows_, rows_per_task(), [&](Size begin, Size end, const Worker&) {
    pack_block(weight.block(begin, 0, end - begin, cols_), kernel,
               buffer_.data() + begin / layout_.nr * panel_stride(), panel_stride());
  });
}

std::optional<Panels> Panels::recoded(const MatmulRoutines& routines, Executor& executor) const {
  if (coded_) return decoded(executor);
  if (layout_.dtype != Dtype::bfloat16) return {};
  Panels other(layout_, rows_, cols_);
  other.coded_ =
      CodedPanels::encode(buffer_.data(), panels(), panel_stride() / 2, routines, executor);
  if (!other.coded_) return {};
  return other;
}

Panels Panels::decoded(Executor& executor) const {
  Panels plain(layout_, rows_, cols_);
  plain.buffer_ = Buffer::lasting(panels() * panel_stride());
  const Size values = panel_stride() / 2, in_whole_units = values / kCodedUnit * kCodedUnit;
  executor.run_ranges(panels(), rows_per_task() / layout_.nr, [&](Size p, Size end, const Worker&) {
    for (char last[2 * kCodedUnit]; p < end; ++p) {
      char* const to = plain.buffer_.data() + p * panel_stride();
      CodedPanels::Reader reader(*coded_, p, 1, 0);
      reader.read(in_whole_units, to, 0, to);
      reader.read(values - in_whole_units, last, 0, last);
      std::memcpy(to + 2 * in_whole_units, last, 2 * (values - in_whole_units));
    }
  });
  return plain;
}

void Panels::unpack(char* to, Executor& executor) const {
  if (coded_) return decoded(executor).unpack(to, executor);
  if (bytes() == 0) return;
  const auto unpack_one =
      layout_.dtype == Dtype::float32 ? unpack_row<float> : unpack_row<std::uint16_t>;
  executor.run_ranges(rows_, rows_per_task(), [&](Size begin, Size end, const Worker&) {
    for (Size n = begin; n < end; ++n) {
      unpack_one(at(n, 0) + n % layout_.nr * 4, cols_, layout_.nr,
                 to + n * cols_ * size_of(layout_.dtype));
    }
  });
}

Size Panels::rows_per_task() const { return ceil_div(256 << 10, panel_stride()) * layout_.nr; }

}  // namespace halftile

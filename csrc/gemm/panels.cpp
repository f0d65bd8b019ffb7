#include "gemm/panels.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>

#include "gemm/convert.h"

namespace halftile {
namespace {

// Each escape costs a mispredicted branch. Past this share, they take back what the bytes gain.
constexpr double kMostEscapes = 0.002;

constexpr Size kMostCompressedPanelBytes =
    (2 << 24) - 2 * kUnitBytes;  // that an escape can address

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

void unpack_row(const char* column, Size bytes, Size nr, char* to) {
  for (; bytes >= 4; bytes -= 4, column += 4 * nr, to += 4) std::memcpy(to, column, 4);
  if (bytes > 0) std::memcpy(to, column, bytes);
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
    : Panels(weight, plain_format(kernel.b), kernel) {
  buffer_ = Buffer::lasting(panels() * panel_stride());
  if (bytes() == 0) return;
  // The thread that packs a page is the first to touch it, so page faults are shared out too.
  executor.run_ranges(rows_, rows_per_task(), [&](Size begin, Size end, const Worker&) {
    pack_block(weight.block(begin, 0, end - begin, cols_), kernel,
               buffer_.data() + begin / layout_.nr * panel_stride(), panel_stride());
  });
}

std::optional<Panels> Panels::compress(const Matrix& weight, Format format,
                                       const Multiplier& kernel, Executor& executor) {
  Panels self(weight, format, kernel);
  const Size nr = kernel.nr, plain_bytes = self.layout_.panel_bytes(weight.cols);
  if (weight.rows * weight.cols == 0 || plain_bytes > kMostCompressedPanelBytes) return {};
  const bool padded = weight.rows % nr || weight.cols % kernel.k_step;
  self.table_ = traits(format).choose_table(weight, padded, *kernel.routines);
  self.first_escapes_ = {0};
  self.buffer_ = Buffer::lasting(self.panels() * self.panel_stride());

  std::vector<std::vector<Escape>> escapes(self.panels());
  std::vector<Buffer> scratch(executor.threads());
  std::atomic<Size> allowance = std::min(kMostEscapes * weight.rows * weight.cols, 1e9);
  executor.run_ranges(
      weight.rows, self.rows_per_task(), [&](Size n, Size end, const Worker& worker) {
        char* const plain = scratch[worker.slot()].reserve(plain_bytes + kUnitBytes);
        std::memset(plain + plain_bytes, 0, kUnitBytes);
        for (; n < end && allowance >= 0; n += nr) {
          pack_block(weight.block(n, 0, std::min(nr, end - n), weight.cols), kernel, plain, 0);
          traits(format).encode(plain, plain_bytes, self.table_, const_cast<char*>(self.at(n, 0)),
                                escapes[n / nr], *kernel.routines);
          allowance -= std::ssize(escapes[n / nr]);
        }
      });
  if (allowance < 0) return {};

  for (const std::vector<Escape>& own : escapes) {
    self.escapes_.insert(self.escapes_.end(), own.begin(), own.end());
    self.escapes_.push_back(kNoEscape);
    self.first_escapes_.push_back(self.escapes_.size());
  }
  self.escapes_.shrink_to_fit();
  return self;
}

CompressedPanels Panels::compressed_at(Size n, Size k, Size count, const Escape** escapes) const {
  const Size panel = n / layout_.nr;
  for (Size p = 0; p < count; ++p) {
    const Escape* const begin = escapes_.data() + first_escapes_[panel + p];
    const Escape* const end = escapes_.data() + first_escapes_[panel + p + 1];
    escapes[p] =
        k == 0 ? begin : std::lower_bound(begin, end, static_cast<Escape>(k * layout_.nr << 8));
  }
  return {.units = {at(n, k), panel_stride()},
          .table = table_.data(),
          .first_unit = layout_.panel_bytes(k) / kUnitBytes,
          .escapes = escapes,
          .decode = routines_->*traits(format_).decode};
}

void Panels::unpack_rows(Size first, Size count, char* to, Buffer& scratch) const {
  const Size nr = layout_.nr, item = size_of(layout_.dtype);
  const char* panel = nullptr;
  for (Size n = first; n < first + count; ++n, to += cols_ * item) {
    if (n == first || n % nr == 0) {
      panel = at(n, 0);
      if (is_compressed()) {
        const Escape* escape;
        const CompressedPanels source = compressed_at(n, 0, 1, &escape);
        const Size units = ceil_div(layout_.panel_bytes(cols_), kUnitBytes);
        panel = scratch.reserve(units * kUnitBytes);
        source.decode(source, 0, 0, units, scratch.data());
      }
    }
    unpack_row(panel + n % nr * 4, cols_ * item, nr, to);
  }
}

void Panels::unpack(char* to, Executor& executor) const {
  if (bytes() == 0) return;
  executor.run_ranges(rows_, rows_per_task(), [&](Size begin, Size end, const Worker&) {
    Buffer scratch;
    unpack_rows(begin, end - begin, to + begin * cols_ * size_of(layout_.dtype), scratch);
  });
}

Size Panels::rows_per_task() const { return ceil_div(256 << 10, panel_stride()) * layout_.nr; }

}  // namespace halftile

// The right operand in the layout that kernel.h describes. The kernel fixes the layout; blocking
// and tuning never do, since each panel runs unbroken along the whole of K.
#pragma once

#include <optional>

#include "base/buffer.h"
#include "base/executor.h"
#include "gemm/formats/format.h"
#include "kernels/registry.h"

namespace halftile {

struct Layout {
  Dtype dtype;
  int nr;
  int k_step;

  static Layout of(const MatmulKernel& kernel) { return {kernel.b, kernel.nr, kernel.k_step}; }
  bool operator==(const Layout&) const = default;

  Size panel_bytes(Size depth) const { return round_up(depth, k_step) * nr * size_of(dtype); }
};

// Packs an (N, K) block on this thread, converting it and padding it with zeros.
void pack_block(const Matrix& block, const Multiplier& kernel, char* to, Size panel_stride);

// A whole (N, K) matrix, packed. It owns its memory, and never changes.
class Panels {
 public:
  Panels(const Matrix& weight, const Multiplier& kernel, Executor& executor);

  // In a format that has a table. Gives nothing if the table would miss too many values.
  static std::optional<Panels> compress(const Matrix& weight, Format format,
                                        const Multiplier& kernel, Executor& executor);

  // These write dense rows of the layout's type, which `unpacked_rows` describes.
  void unpack(char* to, Executor& executor) const;
  void unpack_rows(Size first, Size count, char* to, Buffer& scratch) const;
  Matrix unpacked_rows(const char* data, Size count) const {
    return {
        data, layout_.dtype, count, cols_, cols_ * size_of(layout_.dtype), size_of(layout_.dtype)};
  }

  Format format() const { return format_; }
  const Layout& layout() const { return layout_; }
  const MatmulRoutines& routines() const { return *routines_; }
  Size rows() const { return rows_; }
  Size cols() const { return cols_; }
  Size bytes() const {
    return buffer_.size() + sizeof(Escape) * (escapes_.size() + first_escapes_.size());
  }
  bool is_compressed() const { return !first_escapes_.empty(); }
  Size panel_stride() const { return stored(layout_.panel_bytes(cols_)); }

  // The bytes that stand for this many of a plain panel's.
  Size stored(Size bytes) const {
    return is_compressed() ? ceil_div(bytes, kUnitBytes) * compressed_unit_bytes(layout_.dtype)
                           : bytes;
  }

  // Where element k of row n lies, for n on the edge of a panel and k on that of a depth unit.
  const char* at(Size n, Size k) const {
    return buffer_.data() + n / layout_.nr * panel_stride() + stored(layout_.panel_bytes(k));
  }

  // The same for compressed panels, `count` of them. `escapes` has room for each one's cursor.
  CompressedPanels compressed_at(Size n, Size k, Size count, const Escape** escapes) const;

 private:
  Panels(const Matrix& weight, Format format, const Multiplier& kernel)
      : format_(format),
        layout_(Layout::of(kernel)),
        routines_(kernel.routines),
        rows_(weight.rows),
        cols_(weight.cols) {}

  Size panels() const { return ceil_div(rows_, layout_.nr); }
  Size rows_per_task() const;

  Format format_;
  Layout layout_;
  const MatmulRoutines* routines_;
  Size rows_;
  Size cols_;
  Buffer buffer_;

  // Only when compressed.
  Table table_{};
  std::vector<Escape> escapes_;
  std::vector<std::uint32_t> first_escapes_;  // of each panel, and then their count
};

}  // namespace halftile

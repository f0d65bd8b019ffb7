// The right operand in the layout that kernel.h describes. The kernel fixes the layout; blocking
// and tuning never do, since each panel runs unbroken along the whole of K.
#pragma once

#include "base/matrix.h"
#include "gemm/coded.h"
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

  // The same matrix in its other form, coded or plain. Not every matrix can be coded.
  std::optional<Panels> recoded(const MatmulRoutines& routines, Executor& executor) const;

  // Writes the matrix back as dense rows of the layout's type.
  void unpack(char* to, Executor& executor) const;

  const Layout& layout() const { return layout_; }
  Size rows() const { return rows_; }
  Size cols() const { return cols_; }
  Size bytes() const { return coded_ ? coded_->bytes() : buffer_.size(); }
  const CodedPanels* coded() const { return coded_ ? &*coded_ : nullptr; }
  Size panel_stride() const { return layout_.panel_bytes(cols_); }

  // Where element k of row n lies, for n and k on the edges of a panel and a word.
  const char* at(Size n, Size k) const {
    if (coded_) return coded_->at(n / layout_.nr, k * layout_.nr);
    return buffer_.data() + n / layout_.nr * panel_stride() + layout_.panel_bytes(k);
  }

 private:
  Panels(Layout layout, Size rows, Size cols) : layout_(layout), rows_(rows), cols_(cols) {}

  Size panels() const { return ceil_div(rows_, layout_.nr); }
  Size rows_per_task() const;
  Panels decoded(Executor& executor) const;

  Layout layout_;
  Size rows_;
  Size cols_;
  Buffer buffer_;  // empty when coded
  std::optional<CodedPanels> coded_;
};

}  // namespace halftile

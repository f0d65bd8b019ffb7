// Panels as Python holds them, with a count of how they are used. The GIL guards the count.
#pragma once

#include <bit>

#include "gemm/panels.h"

namespace halftile::bindings {

class HeldPanels : public Panels {
 public:
  explicit HeldPanels(Panels panels) : Panels(std::move(panels)) {}

  // Notes a call with this many rows, and says whether halftile.gemm.compression should look at
  // the matrix: that is when calls of one size are ahead of all others by kVotes, which is about
  // as many as repay a change of form. It goes on saying so until `reviewed`.
  bool vote(Size rows) {
    if (layout().dtype != Dtype::bfloat16 ||
        panel_stride() * this->rows() < kLeastBytes * layout().nr) {
      return false;
    }
    const int size = std::bit_width(static_cast<std::size_t>(rows - 1));
    if (votes_ == 0) size_ = size;
    votes_ = std::min(votes_ + (size == size_ ? 1 : -1), kVotes);
    return votes_ == kVotes;
  }

  // Starts the count again, or with `due` leaves it one vote short.
  void reviewed(Size rows, bool due) {
    size_ = std::bit_width(static_cast<std::size_t>(rows - 1));
    votes_ = due ? kVotes - 1 : 0;
  }

 private:
  static constexpr int kVotes = 24;
  static constexpr Size kLeastBytes = 128 << 10;

  int size_ = 0;
  int votes_ = 0;
};

}  // namespace halftile::bindings

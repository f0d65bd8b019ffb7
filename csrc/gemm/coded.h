// BF16 panels in three quarters of their bytes, with nothing lost.
//
// With one row, a product goes as fast as its weights can be read. Trained weights use few
// exponents, so a value's high byte is kept as a 4-bit code into a table, and its low byte as it
// is. The rare values that the table misses are listed apart. A little at a time is decoded into
// L1 for the ordinary kernel, so every kernel can use it and the results have the same bits.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "base/buffer.h"
#include "base/executor.h"
#include "kernels/routines.h"

namespace halftile {

class CodedPanels {
 public:
  // Codes panels of `values` each, which lie end to end. Gives nothing if the table would miss too
  // many of them.
  static std::optional<CodedPanels> encode(const char* from, Size panels, Size values,
                                           const MatmulRoutines& routines, Executor& executor);

  // Where a panel's value lies. Here and below, `first` is on a unit.
  const char* at(Size panel, Size first) const {
    return buffer_.data() + panel * stride_ + first / kCodedUnit * kCodedUnitBytes;
  }
  Size stride() const { return stride_; }
  Size bytes() const;

  class Reader;

 private:
  // A value's place in its panel, above its high byte. Each panel's list ends in kNoEscape.
  using Escape = std::uint32_t;
  static constexpr Escape kNoEscape = ~Escape{0};

  CodedPanels() = default;

  const MatmulRoutines* routines_;
  std::array<std::uint8_t, kCodes> table_;
  Size stride_;
  Buffer buffer_;
  std::vector<Escape> escapes_;
  std::vector<std::uint32_t> first_escapes_;  // of each panel
};

// Decodes a few panels side by side, from some value on.
class CodedPanels::Reader {
 public:
  static constexpr Size kMostPanels = 16;

  Reader(const CodedPanels& coded, Size panel, Size panels, Size first);

  // Writes the next `count` values of each panel, and the rest of their last unit. For each unit
  // it prefetches one more cache line from `ahead` on, and from the same place in the other panels.
  void read(Size count, char* to, Size to_stride, const char* ahead);

 private:
  const CodedPanels& coded_;
  Size panel_, panels_, next_;
  const Escape* escapes_[kMostPanels];
};

}  // namespace halftile

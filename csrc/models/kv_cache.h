// The keys and values of one sequence, in the layout that Attention reads.
#pragma once

#include <vector>

#include "models/attention.h"

namespace halftile {

// It grows by one span of positions at a time, for all layers and heads, and never moves. It does
// not know which positions are valid: to forget some, a caller writes over them.
class KvCache {
 public:
  explicit KvCache(Size span_bytes) : span_bytes_(span_bytes) {}
  KvCache(KvCache&&) = default;

  void reserve(Size positions) {
    spans_.reserve(ceil_div(positions, Attention::kSpan));
    while (capacity() < positions) spans_.push_back(buffers_.emplace_back(span_bytes_).data());
  }

  // Gives back the memory of all but the first positions.
  void shrink(Size positions) {
    spans_.resize(std::min(std::ssize(spans_), ceil_div(positions, Attention::kSpan)));
    buffers_.resize(spans_.size());
  }

  Size capacity() const { return std::ssize(spans_) * Attention::kSpan; }
  Size span_bytes() const { return span_bytes_; }
  char* const* spans() const { return spans_.data(); }

 private:
  Size span_bytes_;
  std::vector<Buffer> buffers_;
  std::vector<char*> spans_;
};

}  // namespace halftile

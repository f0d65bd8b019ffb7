// Attention for one head of keys and values, on the calling thread.
//
// Keys and values are kept in a matmul kernel's panels, so both products run on that kernel, AMX
// included. They come in spans of 256 positions. A query takes a softmax over each span alone, and
// the parts are then merged in order. That order is fixed by the positions, so a query's bits do
// not depend on the queries beside it, or on whether one thread or several took its spans.
#pragma once

#include <span>

#include "base/buffer.h"
#include "base/matrix.h"
#include "kernels/model_routines.h"
#include "kernels/registry.h"

namespace halftile {

struct Query {
  const float* vector;
  char* out;
  Size first;  // it sees the positions [first, end), of which there is at least one
  Size end;
};

class Attention {
 public:
  static constexpr Size kSpan = 256;

  // How many queries repay reading a span. Whole tiles of every kernel.
  static constexpr Size kQueries = 96;

  // One thread's memory.
  class Scratch {
    friend class Attention;
    Buffer strip_, parts_;
  };

  // Keys and values are rounded to the kernel's `b`, and queries and weights to its `a`. Results
  // are float32 or BF16, as `out` says.
  Attention(const Multiplier& kernel, Size head_size, Dtype out, float scale, float soft_cap = 0);

  Size span_bytes() const { return key_bytes_ + value_panels_ * value_panel_bytes_; }

  // Writes float32 rows into one span, from `position` on. Whatever followed them is forgotten.
  void store(const Matrix& keys, const Matrix& values, Size position, char* span) const;

  // Span i lies at spans[i] + offset.
  void attend(std::span<const Query> queries, char* const* spans, Size offset, Scratch&) const;

  // The same in two steps, for threads that share a few queries. The part of span i goes to
  // parts + i * part_bytes(queries), where i counts from the first span that any of them sees.
  Size part_bytes(Size queries) const { return queries * part_stride_; }
  void attend_span(std::span<const Query> queries, Size index, const char* span, char* part,
                   Scratch&) const;
  void merge(std::span<const Query> queries, const char* parts) const;

  // The spans [first, end) that any of the queries sees.
  static std::pair<Size, Size> spans_seen(std::span<const Query> queries);

 private:
  void attend_strip(std::span<const Query> queries, Size start, const char* span, char* part,
                    bool from_memory, Scratch&) const;

  const Multiplier& kernel_;
  const ModelRoutines& routines_;
  Size head_size_;
  Dtype out_;
  float scale_;
  float soft_cap_;

  Size depth_;  // the head size, padded for the kernel
  Size key_panel_bytes_;
  Size key_bytes_;
  Size value_panels_;
  Size value_panel_bytes_;
  Size totals_offset_;  // in a query's part, which begins with its sums
  Size part_stride_;
};

}  // namespace halftile

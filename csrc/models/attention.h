// Attention for one KV head of the cache, on the calling thread.
//
// Keys and values are kept in a matmul kernel's panels, so both products run on that kernel, AMX
// included. They come in blocks of 256 positions. A query takes a softmax over each block alone,
// and the parts are then merged in order. That order is fixed by the positions, so a query's bits
// are the same in prefill and in decode, beside any other queries, and on any number of threads.
#pragma once

#include <span>

#include "base/buffer.h"
#include "base/matrix.h"
#include "models/attention_strip.h"

namespace halftile {

struct Query {
  const float* vector;
  char* out;
  Size first;  // it sees the positions [first, end), of which there is at least one
  Size end;
};

class Attention {
 public:
  static constexpr Size kBlock = 256;

  // How many queries repay reading a block. Whole tiles of every kernel.
  static constexpr Size kQueries = 96;

  // One thread's memory.
  class Scratch {
    friend class Attention;
    Buffer queries_, strip_, parts_;
  };

  // Keys and values are rounded to the kernel's `b`, and queries and weights to its `a`. Results
  // are float32 or BF16, as `out` says.
  Attention(const Multiplier& kernel, Size head_size, Dtype out, float scale, float soft_cap = 0);

  Size strip_rows() const { return kernel_.mr; }

  // Of this head's keys and values in one block.
  Size block_bytes() const { return key_bytes_ + strips_.value_panels() * value_panel_bytes_; }

  // Writes float32 rows into one block, from `position` on. Whatever followed them is forgotten.
  void store(const Matrix& keys, const Matrix& values, Size position, char* block) const;

  // Block i lies at blocks[i] + offset.
  void attend(std::span<const Query> queries, char* const* blocks, Size offset, Scratch&) const;

  // The same in two steps, for threads that share a few queries. The part of block i goes to
  // parts + i * part_bytes(queries), where i counts from the first block that any of them sees.
  Size part_bytes(Size queries) const { return queries * part_stride_; }
  void attend_block(std::span<const Query> queries, Size index, const char* block, char* part,
                    Scratch&) const;
  void merge(std::span<const Query> queries, char* parts) const;

  // The blocks [first, end) that any of the queries sees.
  static std::pair<Size, Size> blocks_seen(std::span<const Query> queries);

 private:
  Source prepare(std::span<const Query> queries, Scratch&) const;
  void attend_prepared(std::span<const Query> queries, Source vectors, Size index,
                       const char* block, char* part, Scratch&) const;

  const Multiplier& kernel_;
  const ModelRoutines& routines_;
  Size head_size_;
  Dtype out_;
  StripAttention strips_;

  Size key_panel_bytes_;
  Size key_bytes_;
  Size value_panel_bytes_;
  Size totals_offset_;  // in a query's part, which begins with its sums
  Size part_stride_;
};

}  // namespace halftile

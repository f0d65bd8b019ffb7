#include "models/attention.h"

#include <algorithm>
#include <cstring>
#include <limits>

namespace halftile {

Attention::Attention(const Multiplier& kernel, Size head_size, Dtype out, float scale,
                     float soft_cap)
    : kernel_(kernel),
      routines_(model_routines(*kernel.routines)),
      head_size_(head_size),
      out_(out),
      strips_(kernel, head_size, scale, soft_cap),
      key_panel_bytes_(strips_.depth() * kernel.nr * size_of(kernel.b)),
      key_bytes_(kBlock / kernel.nr * key_panel_bytes_),
      value_panel_bytes_(kBlock * kernel.nr * size_of(kernel.b)),
      totals_offset_(4 * strips_.value_panels() * kernel.nr),
      part_stride_(round_up(totals_offset_ + sizeof(SoftmaxTotals), kCacheLine)) {}

void Attention::store(const Matrix& keys, const Matrix& values, Size position, char* block) const {
  const auto rows = [&](const Matrix& from, char* to, Size panel_stride) {
    return PanelRows{from.data,   from.row_stride, position % kBlock, from.rows,
                     head_size_,  kernel_.b,       kernel_.nr,        to,
                     panel_stride};
  };
  routines_.store_keys(rows(keys, block, key_panel_bytes_));
  routines_.store_values(rows(values, block + key_bytes_, value_panel_bytes_));
}

std::pair<Size, Size> Attention::blocks_seen(std::span<const Query> queries) {
  Size first = std::numeric_limits<Size>::max(), end = 0;
  for (const Query& query : queries) {
    first = std::min(first, query.first);
    end = std::max(end, query.end);
  }
  return {first / kBlock, ceil_div(end, kBlock)};
}

// Gathers the queries as rows of the kernel's left operand.
Source Attention::prepare(std::span<const Query> queries, Scratch& scratch) const {
  const Size item = size_of(kernel_.a), stride = round_up(strips_.depth() * item, kCacheLine);
  char* const vectors = scratch.queries_.reserve(std::ssize(queries) * stride);
  for (char* to = vectors; const Query& query : queries) {
    const char* const from = reinterpret_cast<const char*>(query.vector);
    if (kernel_.a == Dtype::float32) {
      std::memcpy(to, from, 4 * head_size_);
    } else {
      kernel_.routines->narrow(from, to, head_size_);
    }
    std::fill(to + head_size_ * item, to + strips_.depth() * item, 0);
    to += stride;
  }
  return {vectors, stride};
}

void Attention::attend_prepared(std::span<const Query> queries, Source vectors, Size index,
                                const char* block, char* part, Scratch& scratch) const {
  const Size count = std::ssize(queries), start = index * kBlock;
  for (Size row = 0; row < count; row += kernel_.mr) {
    Seen room[StripAttention::kMostRows];
    const std::span seen(room, std::min<Size>(kernel_.mr, count - row));
    for (Size r = row; Seen& each : seen) {
      const Query& query = queries[r++];
      each = {std::max<Size>(query.first - start, 0), std::min(query.end - start, kBlock)};
    }
    const Target sums{part + part_bytes(row), part_stride_};
    strips_.attend({.queries = vectors.at(row, 0),
                    .seen = seen,
                    .keys = {block, key_panel_bytes_},
                    .values = {block + key_bytes_, value_panel_bytes_},
                    .from_memory = row == 0 && count < kQueries},
                   sums, sums.at(0, totals_offset_), scratch.strip_);
  }
}

void Attention::attend_block(std::span<const Query> queries, Size index, const char* block,
                             char* part, Scratch& scratch) const {
  const Entered entered(kernel_);
  attend_prepared(queries, prepare(queries, scratch), index, block, part, scratch);
}

void Attention::merge(std::span<const Query> queries, char* parts) const {
  const Size first_block = blocks_seen(queries).first, stride = part_bytes(std::ssize(queries));
  for (const Query& query : queries) {
    const Size first = query.first / kBlock;
    char* const own = parts + (first - first_block) * stride;
    routines_.merge({own, own + totals_offset_, stride, ceil_div(query.end, kBlock) - first,
                     head_size_, query.out, out_});
    parts += part_stride_;
  }
}

void Attention::attend(std::span<const Query> queries, char* const* blocks, Size offset,
                       Scratch& scratch) const {
  const auto [first, end] = blocks_seen(queries);
  const Size stride = part_bytes(std::ssize(queries));
  char* const parts = scratch.parts_.reserve((end - first) * stride);
  // Most likely another core touched these last, and each would otherwise be waited for in turn.
  for (const Query& query : queries) {
    for (Size i = 0; i < head_size_; i += kCacheLine / 4)
      __builtin_prefetch(query.vector + i, 0, 2);
    for (Size i = 0; i < head_size_ * size_of(out_); i += kCacheLine)
      __builtin_prefetch(query.out + i, 1, 2);
  }
  const Source vectors = prepare(queries, scratch);
  const Entered entered(kernel_);
  for (Size i = first; i < end; ++i) {
    attend_prepared(queries, vectors, i, blocks[i] + offset, parts + (i - first) * stride, scratch);
  }
  merge(queries, parts);
}

}  // namespace halftile

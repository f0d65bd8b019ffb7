#include "models/attention.h"

#include <algorithm>
#include <cstring>
#include <limits>

namespace halftile {
namespace {

// A line more than a span of scores, so that a strip's rows do not all share the same sets of L1.
constexpr Size kScoreStride = 4 * Attention::kSpan + kCacheLine;

// How far a kernel prefetches ahead of a span that comes from memory.
constexpr Size kLookAhead = 2048;

}  // namespace

Attention::Attention(const Multiplier& kernel, Size head_size, Dtype out, float scale,
                     float soft_cap)
    : kernel_(kernel),
      routines_(model_routines(*kernel.routines)),
      head_size_(head_size),
      out_(out),
      scale_(scale),
      soft_cap_(soft_cap),
      depth_(round_up(head_size, kernel.k_step)),
      key_panel_bytes_(depth_ * kernel.nr * size_of(kernel.b)),
      key_bytes_(kSpan / kernel.nr * key_panel_bytes_),
      value_panels_(ceil_div(head_size, kernel.nr)),
      value_panel_bytes_(kSpan * kernel.nr * size_of(kernel.b)),
      totals_offset_(4 * value_panels_ * kernel.nr),
      part_stride_(round_up(totals_offset_ + sizeof(SoftmaxTotals), kCacheLine)) {}

void Attention::store(const Matrix& keys, const Matrix& values, Size position, char* span) const {
  const auto rows = [&](const Matrix& from, char* to, Size panel_stride) {
    return PanelRows{from.data,   from.row_stride, position % kSpan, from.rows,
                     head_size_,  kernel_.b,       kernel_.nr,       to,
                     panel_stride};
  };
  routines_.store_keys(rows(keys, span, key_panel_bytes_));
  routines_.store_values(rows(values, span + key_bytes_, value_panel_bytes_));
}

std::pair<Size, Size> Attention::spans_seen(std::span<const Query> queries) {
  Size first = std::numeric_limits<Size>::max(), end = 0;
  for (const Query& query : queries) {
    first = std::min(first, query.first);
    end = std::max(end, query.end);
  }
  return {first / kSpan, ceil_div(end, kSpan)};
}

// One tile of queries against the span that begins at position `start`.
void Attention::attend_strip(std::span<const Query> queries, Size start, const char* span,
                             char* part, bool from_memory, Scratch& scratch) const {
  const auto seen = [&](const Query& query) {
    return std::pair(std::max<Size>(query.first - start, 0), std::min(query.end - start, kSpan));
  };
  Size low = kSpan, high = 0;
  for (const Query& query : queries) {
    if (const auto [first, end] = seen(query); first < end) {
      low = std::min(low, first);
      high = std::max(high, end);
    }
  }
  if (low >= high) return;
  low -= low % std::max<Size>(kernel_.nr, kPositionUnit);
  const Size count = round_up(high - low, kPositionUnit);

  const int rows = static_cast<int>(queries.size());
  const Size item = size_of(kernel_.a), query_stride = round_up(depth_ * item, kCacheLine);
  char* const scores = scratch.strip_.reserve(kernel_.mr * (kScoreStride + query_stride));
  char* const vectors = scores + kernel_.mr * kScoreStride;
  for (int r = 0; r < rows; ++r) {
    const char* const from = reinterpret_cast<const char*>(queries[r].vector);
    char* const to = vectors + r * query_stride;
    if (kernel_.a == Dtype::float32) {
      std::memcpy(to, from, 4 * head_size_);
    } else {
      kernel_.routines->narrow(from, to, head_size_);
    }
    if (depth_ > head_size_) std::memset(to + head_size_ * item, 0, (depth_ - head_size_) * item);
  }

  const auto multiply = [&](const char* a, Size a_stride, Size depth, const char* b, Size panels,
                            Size panel_stride, char* c, Size c_stride) {
    kernel_.multiply({.rows = rows,
                      .panels = static_cast<int>(panels),
                      .depth = depth,
                      .a = a,
                      .a_stride = a_stride,
                      .b = b,
                      .panel_stride = panel_stride,
                      .carry = nullptr,
                      .carry_stride = 0,
                      .restart = false,
                      .c = c,
                      .c_stride = c_stride,
                      .ahead = reinterpret_cast<std::uintptr_t>(b) + kLookAhead,
                      .ahead_step = from_memory ? kCacheLine : 0,
                      .ahead_stride = panel_stride});
  };
  multiply(vectors, query_stride, depth_, span + low / kernel_.nr * key_panel_bytes_,
           ceil_div(high - low, kernel_.nr), key_panel_bytes_, scores, kScoreStride);

  for (int r = 0; r < rows; ++r) {
    const Query& query = queries[r];
    char* const row = scores + r * kScoreStride;
    const auto [first, end] = seen(query);
    if (first >= end) {
      std::memset(row, 0, count * item);
      continue;
    }
    halftile::store(part + r * part_stride_ + totals_offset_,
                    routines_.softmax({reinterpret_cast<float*>(row), count, first - low, end - low,
                                       scale_, soft_cap_, nullptr, row, kernel_.a}));
  }
  multiply(scores, kScoreStride, count, span + key_bytes_ + low * kernel_.nr * size_of(kernel_.b),
           value_panels_, value_panel_bytes_, part, part_stride_);
}

void Attention::attend_span(std::span<const Query> queries, Size index, const char* span,
                            char* part, Scratch& scratch) const {
  const Entered entered(kernel_);
  const Size count = std::ssize(queries);
  for (Size r = 0; r < count; r += kernel_.mr) {
    attend_strip(queries.subspan(r, std::min<Size>(kernel_.mr, count - r)), index * kSpan, span,
                 part + part_bytes(r), r == 0 && count < kQueries, scratch);
  }
}

void Attention::merge(std::span<const Query> queries, const char* parts) const {
  const Size first_span = spans_seen(queries).first, stride = part_bytes(std::ssize(queries));
  for (const Query& query : queries) {
    const Size first = query.first / kSpan;
    const char* const own = parts + (first - first_span) * stride;
    routines_.merge({own, own + totals_offset_, stride, ceil_div(query.end, kSpan) - first,
                     head_size_, query.out, out_});
    parts += part_stride_;
  }
}

void Attention::attend(std::span<const Query> queries, char* const* spans, Size offset,
                       Scratch& scratch) const {
  const auto [first, end] = spans_seen(queries);
  const Size stride = part_bytes(std::ssize(queries));
  char* const parts = scratch.parts_.reserve((end - first) * stride);
  // Most likely another core touched these last, and each would otherwise be waited for in turn.
  for (const Query& query : queries) {
    for (Size i = 0; i < head_size_; i += kCacheLine / 4)
      __builtin_prefetch(query.vector + i, 0, 2);
    for (Size i = 0; i < head_size_ * size_of(out_); i += kCacheLine)
      __builtin_prefetch(query.out + i, 1, 2);
  }
  for (Size i = first; i < end; ++i) {
    attend_span(queries, i, spans[i] + offset, parts + (i - first) * stride, scratch);
  }
  merge(queries, parts);
}

}  // namespace halftile

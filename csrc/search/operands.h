// Both sides of a filter kernel's test, for one batch against one set of codes: a segment's own,
// or its screen's.
#pragma once

#include <span>

#include "search/quantized_rows.h"

namespace halftile {

// The arrays that the kernel tests a run of rows with.
struct Thresholds {
  const float* errors;
  const float* offsets;
};

class Operands {
 public:
  struct Query {
    const Scaler* scaler = nullptr;  // that it is rounded for
    double limit;                    // that `tested` is for
    QueryTerms terms;
    FilterQuery tested;
  };

  void reset(const QuantizedRows& rows, const Margins& margins, Size queries) {
    rows_ = &rows;
    margins_ = &margins;
    // An odd number of cache lines, or a tile's rows would share cache sets.
    stride_ = round_up(rows.room * size_of(rows.filter.a), kCacheLine) | kCacheLine;
    codes_.reserve(queries * stride_);
    queries_.assign(queries, {});
  }

  const QuantizedRows& rows() const { return *rows_; }
  const Query& query(int q) const { return queries_[q]; }

  [[gnu::always_inline]] void prefetch(int q) const {
    for (Size at = 0; at < stride_; at += kCacheLine)
      __builtin_prefetch(codes_.data() + q * stride_ + at);
    __builtin_prefetch(&queries_[q].limit), __builtin_prefetch(&queries_[q].tested);
  }

  // Calls round(codes), which returns the query's terms.
  template <class Round>
  void set_query(int q, const Scaler* scaler, const Round& round) {
    char* const codes = codes_.data() + q * stride_;
    const Size written = margins_->metric().padded() * size_of(rows_->filter.a);
    std::fill(codes + written, codes + rows_->room * size_of(rows_->filter.a), 0);
    queries_[q] = {scaler, NAN, round(codes), {}};
  }

  // A query as the kernel sees it, for a limit. make(terms, codes) is called when the limit has
  // changed.
  template <class Make>
  const FilterQuery& filter_query(int q, double limit, const Make& make) {
    Query& query = queries_[q];
    if (query.limit == limit) return query.tested;
    query.limit = limit;
    return query.tested = make(query.terms, codes_.data() + q * stride_);
  }

  // Says how far a leaf's rows reach on their own account, as distances between embeddings.
  void set_reaches(const Node& leaf, std::span<const double> distances, double unit) {
    leaf_ = &leaf;
    inverse_unit_ = 1 / unit;
    reaches_.resize(leaf.rows);
    for (Size i = 0; i < leaf.rows; ++i) reaches_[i] = Margins::reach(distances[i] * inverse_unit_);
  }

  // For `count` positions in that leaf. A query that reaches `distance` or more then keeps the rows
  // within its own reach, and also those that have it within theirs.
  Thresholds widened(Size position, Size count, double distance) {
    const Size real = std::min(count, leaf_->end - position);
    widened_.resize(2 * count);
    float *const errors = widened_.data(), *const offsets = errors + count;
    margins_->widen({&rows_->errors[position], &rows_->squares[position],
                     &reaches_[position - leaf_->begin], real},
                    distance * inverse_unit_, errors, offsets);
    std::fill(errors + real, errors + count, 0.f);
    std::fill(offsets + real, offsets + count, HUGE_VALF);
    return {errors, offsets};
  }

 private:
  const QuantizedRows* rows_ = nullptr;
  const Margins* margins_ = nullptr;
  Size stride_ = 0;
  Buffer codes_;
  std::vector<Query> queries_;

  const Node* leaf_ = nullptr;
  double inverse_unit_ = 1;
  std::vector<float> reaches_;
  AlignedVector<float> widened_;
};

}  // namespace halftile

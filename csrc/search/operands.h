// Both sides of a filter kernel's test, for one batch against one set of codes: a segment's own,
// or its screen's.
#pragma once

#include "search/quantized_rows.h"

namespace halftile {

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

 private:
  const QuantizedRows* rows_ = nullptr;
  const Margins* margins_ = nullptr;
  Size stride_ = 0;
  Buffer codes_;
  std::vector<Query> queries_;
};

}  // namespace halftile

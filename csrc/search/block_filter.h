// The filter for rows that have no segment. A block of them is rounded, meets all the queries while
// it is in the cache, and is forgotten. Rounding a row costs about as much as measuring it twice.
#pragma once

#include "search/operands.h"
#include "search/query_batch.h"

namespace halftile {

// One thread's.
class BlockFilter {
 public:
  static constexpr Size kRows = 128;

  BlockFilter(const Metric& metric, const Filter& filter, const Scaler& scaler,
              const Points& queries, int count)
      : margins_(metric, filter, 1),
        scaler_(scaler),
        count_(count),
        block_(filter, metric, round_up(kRows, filter.nr)),
        row_(metric, 1),
        z_(metric.padded()) {
    operands_.reset(block_, margins_, count);
    for (int q = 0; q < count; ++q) {
      operands_.set_query(q, &scaler, [&](char* to) {
        return margins_.round_query(queries[q], scaler, z_.data(), to);
      });
    }
  }

  // Calls take(q, row) for each pair whose cost may be at most limit(q), and for a few others.
  // There are at most kRows `picks`. Throws BadValue.
  template <class Limit, class Take>
  void run(const Matrix& rows, std::span<const Size> picks, const Limit& limit, const Take& take) {
    round(rows, picks);
    const Filter& kernel = block_.filter;
    const Entered entered(kernel);
    for (int first = 0; first < count_; first += kernel.mr) {
      const int tile = std::min(kernel.mr, count_ - first);
      for (Size at = 0; at < std::ssize(picks);) {
        FilterQuery queries[kMaxFilterRows];
        for (int i = 0; i < tile; ++i) queries[i] = query(first + i, limit(first + i));
        const int panels = ceil_div(std::ssize(picks) - at, kernel.nr);
        const FilterResult result =
            kernel.run(block_.run(std::span(queries, tile), at, panels), hits_);
        for (const Hit& hit : std::span(hits_, result.hits)) {
          const Size q = first + hit.query, i = at + hit.row;
          const Bounds bounds = margins_.bounds(operands_.query(q).terms, hit.product,
                                                block_.errors[i], block_.squares[i]);
          if (bounds.low <= limit(q)) take(q, picks[i]);
        }
        counts.hits += result.hits;
        at += result.panels * kernel.nr;
      }
    }
    counts.pairs += count_ * std::ssize(picks);
  }

  Counts counts;

 private:
  void round(const Matrix& rows, std::span<const Size> picks) {
    const Metric& metric = margins_.metric();
    const int count = picks.size();
    const Size ahead = rows_ahead(rows.cols * size_of(rows.dtype));
    // Some metrics embed a row first, and dot limits the values that only float64 can have.
    const bool in_one_pass =
        !metric.embeds() && (metric.type() != MetricType::dot || rows.dtype != Dtype::float64);
    const auto take_in = metric.routines().rows[static_cast<int>(rows.dtype)].take_in;
    std::fill(block_.offsets.begin() + count, block_.offsets.end(), HUGE_VALF);
    block_.fill({.end = count, .rows = count}, [&](Size i, char* to) {
      const Size next = picks[std::min<Size>(i + ahead, count - 1)];
      if (in_one_pass) {
        const float largest = take_in(rows.row(picks[i]), rows.row(next), rows.cols,
                                      scaler_.centre.data(), scaler_.scale, nullptr, z_.data());
        if (std::isnan(largest)) throw BadValue();
        return margins_.round_row(z_.data(), largest, 0, to);
      }
      prefetch_row(rows, next);
      metric.read(rows, picks[i], row_[0]);
      const float largest = scaler_.shift(metric, row_[0], z_.data());
      const double error = metric.is_degenerate(row_[0]) ? kInfinity : 0;
      return margins_.round_row(z_.data(), largest, error, to);
    });
  }

  const FilterQuery& query(int q, double limit) {
    return operands_.filter_query(q, limit, [&](const QueryTerms& terms, const char* codes) {
      return margins_.filter_query(terms, codes, limit);
    });
  }

  const Margins margins_;
  const Scaler& scaler_;
  const int count_;
  QuantizedRows block_;
  Operands operands_;
  Points row_;
  AlignedVector<float> z_;
  Hit hits_[kMaxHits];
};

}  // namespace halftile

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

  BlockFilter(const Metric& metric, const Filter& filter, const Scaler& scaler, const Matrix& rows,
              const Points& queries, int count)
      : margins_(metric, filter, 1),
        rounder_(margins_, scaler, rows),
        ahead_(rows_ahead(rows.cols * size_of(rows.dtype))),
        count_(count),
        block_(filter, metric, round_up(kRows, filter.nr)) {
    AlignedVector<float> z(metric.padded());
    operands_.reset(block_, margins_, count);
    for (int q = 0; q < count; ++q) {
      operands_.set_query(q, &scaler, [&](char* to) {
        return margins_.round_query(queries[q], scaler, z.data(), to);
      });
    }
  }

  // Calls take(q, row) for each pair whose cost may be at most limit(q), and for a few others.
  // There are at most kRows `picks`. Throws BadValue.
  template <class Limit, class Take>
  void run(std::span<const Size> picks, const Limit& limit, const Take& take) {
    round(picks);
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
  void round(std::span<const Size> picks) {
    const int count = picks.size();
    std::fill(block_.offsets.begin() + count, block_.offsets.end(), HUGE_VALF);
    block_.fill({.end = count, .rows = count}, [&](Size i, char* codes) {
      return rounder_.round(picks[i], picks[std::min<Size>(i + ahead_, count - 1)], codes);
    });
  }

  const FilterQuery& query(int q, double limit) {
    return operands_.filter_query(q, limit, [&](const QueryTerms& terms, const char* codes) {
      return margins_.filter_query(terms, codes, limit);
    });
  }

  const Margins margins_;
  RowRounder rounder_;
  const Size ahead_;
  const int count_;
  QuantizedRows block_;
  Operands operands_;
  Hit hits_[kMaxHits];
};

}  // namespace halftile

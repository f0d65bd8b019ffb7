// Rows that are rounded once, as a filter's queries, and then meet one set of centres after
// another. There is no tree: centres are few, and they move.
#pragma once

#include "search/query_batch.h"

namespace halftile {

// Costs are squared distances. It borrows the rows.
class CodedRows {
 public:
  // Rows go to threads in blocks of this many. Sums go by block, so it must not depend on the CPU.
  static constexpr Size kBlock = 256;

  // `rows` has at least one row, and dense rows. With `split`, a BF16 filter gets each value in two
  // parts, which takes three products and is nearly as fine as float32. Throws BadValue.
  CodedRows(const Matrix& rows, const Filter& filter, bool split, Executor& executor);

  // Some centres as the filter's other operand. One that repeats an earlier one is never a hit.
  QuantizedRows code(const Matrix& centres, Executor& executor) const;

  // A centre that may be within a row's limit.
  struct Near {
    double low;  // a bound on the cost
    int row;     // from the start of the block
    int centre;
  };

  // Lists the centres that may be within the limits of a block's rows, from row `first` on. With
  // `nearest_only`, the limits fall to the lowest upper bounds. Returns how many hits there were.
  Size scan(Size first, std::span<double> limits, bool nearest_only, const QuantizedRows& centres,
            const Worker& worker, std::vector<Near>& found) const;

  const Matrix rows;
  const Filter& filter;
  const Metric metric;
  const Margins margins;

 private:
  class Rounder;
  class Scan;

  QueryTerms& terms_of(Size row) const { return terms_.data<QueryTerms>()[row]; }
  const char* codes_of(Size row) const { return codes_.data() + row * stride_; }

  bool split_;
  Metric codes_metric_;  // as wide as the codes
  Scaler scaler_;
  Size stride_;
  Buffer codes_;
  Buffer terms_;
};

}  // namespace halftile

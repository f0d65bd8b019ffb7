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

  // `rows` has at least one row, and dense rows. Throws BadValue.
  CodedRows(const Matrix& rows, const Filter& filter, Executor& executor);

  // Some centres as the filter's other operand. One that repeats an earlier one is never a hit.
  QuantizedRows code(const Matrix& centres, Executor& executor) const;

  // A centre that may be within a row's limit.
  struct Near {
    Bounds bounds;
    int row;  // from the start of the block
    int centre;
  };

  // Calls take(near) for each centre that may be within its limit of a row of the block at `first`.
  // It may lower the `limits`, which count from there too. Returns how many hits there were.
  template <class Take>
  Size scan(Size first, std::span<const double> limits, const QuantizedRows& centres,
            const Worker& worker, const Take& take) const;

  const Matrix rows;
  const Filter& filter;
  const Metric metric;
  const Margins margins;

 private:
  // How much of the centres' codes stays in L2 while a block's tiles pass over it.
  static constexpr Size kRunBytes = 256 << 10;

  const char* codes_of(Size row) const { return codes_.data() + row * stride_; }

  Scaler scaler_;
  Size stride_;
  Buffer codes_;
  std::vector<QueryTerms> terms_;
};

template <class Take>
Size CodedRows::scan(Size first, std::span<const double> limits, const QuantizedRows& centres,
                     const Worker& worker, const Take& take) const {
  const Size count = std::ssize(limits), panels = std::ssize(centres.scales) / filter.nr;
  const Size run = ceil_div(panels, ceil_div(panels * centres.panel_stride, kRunBytes));
  FilterQuery queries[kBlock];
  double tested[kBlock];  // the limits that the queries were made for
  std::fill_n(tested, count, NAN);
  Hit hits[kMaxHits];
  Size total = 0;
  for (Size begin = 0; begin < panels; begin += run) {
    const Size end = std::min(begin + run, panels);
    worker.checkpoint();
    const Entered entered(filter);
    for (int top = 0; top < count; top += filter.mr) {
      const int height = std::min<Size>(filter.mr, count - top);
      // The kernel fetches the next tile's codes as it reads the panels.
      const auto ahead = reinterpret_cast<std::uintptr_t>(codes_of(first + top + height));
      const Size step = ceil_div(kCacheLine * filter.mr, (end - begin) * filter.nr);
      for (Size panel = begin; panel < end;) {
        for (int i = top; i < top + height; ++i) {
          if (std::exchange(tested[i], limits[i]) == limits[i]) continue;
          queries[i] = margins.filter_query(terms_[first + i], codes_of(first + i), limits[i]);
        }
        const int position = panel * filter.nr;
        const FilterResult result = filter.run({.queries = queries + top,
                                                .rows = height,
                                                .depth = centres.depth,
                                                .b = centres.panel_at(position),
                                                .panel_stride = centres.panel_stride,
                                                .panels = static_cast<int>(end - panel),
                                                .scales = &centres.scales[position],
                                                .errors = &centres.errors[position],
                                                .offsets = &centres.offsets[position],
                                                .ahead = ahead,
                                                .ahead_step = step},
                                               hits);
        for (const Hit& hit : std::span(hits, result.hits)) {
          const int row = top + hit.query, centre = position + hit.row;
          take(Near{margins.bounds(terms_[first + row], hit.product, centres.errors[centre],
                                   centres.squares[centre]),
                    row, centre});
        }
        total += result.hits;
        panel += result.panels;
      }
    }
  }
  return total;
}

}  // namespace halftile

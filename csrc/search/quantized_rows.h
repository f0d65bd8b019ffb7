// Rows as a filter kernel reads them: rounded, in panels, with the terms of the kernel's test.
#pragma once

#include <span>

#include "base/buffer.h"
#include "kernels/registry.h"
#include "search/margins.h"
#include "search/tree.h"

namespace halftile {

// One thread's scratch for rounding stored rows.
class RowRounder {
 public:
  RowRounder(const Margins& margins, const Scaler& scaler, const Matrix& rows)
      : margins_(margins),
        metric_(margins.metric()),
        scaler_(scaler),
        rows_(rows),
        point_(metric_, 1),
        z_(metric_.padded()) {}

  // Also extends `box` to the row unless it is null, and fetches row `next`. Throws BadValue.
  RowTerms round(Size row, Size next, char* codes, double* box = nullptr) {
    const char *values = rows_.row(row), *ahead = rows_.row(next);
    Dtype dtype = rows_.dtype;
    // Some metrics embed a row first, and dot limits the values that only float64 can have.
    if (metric_.embeds() || (metric_.type() == MetricType::dot && dtype == Dtype::float64)) {
      prefetch_row(rows_, next);
      metric_.read(rows_, row, point_[0]);
      values = ahead = reinterpret_cast<const char*>(point_[0].embedded);
      dtype = Dtype::float64;
    }
    const float largest = metric_.routines().rows[static_cast<int>(dtype)].take_in(
        values, ahead, metric_.columns(), scaler_.centre.data(), scaler_.scale, box, z_.data());
    if (std::isnan(largest)) throw BadValue();
    const double error = metric_.is_degenerate(point_[0]) ? kInfinity : 0;
    return margins_.round_row(z_.data(), largest, error, codes);
  }

 private:
  const Margins& margins_;
  const Metric& metric_;
  const Scaler& scaler_;
  const Matrix& rows_;
  Points point_;
  AlignedVector<float> z_;
};

class QuantizedRows {
 public:
  QuantizedRows(const Filter& filter, const Metric& metric, Size positions)
      : filter(filter),
        depth(round_up(metric.columns(), filter.k_step)),
        room(std::max(depth, metric.padded()) +
             (filter.chunk ? 4 * ceil_div(depth, filter.chunk) : 0)),
        panel_stride(depth * filter.b_bits / 8 * filter.nr),
        scales(positions),
        errors(positions),
        offsets(positions, HUGE_VALF),
        squares(positions),
        panels_(positions / filter.nr * panel_stride) {}

  // Calls round(position, codes) for each of a leaf's rows in turn. It returns their RowTerms.
  template <class Round>
  void fill(const Node& leaf, const Round& round) {
    const Size stride = room * size_of(filter.b);
    AlignedVector<char> plain(filter.nr * stride);
    for (Size first = leaf.begin; first < leaf.end; first += filter.nr) {
      for (Size at = first; at < std::min<Size>(first + filter.nr, leaf.end); ++at) {
        const RowTerms terms = round(at, &plain[(at - first) * stride]);
        scales[at] = terms.scale;
        errors[at] = terms.error;
        offsets[at] = terms.offset;
        squares[at] = terms.square;
      }
      filter.routines->pack_transposing({.from = plain.data(),
                                         .stride = stride,
                                         .panels = 1,
                                         .words = depth * filter.b_bits / 32,
                                         .nr = filter.nr,
                                         .to = panels_.data() + first / filter.nr * panel_stride,
                                         .panel_stride = panel_stride});
    }
  }

  // The kernel's arguments for some panels, with no prefetching.
  FilterRun run(std::span<const FilterQuery> queries, Size position, Size panels) const {
    return {.queries = queries.data(),
            .rows = static_cast<int>(queries.size()),
            .depth = depth,
            .b = panel_at(position),
            .panel_stride = panel_stride,
            .panels = static_cast<int>(panels),
            .scales = &scales[position],
            .errors = &errors[position],
            .offsets = &offsets[position],
            .ahead = reinterpret_cast<std::uintptr_t>(panel_at(position)),
            .ahead_step = 0};
  }

  const char* panel_at(Size position) const {
    return panels_.data() + position / filter.nr * panel_stride;
  }
  Size bytes() const { return panels_.size() + scales.size() * sizeof(RowTerms); }

  const Filter& filter;
  const Size depth;
  const Size room;  // codes in a row that is not packed: enough for the rounding and for the kernel
  const Size panel_stride;

  // RowTerms, by position. Padding has an infinite offset, so it is never a hit.
  AlignedVector<float> scales, errors, offsets, squares;

 private:
  Buffer panels_;
};

}  // namespace halftile

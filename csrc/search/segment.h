// Some consecutive rows, made ready for searching: their tree, a box for each node, and the
// filter's copy. It borrows the rows, and never changes.
#pragma once

#include "base/buffer.h"
#include "kernels/registry.h"
#include "search/margins.h"
#include "search/tree.h"

namespace halftile {

class Segment {
 public:
  // `rows` has at least one row, and dense rows. The first has the number `first_id`.
  Segment(const Matrix& rows, Size first_id, Metric metric, const Filter& filter,
          Executor& executor, double margin_width = 1);

  Size positions() const { return std::ssize(tree.order); }
  Size depth() const { return round_up(space.columns(), filter.k_step); }
  Size panel_stride() const { return depth() * size_of(filter.b) * filter.nr; }
  Size bytes() const;

  const char* panel_at(Size position) const {
    return codes_.data() + position / filter.nr * panel_stride();
  }
  const double* box(Size node) const { return boxes_.data() + node * 2 * space.columns(); }

  const Matrix rows;
  const Size first_id;
  const Filter& filter;
  const Space space;
  const double margin_width;
  const Tree tree;
  std::vector<Frame> frames;  // by region

  // RowTerms, by position. Padding has an infinite offset, so it is never a hit.
  std::vector<float> scales, errors, offsets, squares;

 private:
  void encode_leaf(Size node, const Margins& margins);

  Buffer codes_;
  std::vector<double> boxes_;
};

}  // namespace halftile

#include "search/segment.h"

namespace halftile {

Segment::Segment(const Matrix& rows, Size first_id, Metric metric, const Filter& filter,
                 Executor& executor, double margin_width)
    : rows(rows),
      first_id(first_id),
      filter(filter),
      space(metric, rows.cols, *filter.routines),
      margin_width(margin_width),
      tree(space, rows, filter.nr, executor),
      frames(tree.regions.size()),
      scales(positions()),
      errors(positions()),
      offsets(positions(), HUGE_VALF),
      squares(positions()),
      codes_(positions() / filter.nr * panel_stride()),
      boxes_(tree.nodes.size() * 2 * rows.cols) {
  executor.run(std::ssize(frames), [&](Size region, const Worker&) {
    const Node& top = tree.nodes[tree.regions[region]];
    frames[region] =
        Frame::fit(space, rows, top.rows, [&](Size i) { return tree.order[top.begin + i]; });
  });

  std::vector<int> leaves;
  for (Size i = 0; i < std::ssize(tree.nodes); ++i) {
    if (tree.nodes[i].is_leaf()) leaves.push_back(i);
  }
  std::ranges::sort(leaves, {}, [&](int i) { return tree.nodes[i].begin; });
  const Margins margins(space, filter, margin_width);
  executor.run(std::ssize(leaves), [&](Size i, const Worker&) { encode_leaf(leaves[i], margins); });

  const Size d = rows.cols;
  for (Size i = std::ssize(tree.nodes) - 1; i >= 0; --i) {
    if (tree.nodes[i].is_leaf()) continue;
    double* const own = &boxes_[i * 2 * d];
    const double* const right = box(tree.nodes[i].left + 1);
    std::copy_n(box(tree.nodes[i].left), 2 * d, own);
    space.routines().extend_box(right, d, own);
    space.routines().extend_box(right + d, d, own);
  }
}

void Segment::encode_leaf(Size node, const Margins& margins) {
  const Node& leaf = tree.nodes[node];
  const Size d = rows.cols, nr = filter.nr, stride = space.padded() * size_of(filter.b);
  const Size lookahead = rows_ahead(d * size_of(rows.dtype));
  double* const own_box = &boxes_[node * 2 * d];
  std::fill_n(own_box, d, kInfinity);
  std::fill_n(own_box + d, d, -kInfinity);

  Points points(space, 1);
  std::vector<float> z(space.padded());
  std::vector<char> plain(nr * stride);
  for (Size first = leaf.begin; first < leaf.end; first += nr) {
    for (Size at = first; at < std::min<Size>(first + nr, leaf.end); ++at) {
      if (at + lookahead < positions() && tree.order[at + lookahead] >= 0) {
        prefetch_row(rows, tree.order[at + lookahead]);
      }
      space.read(rows, tree.order[at], points[0]);
      space.routines().extend_box(points[0].embedded, d, own_box);
      const RowTerms terms = margins.round_row(points[0], frames[leaf.region], z.data(),
                                               &plain[(at - first) * stride]);
      scales[at] = terms.scale;
      errors[at] = terms.error;
      offsets[at] = terms.offset;
      squares[at] = terms.square;
    }
    space.routines().pack_transposing({.from = plain.data(),
                                       .stride = stride,
                                       .panels = 1,
                                       .words = depth() * size_of(filter.b) / 4,
                                       .nr = filter.nr,
                                       .to = codes_.data() + first / nr * panel_stride(),
                                       .panel_stride = panel_stride()});
  }
}

Size Segment::bytes() const {
  return codes_.size() + positions() * sizeof(RowTerms) + tree.bytes() +
         (boxes_.size() + frames.size() * space.padded()) * sizeof(double);
}

}  // namespace halftile

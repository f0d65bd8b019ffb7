#include "search/segment.h"

#include <cstring>
#include <span>

#include "search/screen.h"

namespace halftile {

Segment::Segment(const Matrix& rows, MetricType type, const Filter& filter, Executor& executor,
                 const SegmentOptions& options)
    : rows(rows),
      first_id(options.first_id),
      filter(filter),
      metric(type, rows.cols, *filter.routines),
      margins(metric, filter, options.margin_width),
      tree(metric, options.copy_from ? *options.copy_from : rows, options.layout, options.picks,
           filter.nr, executor),
      quantized(filter, metric, positions()),
      scalers_(tree.regions.size()),
      boxes_(tree.is_flat() ? 0 : tree.nodes.size() * 2 * metric.columns()) {
  const Matrix& source = options.copy_from ? *options.copy_from : rows;
  if (scalers_.size() > 1)
    executor.run(std::ssize(scalers_), [&](Size i, const Worker&) { fit_region(source, i); });

  const std::vector<int> leaves = tree.leaves();
  executor.run(std::ssize(leaves), [&](Size i, const Worker&) { encode_leaf(source, leaves[i]); });
  if (tree.is_flat()) return;

  const Size d = metric.columns();
  for (Size i = std::ssize(tree.nodes) - 1; i >= 0; --i) {
    if (tree.nodes[i].is_leaf()) continue;
    double* const own = &boxes_[i * 2 * d];
    const double* const right = box(tree.nodes[i].left + 1);
    std::copy_n(box(tree.nodes[i].left), 2 * d, own);
    metric.routines().extend_box(right, d, own);
    metric.routines().extend_box(right + d, d, own);
  }
}

Segment::~Segment() { delete screen(); }

void Segment::add_screen(const Projection& projection, double most_marked, Executor& executor) {
  const Screen *const built = new Screen(*this, projection, most_marked, executor), *none = nullptr;
  if (!screen_.compare_exchange_strong(none, built)) delete built;
}

void Segment::set_ids(const std::int64_t* ids) {
  lowest_ids_.assign(tree.nodes.size(), INT64_MAX);
  for (Size i = std::ssize(tree.nodes) - 1; i >= 0; --i) {
    const Node& node = tree.nodes[i];
    std::int64_t& lowest = lowest_ids_[i];
    if (node.is_leaf()) {
      for (int at = node.begin; at < node.end; ++at) lowest = std::min(lowest, ids[tree.order[at]]);
    } else {
      lowest = std::min(lowest_ids_[node.left], lowest_ids_[node.left + 1]);
    }
  }
  ids_ = ids;
}

void Segment::read(Size position, Point& point) const {
  const Size ahead = position + rows_ahead(rows.cols * size_of(rows.dtype));
  if (ahead < positions() && tree.order[ahead] >= 0) prefetch_row(rows, tree.order[ahead]);
  metric.read(rows, tree.order[position], point);
}

void Segment::prefetch_terms(const Node& leaf) const {
  for (Size at = leaf.begin; at < leaf.end; at += kCacheLine / sizeof(float)) {
    __builtin_prefetch(&quantized.squares[at], 0, 2);
    __builtin_prefetch(&tree.order[at], 0, 2);
  }
}

// Queries are quantized again for each scaler, so a region has its own only if that shrinks errors.
void Segment::fit_region(const Matrix& source, Size region) {
  const Node& top = tree.nodes[tree.regions[region]];
  const auto row_at = [&](Size i) { return tree.order[top.begin + i]; };
  Scaler own = Scaler::fit(metric, source, top.rows, row_at);
  const double shared = tree.scaler.spread(metric, source, top.rows, row_at);
  const bool in_range = std::abs(std::ilogb(own.scale) - std::ilogb(tree.scaler.scale)) < 8;
  if (!in_range || own.spread(metric, source, top.rows, row_at) < 0.7 * shared) {
    scalers_[region] = std::move(own);
  }
}

void Segment::encode_leaf(const Matrix& source, Size node) {
  const Node& leaf = tree.nodes[node];
  const Size d = metric.columns(), bytes = rows.cols * size_of(rows.dtype);
  double* const own_box = tree.is_flat() ? nullptr : &boxes_[node * 2 * d];
  if (own_box) {
    std::fill_n(own_box, d, kInfinity);
    std::fill_n(own_box + d, d, -kInfinity);
  }
  RowRounder rounder(margins, scaler(leaf), source);
  const Size ahead = rows_ahead(bytes);
  quantized.fill(leaf, [&](Size position, char* codes) {
    const Size row = tree.order[position];
    const Size next = tree.order[std::min<Size>(position + ahead, leaf.end - 1)];
    if (source.data != rows.data)
      std::memcpy(const_cast<char*>(rows.row(row)), source.row(row), bytes);
    return rounder.round(row, next, codes, own_box);
  });
}

Size Segment::bytes() const {
  const Screen* const extra = screen();
  return quantized.bytes() + tree.bytes() + (extra ? extra->bytes() : 0) +
         (boxes_.size() + scalers_.size() * metric.padded()) * sizeof(double);
}

}  // namespace halftile

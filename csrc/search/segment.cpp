#include "search/segment.h"

#include <span>

#include "search/screen.h"

namespace halftile {

Segment::Segment(const Matrix& rows, Size first_id, MetricType type, const Filter& filter,
                 Executor& executor, double margin_width)
    : rows(rows),
      first_id(first_id),
      filter(filter),
      metric(type, rows.cols, *filter.routines),
      margins(metric, filter, margin_width),
      tree(metric, rows, filter.nr, executor),
      quantized(filter, metric, positions()),
      scalers_(tree.regions.size()),
      boxes_(tree.nodes.size() * 2 * metric.columns()) {
  executor.run(std::ssize(scalers_), [&](Size region, const Worker&) { fit_region(region); });

  const std::vector<int> leaves = tree.leaves();
  executor.run(std::ssize(leaves), [&](Size i, const Worker&) { encode_leaf(leaves[i]); });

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
void Segment::fit_region(Size region) {
  const Node& top = tree.nodes[tree.regions[region]];
  const auto row_at = [&](Size i) { return tree.order[top.begin + i]; };
  Scaler own = Scaler::fit(metric, rows, top.rows, row_at);
  const double shared = tree.scaler.spread(metric, rows, top.rows, row_at);
  const bool in_range = std::abs(std::ilogb(own.scale) - std::ilogb(tree.scaler.scale)) < 8;
  if (!in_range || own.spread(metric, rows, top.rows, row_at) < 0.7 * shared) {
    scalers_[region] = std::move(own);
  }
}

void Segment::encode_leaf(Size node) {
  const Node& leaf = tree.nodes[node];
  const Size d = metric.columns();
  double* const own_box = &boxes_[node * 2 * d];
  std::fill_n(own_box, d, kInfinity);
  std::fill_n(own_box + d, d, -kInfinity);

  Points points(metric, 1);
  AlignedVector<float> z(metric.padded());
  const Scaler& own = scaler(leaf);
  const Dtype embedded = metric.embeds() ? Dtype::float64 : rows.dtype;
  const auto take_in = metric.routines().rows[static_cast<int>(embedded)].take_in;
  const Size ahead = rows_ahead(d * size_of(rows.dtype));
  quantized.fill(leaf, [&](Size position, char* to) {
    const char* row = rows.row(tree.order[position]);
    const char* next = rows.row(tree.order[std::min<Size>(position + ahead, leaf.end - 1)]);
    if (metric.embeds()) {
      read(position, points[0]);
      next = row = reinterpret_cast<const char*>(points[0].embedded);
    }
    const float largest = take_in(row, next, d, own.centre.data(), own.scale, own_box, z.data());
    if (std::isnan(largest)) throw BadValue();
    return margins.round_row(z.data(), largest, metric.is_degenerate(points[0]) ? kInfinity : 0,
                             to);
  });
  for (const double edge : std::span(own_box, 2 * d)) metric.check_range(std::abs(edge));
}

Size Segment::bytes() const {
  const Screen* const extra = screen();
  return quantized.bytes() + tree.bytes() + (extra ? extra->bytes() : 0) +
         (boxes_.size() + scalers_.size() * metric.padded()) * sizeof(double);
}

}  // namespace halftile

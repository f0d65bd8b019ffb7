// Some consecutive rows, made ready for searching: their tree, a box for each node unless it is
// flat, and the filter's copy. It borrows the rows. It may gain a screen, and otherwise never
// changes.
#pragma once

#include <atomic>
#include <optional>

#include "search/quantized_rows.h"

namespace halftile {

class Projection;
struct Screen;

struct SegmentOptions {
  Size first_id = 0;  // the first row's number
  SegmentLayout layout = SegmentLayout::tree;
  double margin_width = 1;  // see Margins

  // If given, the segment's rows are writable memory, and get these values in the pass that rounds
  // them. The shape and the type are the same.
  const Matrix* copy_from = nullptr;

  // If given, the segment is flat and holds only these rows, in this order.
  std::span<const int> picks{};
};

class Segment {
 public:
  // `rows` has at least one row, and dense rows.
  Segment(const Matrix& rows, MetricType type, const Filter& filter, Executor& executor,
          const SegmentOptions& options = {});
  ~Segment();

  // Other threads may be searching meanwhile. If they add screens too, the first one stays.
  void add_screen(const Projection& projection, double most_marked, Executor& executor);
  const Screen* screen() const { return screen_.load(std::memory_order_acquire); }

  // Results hold a row's id, and ties go by it. That is the row's number, unless other `ids` are
  // set before the segment is shared. They are borrowed. Masks and a query's own row go by number.
  void set_ids(const std::int64_t* ids);
  std::int64_t id(Size row) const { return ids_ ? ids_[row] : first_id + row; }
  std::int64_t lowest_id(int node) const {
    return ids_ ? lowest_ids_[node] : first_id + tree.nodes[node].first_row;
  }

  // Reads the row at a position, and starts to fetch one that comes soon after.
  void read(Size position, Point& point) const;

  // Starts to fetch what the hits in a leaf will need.
  void prefetch_terms(const Node& leaf) const;

  // The one that a leaf's rows are quantized with.
  const Scaler& scaler(const Node& leaf) const {
    return scalers_[leaf.region] ? *scalers_[leaf.region] : tree.scaler;
  }

  Size positions() const { return std::ssize(tree.order); }
  Size bytes() const;
  // Not of a flat segment.
  const double* box(Size node) const { return boxes_.data() + node * 2 * metric.columns(); }

  const Matrix rows;
  const Size first_id;
  const Filter& filter;
  const Metric metric;
  const Margins margins;
  const Tree tree;
  QuantizedRows quantized;

 private:
  void fit_region(const Matrix& source, Size region);
  void encode_leaf(const Matrix& source, Size node);

  std::vector<std::optional<Scaler>> scalers_;  // by region
  AlignedVector<double> boxes_;
  const std::int64_t* ids_ = nullptr;
  std::vector<std::int64_t> lowest_ids_;  // by node
  std::atomic<const Screen*> screen_ = nullptr;
};

}  // namespace halftile

#include "search/kmeans.h"

#include <cstring>
#include <numeric>

namespace halftile {
namespace {

constexpr Size kBlock = CodedRows::kBlock;
using Near = CodedRows::Near;

// One thread's scratch for measuring a block's pairs.
struct alignas(kCacheLine) Measurer {
  explicit Measurer(const Metric& metric) : points(metric, 1) {}

  // Calls take(near, cost) for each of the `pairs`, by row and then by centre.
  template <class Take>
  void measure(const CodedRows& coded, Size first, const Matrix& centres, const Worker& worker,
               const Take& take) {
    std::ranges::sort(pairs, {}, [](const Near& n) { return Size{n.row} << 32 | n.centre; });
    const Size count = std::ssize(pairs);
    for (Size i = 0, next = 0; i < count;) {
      const int row = pairs[i].row;
      for (; next < count && (next < i + 8 || pairs[next - 1].row == row); ++next) {
        if (next == 0 || pairs[next].row != pairs[next - 1].row)
          prefetch_row(coded.rows, first + pairs[next].row);
      }
      if (count > 16 * kBlock) worker.checkpoint();
      coded.metric.read(coded.rows, first + row, points[0]);
      for (; i < count && pairs[i].row == row; ++i)
        take(pairs[i], coded.metric.cost(points[0], centres, pairs[i].centre, points.spare()));
    }
    counts.survivors += count;
    pairs.clear();
  }

  Points points;
  std::vector<Near> pairs;
  Counts counts;
};

class Measurers {
 public:
  Measurers(const Metric& metric, const Executor& executor) {
    for (int i = 0; i < executor.threads(); ++i) members_.emplace_back(metric);
  }

  Measurer& of(const Worker& worker) { return members_[worker.slot()]; }

  Counts counts() const {
    Counts total;
    for (const Measurer& member : members_) total += member.counts;
    return total;
  }

 private:
  std::vector<Measurer> members_;
};

// Each row's cost to its nearest seed, and what each of some candidates would make of it.
class Seeding {
 public:
  Seeding(const CodedRows& coded, const double* weights, Executor& executor)
      : coded_(coded),
        weights_(weights),
        executor_(executor),
        measurers_(coded.metric, executor),
        costs_(coded.rows.rows, kInfinity),
        blocks_(ceil_div(coded.rows.rows, kBlock)),
        cumulative_(blocks_.size()) {}

  // A row, with a probability in proportion to its weighted cost.
  Size draw(double uniform) const {
    const double target = uniform * cumulative_.back();
    const Size block =
        std::lower_bound(cumulative_.begin(), cumulative_.end() - 1, target) - cumulative_.begin();
    const double before = block ? cumulative_[block - 1] : 0;
    Size row = block * kBlock;
    for (double sum = 0; row < end_of(block) - 1; ++row) {
      if (before + (sum += weights_[row] * costs_[row]) >= target) break;
    }
    return row;
  }

  // Adds the candidate that lowers the total most, and returns it.
  Size add_best(std::span<const Size> candidates) {
    try_out(candidates);
    std::vector<double> gains(candidates.size());
    for (const Block& block : blocks_) {
      for (Size i = 0; i < std::ssize(gains); ++i) gains[i] += block.gains[i];
    }
    const int best = std::ranges::max_element(gains) - gains.begin();
    executor_.run_ranges(blocks_.size(), 32, [&](Size begin, Size end, const Worker&) {
      for (Size block = begin; block < end; ++block) adopt(block, best);
    });
    double total = 0;
    for (Size i = 0; i < std::ssize(blocks_); ++i) cumulative_[i] = total += blocks_[i].total;
    return candidates[best];
  }

  Counts counts() const { return measurers_.counts(); }

 private:
  struct Saving {
    double cost;
    int row;
    int candidate;
  };

  struct Block {
    std::vector<Saving> savings;
    std::vector<double> gains;  // by candidate
    double total = kInfinity;   // of the weighted costs
  };

  Size end_of(Size block) const { return std::min((block + 1) * kBlock, coded_.rows.rows); }

  void try_out(std::span<const Size> candidates) {
    const Matrix& rows = coded_.rows;
    const Size count = std::ssize(candidates), size = size_of(rows.dtype), bytes = rows.cols * size;
    AlignedVector<char> values(count * bytes);
    for (Size i = 0; i < count; ++i)
      std::memcpy(&values[i * bytes], rows.row(candidates[i]), bytes);
    const Matrix centres{values.data(), rows.dtype, count, rows.cols, bytes, size};
    const QuantizedRows panels = coded_.code(centres, executor_);

    executor_.run(blocks_.size(), [&](Size index, const Worker& worker) {
      Block& block = blocks_[index];
      block.savings.clear();
      block.gains.assign(count, 0);
      if (block.total == 0) return;
      const Size first = index * kBlock;
      const std::span<const double> costs(&costs_[first], end_of(index) - first);
      Measurer& measurer = measurers_.of(worker);
      measurer.counts.pairs += costs.size() * count;
      measurer.counts.hits += coded_.scan(first, costs, panels, worker, [&](const Near& near) {
        if (near.bounds.low < costs[near.row] && costs[near.row] > 0)
          measurer.pairs.push_back(near);
      });
      measurer.measure(coded_, first, centres, worker, [&](const Near& near, double cost) {
        if (cost >= costs[near.row]) return;
        block.savings.push_back({cost, near.row, near.centre});
        block.gains[near.centre] += weights_[first + near.row] * (costs[near.row] - cost);
      });
    });
  }

  void adopt(Size index, int candidate) {
    Block& block = blocks_[index];
    const Size first = index * kBlock;
    bool changed = false;
    for (const Saving& saving : block.savings) {
      if (saving.candidate == candidate) costs_[first + saving.row] = saving.cost, changed = true;
    }
    if (!changed) return;
    block.total =
        std::inner_product(weights_ + first, weights_ + end_of(index), &costs_[first], 0.);
  }

  const CodedRows& coded_;
  const double* weights_;
  Executor& executor_;
  Measurers measurers_;
  std::vector<double> costs_;
  std::vector<Block> blocks_;
  std::vector<double> cumulative_;  // of the blocks' totals
};

}  // namespace

Counts choose_seeds(const CodedRows& coded, const double* weights, const double* draws, Size trials,
                    std::span<std::int64_t> chosen, Executor& executor) {
  Seeding seeding(coded, weights, executor);
  std::vector<Size> candidates{chosen[0]};
  for (Size i = 0, k = std::ssize(chosen); i < k; ++i) {
    executor.stage(1.0 * i / k, 1.0 * i / k);
    chosen[i] = seeding.add_best(candidates);
    candidates.clear();
    for (Size t = 0; i + 1 < k && t < trials; ++t) candidates.push_back(seeding.draw(*draws++));
  }
  return seeding.counts();
}

Counts assign(const CodedRows& coded, const Matrix& centres, const double* shifts,
              std::int32_t* labels, double* bounds, Executor& executor) {
  const QuantizedRows panels = coded.code(centres, executor);
  std::vector<double> moves(centres.rows);
  for (Size i = 0; i < centres.rows; ++i) moves[i] = coded.margins.distance_at(shifts[i]);
  const double outwards = 1 + 4 * coded.metric.rounding();

  Measurers measurers(coded.metric, executor);
  executor.run_ranges(coded.rows.rows, kBlock, [&](Size first, Size last, const Worker& worker) {
    const std::span limits(bounds + first, last - first);
    for (Size i = first; i < last; ++i) {
      const double distance = coded.margins.distance_at(bounds[i]) + moves[labels[i]];
      bounds[i] = distance * distance * outwards;
    }
    Measurer& measurer = measurers.of(worker);
    std::vector<Near>& pairs = measurer.pairs;
    measurer.counts.pairs += limits.size() * centres.rows;
    measurer.counts.hits += coded.scan(first, limits, panels, worker, [&](const Near& near) {
      if (near.bounds.low <= limits[near.row]) pairs.push_back(near);
      limits[near.row] = std::min(limits[near.row], near.bounds.high);
    });

    // A row with one centre left needs no measuring.
    int rivals[kBlock] = {};
    std::erase_if(pairs, [&](const Near& near) { return near.bounds.low > limits[near.row]; });
    for (const Near& near : pairs) ++rivals[near.row], labels[first + near.row] = near.centre;
    std::erase_if(pairs, [&](const Near& near) { return rivals[near.row] == 1; });
    int row = -1;
    measurer.measure(coded, first, centres, worker, [&](const Near& near, double cost) {
      if (std::exchange(row, near.row) == near.row && cost >= limits[row]) return;
      limits[row] = cost;
      labels[first + row] = near.centre;
    });
  });
  return measurers.counts();
}

void measure_costs(const Matrix& rows, const Matrix& centres, const std::int32_t* labels,
                   const SearchRoutines& routines, double* costs, Executor& executor) {
  const Metric metric(MetricType::sqeuclidean, rows.cols, routines);
  executor.run_ranges(rows.rows, kBlock, [&](Size begin, Size end, const Worker&) {
    Points points(metric, 1);
    for (Size i = begin; i < end; ++i) {
      if (i + 2 < end) prefetch_row(rows, i + 2);
      if (i == begin || labels[i] != labels[i - 1]) metric.read(centres, labels[i], points[0]);
      costs[i] = metric.cost(points[0], rows, i, points.spare());
    }
  });
}

// A cluster's rows are summed in their order, in pieces of a fixed size. They are summed as
// differences from the first, so that the mean of equal rows is that row.
template <class Float>
void move_centres(const Matrix& rows, const double* weights, const std::int32_t* labels,
                  std::span<const bool> stale, const SearchRoutines& routines, Float* centres,
                  Executor& executor) {
  constexpr Size kPiece = 1024;
  const Size k = std::ssize(stale), d = rows.cols;
  const auto counts = [&](Size row) { return stale[labels[row]] && weights[row] != 0; };
  std::vector<Size> starts(k + 2);
  for (Size row = 0; row < rows.rows; ++row) starts[labels[row] + 2] += counts(row);
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<Size> members(starts.back());
  for (Size row = 0; row < rows.rows; ++row) {
    if (counts(row)) members[starts[labels[row] + 1]++] = row;
  }

  const Metric metric(MetricType::sqeuclidean, d, routines);
  const RowRoutines& row_routines = routines.rows[static_cast<int>(rows.dtype)];
  // Adds the piece that starts at `begin` to d sums, and its weight to the one after them.
  const auto add_piece = [&](Size cluster, Size begin, const Point& origin, double* sums) {
    const std::span piece(&members[begin], std::min(kPiece, starts[cluster + 1] - begin));
    for_fetched(rows, piece, std::identity(), [&](Size row) {
      row_routines.add_difference(rows.row(row), origin.exact, weights[row], d, sums);
      sums[d] += weights[row];
    });
  };

  // The pieces after a cluster's first are summed beforehand, so that threads share large clusters.
  const Size stride = round_up(d + 1, kSumLanes);
  std::vector<std::pair<Size, Size>> later;
  for (Size cluster = 0; cluster < k; ++cluster) {
    for (Size at = starts[cluster] + kPiece; at < starts[cluster + 1]; at += kPiece)
      later.emplace_back(cluster, at);
  }
  AlignedVector<double> partial(later.size() * stride);
  executor.run(later.size(), [&](Size i, const Worker&) {
    const auto [cluster, begin] = later[i];
    Points origin(metric, 1);
    metric.read(rows, members[starts[cluster]], origin[0]);
    add_piece(cluster, begin, origin[0], &partial[i * stride]);
  });
  executor.run_ranges(k, k / 256, [&](Size begin, Size end, const Worker&) {
    Points origin(metric, 1);
    AlignedVector<double> sums;
    for (Size cluster = begin; cluster < end; ++cluster) {
      if (starts[cluster] == starts[cluster + 1]) continue;
      sums.assign(stride, 0);
      metric.read(rows, members[starts[cluster]], origin[0]);
      add_piece(cluster, starts[cluster], origin[0], sums.data());
      Size piece = std::ranges::lower_bound(later, std::pair(cluster, Size{0})) - later.begin();
      for (; piece < std::ssize(later) && later[piece].first == cluster; ++piece) {
        for (Size j = 0; j <= d; ++j) sums[j] += partial[piece * stride + j];
      }
      if (!(sums[d] > 0)) continue;
      for (Size j = 0; j < d; ++j)
        centres[cluster * d + j] = origin[0].exact[j] + sums[j] / sums[d];
    }
  });
}

template void move_centres(const Matrix&, const double*, const std::int32_t*, std::span<const bool>,
                           const SearchRoutines&, float*, Executor&);
template void move_centres(const Matrix&, const double*, const std::int32_t*, std::span<const bool>,
                           const SearchRoutines&, double*, Executor&);

}  // namespace halftile

#include "search/kmeans.h"

#include <cstring>
#include <numeric>
#include <tuple>

namespace halftile {
namespace {

constexpr Size kBlock = CodedRows::kBlock;
using Near = CodedRows::Near;

// Unlike std::erase_if, it has no branch to mispredict.
template <class Test>
void keep(std::vector<Near>& pairs, const Test& test) {
  Size count = 0;
  for (const Near near : pairs) {
    pairs[count] = near;
    count += test(near);
  }
  pairs.resize(count);
}

// One thread's scratch for measuring a block's pairs.
struct alignas(kCacheLine) Measurer {
  explicit Measurer(const Metric& metric) : points(metric, 1) {}

  // Calls take(row, centre, cost) for each of the `pairs`, in the order of the rows.
  template <class Take>
  void measure(const CodedRows& coded, Size first, const Matrix& centres, const Worker& worker,
               const Take& take) {
    if (pairs.empty()) return;
    // A counting sort, after which a row's centres lie between its start and the next row's.
    int starts[kBlock + 2] = {}, rows[kBlock + 1], count = 0;
    for (const Near& near : pairs) ++starts[near.row + 2];
    for (int row = 0; row < kBlock; ++row) {
      rows[count] = row;
      count += starts[row + 2] > 0;
      starts[row + 2] += starts[row + 1];
    }
    sorted.resize(pairs.size());
    for (const Near& near : pairs) sorted[starts[near.row + 1]++] = near.centre;

    const auto row_of = [&](int row) { return first + row; };
    for_fetched(coded.rows, std::span(rows, count), row_of, [&](int row) {
      if (starts[row + 1] - starts[row] > 64) worker.checkpoint();
      coded.metric.read(coded.rows, first + row, points[0]);
      for (int i = starts[row]; i < starts[row + 1]; ++i)
        take(row, sorted[i], coded.metric.cost(points[0], centres, sorted[i], points.spare()));
    });
    counts.survivors += pairs.size();
    pairs.clear();
  }

  Points points;
  std::vector<Near> pairs;
  std::vector<int> sorted;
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
      const std::span costs(&costs_[first], end_of(index) - first);
      Measurer& measurer = measurers_.of(worker);
      measurer.counts.pairs += costs.size() * count;
      measurer.counts.hits += coded_.scan(first, costs, false, panels, worker, measurer.pairs);
      std::erase_if(measurer.pairs, [&](const Near& near) { return costs[near.row] == 0; });
      measurer.measure(coded_, first, centres, worker, [&](int row, int candidate, double cost) {
        if (cost >= costs[row]) return;
        block.savings.push_back({cost, row, candidate});
        block.gains[candidate] += weights_[first + row] * (costs[row] - cost);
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
    measurer.counts.hits += coded.scan(first, limits, true, panels, worker, pairs);

    // A row with one centre left needs no measuring.
    int rivals[kBlock] = {};
    keep(pairs, [&](const Near& near) { return near.low <= limits[near.row]; });
    for (const Near& near : pairs) ++rivals[near.row], labels[first + near.row] = near.centre;
    keep(pairs, [&](const Near& near) { return rivals[near.row] > 1; });
    int latest = -1;
    measurer.measure(coded, first, centres, worker, [&](int row, int centre, double cost) {
      std::int32_t& label = labels[first + row];
      if (std::exchange(latest, row) != row ||
          std::tie(cost, centre) < std::tie(limits[row], label))
        limits[row] = cost, label = centre;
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

}  // namespace halftile

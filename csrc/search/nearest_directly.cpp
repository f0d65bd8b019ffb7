#include <numeric>

#include "search/block_filter.h"
#include "search/neighbours.h"
#include "search/select.h"

namespace halftile {
namespace {

// The rows in [begin, end) that a mask allows, or all of them.
void list_allowed(const bool* mask, Size begin, Size end, std::vector<Size>& rows) {
  rows.resize(end - begin);
  if (!mask) return std::iota(rows.begin(), rows.end(), begin);
  Size count = 0;
  for (Size first = begin; first < end; first += 8) {
    if (first + 8 <= end && load<std::uint64_t>(mask + first) == 0) continue;
    for (Size row = first; row < std::min(first + 8, end); ++row) {
      rows[count] = row;
      count += allows(mask, row);
    }
  }
  rows.resize(count);
}

}  // namespace

Counts find_nearest_directly(const Metric& metric, const Matrix& rows, Size first_id,
                             const NearestRequest& request, Executor& executor,
                             const std::int64_t* ids, const Filter* filter) {
  const Size count = request.queries.rows, k = request.k;
  const Size first_skipped = request.first_skipped();
  const bool* const mask = request.mask ? request.mask + first_id : nullptr;
  Results results(metric, request);
  Points queries(metric, count);
  // Otherwise a bad value shows as a cost that is not finite, and only such rows are checked.
  bool checks_all =
      count == 0 || (metric.type() == MetricType::dot && rows.dtype == Dtype::float64);
  for (Size q = 0; q < count; ++q) {
    metric.read(request.queries, q, queries[q]);
    checks_all |= metric.is_degenerate(queries[q]);
    if (!request.resume) results.write(q, {});
  }

  std::optional<Scaler> scaler;
  if (filter) {
    // The other threads wait for the fit, so it sees few enough rows to take a small sample.
    const Size seen = std::min<Size>(rows.rows, 1024);
    scaler = Scaler::fit(metric, rows, seen, [&](Size i) { return i * rows.rows / seen; });
  }

  struct alignas(kCacheLine) Own {
    std::vector<Neighbour> memory;
    std::vector<Lowest<Neighbour>> best;
    std::vector<Size> allowed;
    std::unique_ptr<BlockFilter> filter;
    Size measured = 0;
  };
  std::vector<Own> threads(executor.threads());
  const auto search = [&](Size begin, Size end, const Worker& worker) {
    Own& own = threads[worker.slot()];
    const Size room = Lowest<Neighbour>::room(k);
    own.memory.resize(count * room);
    for (Size q = std::ssize(own.best); q < count; ++q)
      own.best.emplace_back(&own.memory[q * room], k, results.worst(q));
    Points points(metric, 1);
    const auto limit = [&](Size q) { return own.best[q].bound().cost; };
    const auto measure = [&](Size q, Size row) {
      if (first_skipped >= 0 && first_id + row == first_skipped + q) return;
      const double cost = metric.cost(queries[q], rows, row, points.spare());
      ++own.measured;
      if (!std::isfinite(cost)) metric.read(rows, row, points[0]);
      if (cost <= limit(q)) own.best[q].offer({cost, ids ? ids[row] : first_id + row});
    };

    list_allowed(mask, begin, end, own.allowed);
    if (!filter) {
      return for_fetched(rows, own.allowed, std::identity(), [&](Size row) {
        if (checks_all) metric.read(rows, row, points[0]);
        for (Size q = 0; q < count; ++q) measure(q, row);
      });
    }
    if (!own.filter)
      own.filter = std::make_unique<BlockFilter>(metric, *filter, *scaler, rows, queries, count);
    for (std::span<const Size> rest = own.allowed; !rest.empty(); worker.checkpoint()) {
      const Size now = std::min(BlockFilter::kRows, std::ssize(rest));
      own.filter->run(rest.first(now), limit, measure);
      rest = rest.subspan(now);
    }
  };
  // A mask leaves only some of a task's rows.
  executor.run_ranges(rows.rows, ceil_div(mask ? 1 << 23 : 1 << 17, metric.padded()), search);
  executor.run(count, [&](Size q, const Worker&) {
    for (Own& own : threads) {
      if (!own.best.empty()) results.merge(q, own.best[q].sorted());
    }
  });
  Counts counts;
  for (const Own& own : threads) {
    counts.survivors += own.measured;
    if (own.filter) counts += own.filter->counts;
  }
  return counts;
}

}  // namespace halftile

#include "search/neighbours.h"
#include "search/select.h"

namespace halftile {

Counts find_nearest_directly(const Metric& metric, const Matrix& rows, Size first_id,
                             const NearestRequest& request, Executor& executor) {
  const Size count = request.queries.rows, k = request.k;
  const Size first_skipped = request.first_skipped();
  Results results(metric, request);
  Points queries(metric, count);
  for (Size q = 0; q < count; ++q) {
    metric.read(request.queries, q, queries[q]);
    if (!request.resume) results.write(q, {});
  }

  struct Own {
    std::vector<Neighbour> memory;
    std::vector<Lowest<Neighbour>> best;
  };
  std::vector<Own> threads(executor.threads());
  const auto measure = [&](Size begin, Size end, const Worker& worker) {
    auto& [memory, best] = threads[worker.slot()];
    const Size room = Lowest<Neighbour>::room(k);
    memory.resize(count * room);
    for (Size q = std::ssize(best); q < count; ++q)
      best.emplace_back(&memory[q * room], k, kNobody);
    Points points(metric, 1);
    for (Size row = begin; row < end; ++row) {
      if (row + 4 < end) prefetch_row(rows, row + 4);
      metric.read(rows, row, points[0]);  // only to check its values
      for (Size q = 0; q < count; ++q) {
        if (first_skipped >= 0 && first_id + row == first_skipped + q) continue;
        best[q].offer({metric.cost(queries[q], rows, row, points.spare()), first_id + row});
      }
    }
  };
  executor.run_ranges(rows.rows, ceil_div(1 << 16, metric.padded()), measure);
  executor.run(count, [&](Size q, const Worker&) {
    for (Own& own : threads) {
      if (!own.best.empty()) results.merge(q, own.best[q].sorted());
    }
  });
  return {.pairs = 0, .hits = 0, .survivors = count * rows.rows};
}

}  // namespace halftile

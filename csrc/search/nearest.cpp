#include "search/nearest.h"

#include "search/top_k.h"

namespace halftile {
namespace {

// A masked row gets the offset of padding, so the kernel itself drops it. That takes a pass over
// all the rows, so fewer queries than this leave the mask to the reducer.
constexpr Size kFewestMaskedInKernel = 16;

Buffer masked_offsets(const Segment& segment, const bool* mask, Executor& executor) {
  if (!mask) return {};
  Buffer memory(segment.positions() * sizeof(float));
  executor.run_ranges(segment.positions(), 1 << 15, [&](Size begin, Size end, const Worker&) {
    float* const offsets = memory.data<float>();
    for (Size at = begin; at < end; ++at) {
      const float choices[] = {HUGE_VALF, segment.quantized.offsets[at]};
      offsets[at] = choices[allows(mask, segment.first_id + std::max(segment.tree.order[at], 0))];
    }
  });
  return memory;
}

}  // namespace

Counts find_nearest(Segments segments, const NearestRequest& request, Executor& executor) {
  const Metric& metric = segments[0]->metric;
  const Matrix& queries = request.queries;
  TopK::Context context(metric, request, executor.threads());
  const Size capacity = context.capacity;
  const auto shards = shards_for(segments, queries.rows, capacity, executor.threads());
  Sweepers<TopK, TopK::Context> sweepers(metric, capacity, context, executor);

  executor.stage(0, 0);
  const bool* const mask = queries.rows < kFewestMaskedInKernel ? nullptr : request.mask;
  std::vector<Buffer> offsets;
  for (const Segment* segment : segments) {
    offsets.push_back(masked_offsets(*segment, mask, executor));
  }
  const auto enter = [&](Sweeper<TopK>& s, Size segment, bool homes_done) {
    s.sweep.enter(*segments[segment], offsets[segment].data<float>());
    s.reducer.enter(*segments[segment], homes_done && segment == 0);
  };
  // Each query begins with the rows around it, so that the sweep starts from a good limit.
  const auto visit_homes = [&](Sweeper<TopK>& s) {
    s.reducer.start(request.resume);
    enter(s, 0, false);
    s.sweep.run_homes();
  };

  const Size wave = shards.empty() ? kRoutedAtOnce : capacity;
  for (Size first = 0; first < queries.rows; first += wave) {
    const Size last = std::min(queries.rows, first + wave);
    const auto routed = route(*segments[0], queries, first, last, 2 * request.k, executor);
    sweepers.for_batches(queries, routed, [&](Sweeper<TopK>& s) {
      visit_homes(s);
      for (Size segment = 0; shards.empty() && segment < std::ssize(segments); ++segment) {
        enter(s, segment, true);
        s.sweep.run();
      }
      s.reducer.finish(false);
    });
    if (shards.empty()) continue;
    sweepers.for_shards(
        queries, routed, shards, [](Sweeper<TopK>& s) { s.reducer.start_shard(); },
        [&](Sweeper<TopK>& s, const Shard& shard) {
          enter(s, shard.segment, true);
          s.sweep.run(shard.node);
        },
        [](Sweeper<TopK>& s) { s.reducer.finish(true); });
  }
  return sweepers.counts();
}

}  // namespace halftile

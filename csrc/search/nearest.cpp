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

// Adds the queries whose guesses were too low to `unproven`.
Counts search(Segments segments, const NearestRequest& request, std::span<const Routed> routed,
              std::vector<Routed>& unproven, Executor& executor) {
  const Metric& metric = segments[0]->metric;
  const Size count = std::ssize(routed);
  TopK::Context context(*segments[0], request, count, executor.threads());
  const auto shards = shards_for(segments, count, context.capacity, executor.threads());
  Sweepers<TopK, TopK::Context> sweepers(metric, context.capacity, context, executor);

  const bool* const mask = count < kFewestMaskedInKernel ? nullptr : request.mask;
  std::vector<Buffer> offsets;
  for (const Segment* segment : segments)
    offsets.push_back(masked_offsets(*segment, mask, executor));
  const auto enter = [&](Sweeper<TopK>& s, Size segment, bool homes_done) {
    s.sweep.enter(*segments[segment], offsets[segment].data<float>());
    s.reducer.enter(*segments[segment], homes_done && segment == 0);
  };

  sweepers.for_batches(request.queries, routed, [&](Sweeper<TopK>& s) {
    s.reducer.start(request.resume, shards.empty() ? segments[0] : nullptr);
    // Each query begins with the rows around it, so that the sweep starts from a good limit.
    enter(s, 0, false);
    s.sweep.run_homes();
    for (Size segment = 0; shards.empty() && segment < std::ssize(segments); ++segment) {
      enter(s, segment, true);
      s.sweep.run();
    }
    s.reducer.finish();
  });
  for (Size at = 0; !shards.empty() && at < count; at += context.capacity) {
    sweepers.for_shards(
        request.queries, routed.subspan(at, std::min(context.capacity, count - at)), shards,
        [](Sweeper<TopK>& s) { s.reducer.start_shard(); },
        [&](Sweeper<TopK>& s, const Shard& shard) {
          enter(s, shard.segment, true);
          s.sweep.run(shard.node);
        },
        [](Sweeper<TopK>& s) { s.reducer.finish(); });
  }
  unproven.insert(unproven.end(), context.unproven.begin(), context.unproven.end());
  return sweepers.counts();
}

}  // namespace

Counts find_nearest(Segments segments, const NearestRequest& request, Executor& executor) {
  const Matrix& queries = request.queries;
  Counts counts;
  std::vector<Routed> unproven;
  for (Size first = 0; first < queries.rows; first += kRoutedAtOnce) {
    const Size last = std::min(queries.rows, first + kRoutedAtOnce);
    const auto routed = route(*segments[0], queries, first, last, 2 * request.k, executor);
    counts += search(segments, request, routed, unproven, executor);
  }
  counts.repeated = std::ssize(unproven);
  executor.stage(1, 1);
  return counts += find_nearest_for(segments, request, unproven, executor);
}

Counts find_nearest_for(Segments segments, NearestRequest request, std::span<const Routed> queries,
                        Executor& executor) {
  request.caution = kInfinity;
  std::vector<Routed> none;
  return queries.empty() ? Counts{} : search(segments, request, queries, none, executor);
}

}  // namespace halftile

// How sweeps are shared among threads: by batches of queries, or for a few queries by parts of the
// data.
#pragma once

#include <memory>

#include "search/sweep.h"

namespace halftile {

using Segments = std::span<const Segment* const>;

// Bounds the memory for the order of the queries.
inline constexpr Size kRoutedAtOnce = 1 << 19;

// Queries [first, last) in the order of their homes, so that a batch's queries are near each
// other. A home has at least `home_rows` rows. The executor's next loops then count as
// these queries' share of the work. Throws BadValue.
std::vector<Routed> route(const Segment& segment, const Matrix& queries, Size first, Size last,
                          Size home_rows, Executor& executor);

// The segment's own rows, in the order of their positions.
std::vector<Routed> own_rows(const Segment& segment);

// How many queries go in a batch, when the reducer needs `reducer_bytes` for each. Batches that
// all take `equal_time` need not be many for the threads to end together.
Size batch_size(const Metric& metric, Size queries, Size reducer_bytes, int threads,
                bool equal_time = false);

// A subtree.
struct Shard {
  Size segment;
  int node;
};

// The data cut into a few pieces for each thread, or none if there are batches enough to share.
std::vector<Shard> shards_for(Segments segments, Size queries, Size batch, int threads);

// What one thread needs to sweep. A reducer is made from the batch and a shared context.
template <Reducer R>
struct alignas(kCacheLine) Sweeper {
  template <class Context>
  Sweeper(const Metric& metric, Size capacity, Context& context)
      : batch(metric, capacity), reducer(batch, context), sweep(batch, reducer) {}

  QueryBatch batch;
  R reducer;
  Sweep<R> sweep;
};

// A Sweeper for each thread that turns up.
template <Reducer R, class Context>
class Sweepers {
 public:
  Sweepers(const Metric& metric, Size capacity, Context& context, Executor& executor)
      : metric_(metric),
        capacity_(capacity),
        context_(context),
        executor_(executor),
        members_(executor.threads()) {}

  // Calls body(sweeper) for each batch of the queries, loaded.
  template <class Body>
  void for_batches(const Matrix& matrix, std::span<const Routed> queries, const Body& body) {
    executor_.run_ranges(queries.size(), capacity_,
                         [&](Size begin, Size end, const Worker& worker) {
                           Sweeper<R>& sweeper = member(worker);
                           sweeper.batch.load(matrix, queries.subspan(begin, end - begin), worker);
                           body(sweeper);
                         });
  }

  // For one batch. Each thread loads it and calls `start` once, then `body` for its shards, and at
  // the end `finish`.
  template <class Start, class Body, class Finish>
  void for_shards(const Matrix& matrix, std::span<const Routed> queries,
                  std::span<const Shard> shards, const Start& start, const Body& body,
                  const Finish& finish) {
    std::vector<char> started(members_.size());
    executor_.run(shards.size(), [&](Size i, const Worker& worker) {
      Sweeper<R>& sweeper = member(worker);
      if (!std::exchange(started[worker.slot()], true)) {
        sweeper.batch.load(matrix, queries, worker);
        start(sweeper);
      }
      body(sweeper, shards[i]);
    });
    executor_.run(members_.size(), [&](Size slot, const Worker& worker) {
      if (!started[slot]) return;
      members_[slot]->batch.worker = &worker;
      finish(*members_[slot]);
    });
  }

  template <class Body>
  void for_members(const Body& body) {
    for (const auto& sweeper : members_) {
      if (sweeper) body(*sweeper);
    }
  }

  Counts counts() {
    Counts total;
    for_members([&](const Sweeper<R>& sweeper) { total += sweeper.batch.counts; });
    return total;
  }

  Sweeper<R>& member(const Worker& worker) {
    auto& sweeper = members_[worker.slot()];
    if (!sweeper) sweeper = std::make_unique<Sweeper<R>>(metric_, capacity_, context_);
    return *sweeper;
  }

 private:
  Metric metric_;
  Size capacity_;
  Context& context_;
  Executor& executor_;
  std::vector<std::unique_ptr<Sweeper<R>>> members_;
};

}  // namespace halftile

// The order of neighbours, and the arrays that a top-k search fills with them.
#pragma once

#include <array>
#include <bit>
#include <mutex>

#include "search/nearest.h"

namespace halftile {

struct Neighbour {
  double cost;
  std::int64_t id;
  bool operator==(const Neighbour&) const = default;
  bool operator<(const Neighbour& o) const {
    return (cost < o.cost) | ((cost <= o.cost) & (id < o.id));
  }
};

inline constexpr Neighbour kNobody{kInfinity, kNoRow};

// A hit in a segment, in bits that sort by its lower bound and then by its row. The
// bound is rounded down to 20 bits of mantissa, so that a batch's lists fit in the cache.
using Waiting = std::uint64_t;

inline Waiting waiting_at(double low, std::uint32_t row) {
  const auto bits = std::bit_cast<std::int64_t>(std::max(-DBL_MAX, low + 0.0));
  return ((bits ^ (bits >> 63 | INT64_MIN)) & -(std::int64_t{1} << 32)) | row;
}
inline double low_of(Waiting hit) {
  const std::int64_t bits = hit >> 32 << 32;
  return std::bit_cast<double>(bits ^ (~bits >> 63 | INT64_MIN));
}
inline int row_of(Waiting hit) { return static_cast<std::int32_t>(hit); }

// The caller's arrays, which any thread may add to.
class Results {
 public:
  Results(const Metric& metric, const NearestRequest& request)
      : metric_(metric), request_(request) {}

  template <class Visit>
  void for_held(Size query, const Visit& visit) {
    const std::lock_guard lock(mutex_of(query));
    for (Size rank = 0; rank < request_.k; ++rank) visit(read(query, rank));
  }

  // Only for a query that no other thread is adding to.
  void write(Size query, std::span<const Neighbour> sorted) const {
    for (Size i = 0; i < request_.k; ++i)
      put(query, i, i < std::ssize(sorted) ? sorted[i] : kNobody);
  }

  // Keeps the best of what is there and of `sorted`, and returns them. A row may be in both.
  std::vector<Neighbour> merge(Size query, std::span<const Neighbour> sorted) {
    std::vector<Neighbour> held(request_.k), both;
    const std::lock_guard lock(mutex_of(query));
    for (Size i = 0; i < request_.k; ++i) held[i] = read(query, i);
    std::set_union(held.begin(), held.end(), sorted.begin(), sorted.end(), back_inserter(both));
    both.resize(request_.k);
    write(query, both);
    return both;
  }

  // Adds one row if it is among the best, and returns the worst that is then held.
  Neighbour insert(Size query, Neighbour found) {
    const std::lock_guard lock(mutex_of(query));
    Size rank = request_.k;
    while (rank > 0 && found < read(query, rank - 1)) --rank;
    if (rank < request_.k && (rank == 0 || read(query, rank - 1) != found)) {
      for (Size i = request_.k - 1; i > rank; --i) put(query, i, read(query, i - 1));
      put(query, rank, found);
    }
    return read(query, request_.k - 1);
  }

  [[gnu::always_inline]] void prefetch(Size query) const {
    const Size last = (query + 1) * request_.k - 1;
    for (const Size at : {last - std::min<Size>(request_.k - 1, 8), last}) {
      __builtin_prefetch(&request_.values[at]);
      __builtin_prefetch(&request_.ids[at]);
    }
  }

  Neighbour worst(Size query) {
    const std::lock_guard lock(mutex_of(query));
    return read(query, request_.k - 1);
  }

 private:
  Neighbour read(Size query, Size rank) const {
    const Size at = query * request_.k + rank;
    return {metric_.returned(request_.values[at]), request_.ids[at]};
  }

  void put(Size query, Size rank, Neighbour neighbour) const {
    request_.values[query * request_.k + rank] = metric_.returned(neighbour.cost);
    request_.ids[query * request_.k + rank] = neighbour.id;
  }

  std::mutex& mutex_of(Size query) { return mutexes_[query % mutexes_.size()]; }

  Metric metric_;
  const NearestRequest& request_;
  std::array<std::mutex, 64> mutexes_;
};

}  // namespace halftile

// The order of neighbours, and the arrays that a top-k search fills with them.
#pragma once

#include <mutex>

#include "search/nearest.h"

namespace halftile {

struct Neighbour {
  double cost;
  std::int64_t id;
  bool operator==(const Neighbour&) const = default;
  bool operator<(const Neighbour& o) const {
    return cost < o.cost || (cost == o.cost && id < o.id);
  }
};

inline constexpr Neighbour kNobody{kInfinity, kNoRow};

// The caller's arrays, which any thread may add to.
class Results {
 public:
  Results(const Space& space, const NearestRequest& request) : space_(space), request_(request) {}

  Neighbour read(Size query, Size rank) const {
    const Size at = query * request_.k + rank;
    return {space_.returned(request_.values[at]), request_.ids[at]};
  }

  void write(Size query, std::span<const Neighbour> sorted) const {
    for (Size i = 0, at = query * request_.k; i < request_.k; ++i, ++at) {
      const Neighbour& neighbour = i < std::ssize(sorted) ? sorted[i] : kNobody;
      request_.values[at] = space_.returned(neighbour.cost);
      request_.ids[at] = neighbour.id;
    }
  }

  // Keeps the best of what is there and of `sorted`. A row may be in both.
  void merge(Size query, std::span<const Neighbour> sorted) {
    std::vector<Neighbour> held(request_.k), both;
    const std::lock_guard lock(mutex_);
    for (Size i = 0; i < request_.k; ++i) held[i] = read(query, i);
    std::set_union(held.begin(), held.end(), sorted.begin(), sorted.end(), back_inserter(both));
    write(query, both);
  }

 private:
  Space space_;
  const NearestRequest& request_;
  std::mutex mutex_;
};

}  // namespace halftile

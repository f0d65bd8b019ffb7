// Selection without branches on the data. The standard library's mispredicts half its comparisons,
// which would be most of the cost of building a tree and of keeping the best k.
#pragma once

#include <algorithm>
#include <span>

#include "search/metric.h"

namespace halftile {

template <class T>
T median_of(T a, T b, T c) {
  return std::max(std::min(a, b), std::min(std::max(a, b), c));
}

// Moves the items below `pivot` to the front, and returns their count.
template <class T>
Size partition_below(std::span<T> items, const T pivot) {
  Size below = 0;
  for (T& item : items) {
    const bool moves = item < pivot;
    std::swap(item, items[below]);
    below += moves;
  }
  return below;
}

// As std::nth_element, which takes over for the last few items and for awkward inputs.
template <class T>
void select_nth(std::span<T> items, Size nth) {
  for (int round = 0; round < 24 && items.size() > 6; ++round) {
    const T a = items[items.size() / 4], b = items[items.size() / 2], c = items.back();
    const Size below = partition_below(items, median_of(a, b, c));
    if (below == 0) break;
    items = nth < below ? items.first(below) : items.subspan(below);
    if (nth >= below) nth -= below;
  }
  std::nth_element(items.begin(), items.begin() + nth, items.end());
}

// As std::sort, which takes over for short runs and for awkward inputs.
template <class T>
void sort_items(std::span<T> items, int rounds = 40) {
  while (items.size() > 6 && rounds-- > 0) {
    const T a = items[items.size() / 4], b = items[items.size() / 2], c = items.back();
    const Size below = partition_below(items, median_of(a, b, c));
    if (below == 0) break;
    sort_items(items.first(below), rounds);
    items = items.subspan(below);
  }
  std::sort(items.begin(), items.end());
}

inline constexpr Size kMostRanked = 16;

// Sorts up to kMostRanked items that all differ, by counting those below each.
template <class T>
void sort_by_rank(std::span<T> items) {
  T all[kMostRanked];
  const std::span unsorted(all, std::ranges::copy(items, all).out);
  for (const T item : unsorted) {
    Size rank = 0;
    for (const T other : unsorted) rank += other < item;
    items[rank] = item;
  }
}

// The k lowest of a stream, in memory that the caller owns. A few are kept in order. More are
// gathered and selected in batches, so `bound` may lag a little.
template <class T>
class Lowest {
 public:
  static Size room(Size k) { return k <= kFew ? k : k + k / 3; }

  Lowest() = default;
  Lowest(T* items, Size k, T worst) : items_(items), k_(k), bound_(worst) {
    if (k <= kFew) std::fill_n(items, size_ = k, worst);
  }

  // Once k items have come, at least k are at or below this.
  const T& bound() const { return bound_; }

  void offer(T item) {
    if (k_ > kFew) {
      items_[size_] = item;
      size_ += item < bound_;
      if (size_ == room(k_)) settle();
    } else if (item < bound_) {
      Size at = k_ - 1;
      for (; at > 0 && item < items_[at - 1]; --at) items_[at] = items_[at - 1];
      items_[at] = item;
      bound_ = items_[k_ - 1];
    }
  }

  // Brings `bound` up to date, and returns the lowest so far: k at most, in any order.
  std::span<T> settle() {
    if (k_ > kFew && size_ >= k_) {
      select_nth(std::span(items_, size_), k_ - 1);
      size_ = k_;
      bound_ = items_[k_ - 1];
    }
    return {items_, static_cast<std::size_t>(size_)};
  }

  std::span<T> sorted() {
    const std::span<T> lowest = settle();
    if (k_ > kFew) sort_items(lowest);
    return lowest;
  }

 private:
  static constexpr Size kFew = 24;

  T* items_ = nullptr;
  Size k_ = 0;
  Size size_ = 0;
  T bound_{};
};

// The k-th lowest of a stream of numbers, in memory that the caller owns.
class KthLowest {
 public:
  static Size room(Size k) {
    return round_up(k <= kSorted ? k : Lowest<double>::room(k), kSumLanes);
  }

  KthLowest() = default;
  KthLowest(double* items, Size k) : items_(items), k_(k) {
    if (k <= kSorted) std::fill_n(items, room(k), kInfinity);
    if (k > kSorted) many_ = {items, k, kInfinity};
  }

  // Infinite until k numbers have come. It may lag a little when k is large.
  double bound() const { return bound_; }

  void offer(double x, const SearchRoutines& routines) {
    k_ <= kSorted ? routines.insert_sorted(items_, room(k_), x) : many_.offer(x);
    bound_ = k_ <= kSorted ? items_[k_ - 1] : many_.bound();
  }

 private:
  // Up to here, shifting them all in vectors is faster than selecting in batches.
  static constexpr Size kSorted = 256;

  double bound_ = kInfinity;
  double* items_ = nullptr;
  Size k_ = 0;
  Lowest<double> many_;
};

}  // namespace halftile

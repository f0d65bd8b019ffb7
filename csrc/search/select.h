// Selection without branches on the data. The standard library's mispredicts half its comparisons,
// which would be most of the cost of building a tree and of keeping the best k.
#pragma once

#include <algorithm>
#include <span>
#include <type_traits>

#include "base/types.h"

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

// The k lowest of a stream, in memory that the caller owns. A few are kept in order. More are
// gathered and selected in batches, so `bound` may lag a little.
template <class T>
class Lowest {
 public:
  static Size room(Size k) { return k <= kFew ? k : k + k / 4; }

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
    } else if constexpr (std::is_floating_point_v<T>) {
      for (T& held : std::span(items_, k_)) {
        const T lower = std::min(held, item);
        item = std::max(held, item);
        held = lower;
      }
      bound_ = items_[k_ - 1];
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
    if (k_ > kFew) std::sort(lowest.begin(), lowest.end());
    return lowest;
  }

 private:
  static constexpr Size kFew = 24;

  T* items_ = nullptr;
  Size k_ = 0;
  Size size_ = 0;
  T bound_{};
};

}  // namespace halftile

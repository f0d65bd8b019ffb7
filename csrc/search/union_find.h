#pragma once

#include <atomic>
#include <utility>
#include <vector>

#include "base/types.h"

namespace halftile {

// Disjoint sets that any number of threads may join at once. A link always points to a lower
// number and is only ever replaced by another to the same set, so no ordering is needed.
class UnionFind {
 public:
  explicit UnionFind(Size count) : parents_(count) {
    for (int i = 0; i < count; ++i) parents_[i].store(i, kRelaxed);
  }

  int find(int i) {
    for (int parent; (parent = parents_[i].load(kRelaxed)) != i;) {
      const int grandparent = parents_[parent].load(kRelaxed);
      if (grandparent == parent) return parent;
      parents_[i].store(grandparent, kRelaxed);
      i = grandparent;
    }
    return i;
  }

  // While others are joining sets, a false answer may already be out of date.
  bool joined(int a, int b) { return find(a) == find(b); }

  void join(int a, int b) {
    while ((a = find(a)) != (b = find(b))) {
      if (a < b) std::swap(a, b);
      int expected = a;
      if (parents_[a].compare_exchange_weak(expected, b, kRelaxed)) return;
    }
  }

 private:
  static constexpr auto kRelaxed = std::memory_order_relaxed;
  std::vector<std::atomic<int>> parents_;
};

}  // namespace halftile

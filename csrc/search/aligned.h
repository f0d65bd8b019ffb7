// A vector that starts on a cache line. Otherwise each 64-byte load of a row would straddle two.
#pragma once

#include <new>
#include <vector>

#include "base/types.h"

namespace halftile {

template <class T>
struct AlignedAllocator {
  using value_type = T;
  static constexpr std::align_val_t kAlignment{kCacheLine};

  T* allocate(std::size_t count) {
    return static_cast<T*>(::operator new(count * sizeof(T), kAlignment));
  }
  void deallocate(T* items, std::size_t) { ::operator delete(items, kAlignment); }
  bool operator==(const AlignedAllocator&) const = default;
};

template <class T>
using AlignedVector = std::vector<T, AlignedAllocator<T>>;

}  // namespace halftile

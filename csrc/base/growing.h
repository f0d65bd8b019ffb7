#pragma once

#include <algorithm>
#include <cstdlib>
#include <new>
#include <utility>

#include "base/types.h"

namespace halftile {

// An array of plain values whose final size is unknown. Unlike std::vector it uses realloc, which
// moves large blocks by remapping them, so growing never holds two copies.
template <class T>
class Growing {
 public:
  Growing() = default;
  Growing(Growing&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)),
        size_(std::exchange(other.size_, 0)),
        capacity_(std::exchange(other.capacity_, 0)) {}
  ~Growing() { std::free(data_); }

  T* begin() const { return data_; }
  T* end() const { return data_ + size_; }
  Size size() const { return size_; }
  T& operator[](Size i) const { return data_[i]; }

  // Adds uninitialised items, and returns the first.
  T* extend(Size count) {
    if (size_ + count > capacity_) reallocate(std::max(size_ + count, capacity_ + capacity_ / 4));
    return data_ + std::exchange(size_, size_ + count);
  }

  // Keeps the first `count` items, and gives the rest of the memory back.
  void truncate(Size count) {
    size_ = count;
    reallocate(count);
  }

 private:
  void reallocate(Size capacity) {
    void* moved = std::realloc(data_, std::max<Size>(capacity, 1) * sizeof(T));
    if (moved == nullptr) throw std::bad_alloc();
    data_ = static_cast<T*>(moved);
    capacity_ = capacity;
  }

  T* data_ = nullptr;
  Size size_ = 0;
  Size capacity_ = 0;
};

}  // namespace halftile

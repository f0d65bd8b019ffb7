// Cache-aligned memory. Large buffers ask for huge pages: streaming weights through 4 KiB pages
// costs a TLB miss every 64 cache lines, and stops the hardware prefetcher as often.
#pragma once

#include <utility>

#include "base/types.h"

namespace halftile {

class Buffer {
 public:
  static constexpr Size kHugePage = 2 << 20;

  Buffer() = default;
  explicit Buffer(Size bytes);  // uninitialised; throws std::bad_alloc
  Buffer(Buffer&& other) noexcept { swap(other); }
  ~Buffer();

  // For memory that lasts, such as weights. Such buffers share huge pages with each other, so even
  // small ones get them.
  static Buffer lasting(Size bytes);

  Buffer& operator=(Buffer other) noexcept {
    swap(other);
    return *this;
  }

  Size size() const { return size_; }

  template <class T = char>
  T* data() const {
    return static_cast<T*>(data_);
  }

  // Makes room for `count` items. The contents are lost when the buffer has to grow.
  template <class T = char>
  T* reserve(Size count) {
    if (const Size bytes = count * Size{sizeof(T)}; bytes > size_) {
      *this = Buffer();
      *this = Buffer(bytes);
    }
    return data<T>();
  }

 private:
  void swap(Buffer& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    std::swap(mapped_, other.mapped_);
  }

  void* data_ = nullptr;
  Size size_ = 0;
  bool mapped_ = false;
};

}  // namespace halftile

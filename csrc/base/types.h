// The vocabulary that every layer shares. Kernel files include this too, so its functions have
// internal linkage: each file keeps a copy compiled for its own instruction set.
#pragma once

#include <cstddef>
#include <cstdint>

namespace halftile {

// Every count, offset and stride. Signed, since strides may be negative.
using Size = std::ptrdiff_t;

enum class Dtype { float64, float32, float16, bfloat16, int8, uint8 };

inline constexpr Size kCacheLine = 64;

static constexpr Size size_of(Dtype dtype) {
  switch (dtype) {
    case Dtype::float64:
      return 8;
    case Dtype::float32:
      return 4;
    case Dtype::float16:
    case Dtype::bfloat16:
      return 2;
    default:
      return 1;
  }
}

static constexpr Size ceil_div(Size value, Size unit) { return (value + unit - 1) / unit; }
static constexpr Size round_up(Size value, Size unit) { return ceil_div(value, unit) * unit; }

// Rows of bytes in memory.
template <class Byte>
struct Strided {
  Byte* data;
  Size stride;

  [[gnu::always_inline]] Strided at(Size row, Size byte) const {
    return {data + row * stride + byte, stride};
  }
};

using Source = Strided<const char>;
using Target = Strided<char>;

// Users' arrays may be unaligned, so memory is read and written through these.
template <class T>
static inline T load(const void* from) {
  T value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
static inline void store(void* to, T value) {
  __builtin_memcpy(to, &value, sizeof value);
}

}  // namespace halftile

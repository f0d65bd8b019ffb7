#include "gemm/convert.h"

#include <algorithm>
#include <cstring>

namespace halftile {
namespace {

void copy_dense(const char* from, Dtype from_type, char* to, Dtype to_type, Size count,
                const MatmulRoutines& routines) {
  if (from_type == to_type) {
    std::memcpy(to, from, count * size_of(to_type));
  } else {
    (to_type == Dtype::float32 ? routines.widen : routines.narrow)(from, to, count);
  }
}

template <class T>
void gather(const char* from, Size stride, Size count, char* to) {
  for (Size i = 0; i < count; ++i) store(to + i * sizeof(T), load<T>(from + i * stride));
}

}  // namespace

void copy_rows(const Matrix& from, Dtype dtype, char* to, Size to_stride,
               const MatmulRoutines& routines) {
  if (from.cols == 0) return;
  if (from.has_dense_rows()) {
    if (from.row_stride == from.cols * size_of(from.dtype) &&
        to_stride == from.cols * size_of(dtype)) {
      return copy_dense(from.data, from.dtype, to, dtype, from.rows * from.cols, routines);
    }
    const Size bytes = std::min<Size>(from.cols * size_of(from.dtype), 2048);
    for (Size i = 0; i < from.rows; ++i) {
      // A block's rows are short and far apart, which the hardware prefetcher does not follow.
      for (Size at = 0; i + 2 < from.rows && at < bytes; at += kCacheLine) {
        __builtin_prefetch(from.row(i + 2) + at, 0, 2);
      }
      copy_dense(from.row(i), from.dtype, to + i * to_stride, dtype, from.cols, routines);
    }
    return;
  }
  // In narrow strips, so that a transposed source's cache lines last from one row to the next.
  constexpr Size kStrip = 32;
  const auto gather_strip = from.dtype == Dtype::float32 ? gather<float> : gather<std::uint16_t>;
  char strip[kStrip * sizeof(float)];
  for (Size j = 0; j < from.cols; j += kStrip) {
    const Size count = std::min(kStrip, from.cols - j);
    for (Size i = 0; i < from.rows; ++i) {
      gather_strip(from.row(i) + j * from.col_stride, from.col_stride, count, strip);
      copy_dense(strip, from.dtype, to + i * to_stride + j * size_of(dtype), dtype, count,
                 routines);
    }
  }
}

}  // namespace halftile

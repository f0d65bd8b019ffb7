// What the binding files share. Python has checked the arguments and written the messages that
// users see. The checks here only keep a mistake in that layer from corrupting memory.
#pragma once

#include <nanobind/nanobind.h>

#include <span>

#include "base/matrix.h"
#include "bindings/gil.h"

namespace halftile::bindings {

namespace nb = nanobind;

void bind_arrays(nb::module_& module);
void bind_machine(nb::module_& module);
void bind_host(nb::module_& module);
void bind_gemm(nb::module_& module);
void bind_search(nb::module_& module);

// A NumPy array, read through its C structure: the buffer protocol refuses BF16.
struct Array {
  explicit Array(nb::handle object);

  // The last two axes. A 1-D array is one row.
  Matrix matrix() const;
  char* writable() const;
  Size ndim() const { return std::ssize(shape); }

  // The data of a C-contiguous, aligned array with this many items of this size.
  template <class T>
  T* items(Size count) const {
    check_items(count, sizeof(T), !std::is_const_v<T>);
    return reinterpret_cast<T*>(data);
  }

  nb::handle object;
  char* data;
  std::span<const Size> shape;
  std::span<const Size> strides;

 private:
  void check_items(Size count, Size item_size, bool written) const;
};

void require(bool condition, const char* what);

}  // namespace halftile::bindings

// What the binding files share. Python has checked the arguments and written the messages that
// users see. The checks here only keep a mistake in that layer from corrupting memory.
#pragma once

#include <nanobind/nanobind.h>

#include <algorithm>
#include <span>
#include <string>

#include "base/matrix.h"
#include "bindings/gil.h"

namespace halftile::bindings {

namespace nb = nanobind;

void bind_arrays(nb::module_& module);
void bind_machine(nb::module_& module);
void bind_host(nb::module_& module);
void bind_weights(nb::module_& module);
void bind_gemm(nb::module_& module);
void bind_transformer(nb::module_& module);
void bind_generation(nb::module_& module);
void bind_pooling(nb::module_& module);
void bind_search(nb::module_& module);
void bind_index(nb::module_& module);
void bind_cluster(nb::module_& module);

// The memory of an array or a tensor, which owns the shape and the strides.
struct Axes {
  char* data;
  std::span<const Size> shape;
  std::span<const Size> strides;
  Size unit = 1;  // of the strides, in bytes

  Size ndim() const { return std::ssize(shape); }
  Size stride(Size axis) const { return strides[axis] * unit; }

  // The last two axes. One axis is one row.
  Matrix as_matrix(Dtype dtype) const {
    const Size last = ndim() - 1;
    if (last == 0) return {data, dtype, 1, shape[0], 0, stride(0)};
    return {data, dtype, shape[last - 1], shape[last], stride(last - 1), stride(last)};
  }
};

// A NumPy array, read through its C structure: the buffer protocol refuses BF16. It holds no
// reference. As a parameter of a binding it is an NDArray in the stubs, where a handle is an
// object.
struct Array : Axes {
  Array() = default;
  explicit Array(nb::handle object);
  static bool accepts(nb::handle object);

  Matrix matrix() const;
  char* writable() const;

  // The data of a C-contiguous, aligned array with this many items of this size.
  template <class T>
  T* items(Size count) const {
    check_items(count, sizeof(T), !std::is_const_v<T>);
    return reinterpret_cast<T*>(data);
  }

  nb::handle object;

 private:
  void check_items(Size count, Size item_size, bool written) const;
};

void require(bool condition, const char* what);

// The place of a name in a table.
template <class Enum, class Table, class Name = std::identity>
Enum named(const std::string& name, const Table& table, Name name_of = {}) {
  const auto found = std::ranges::find(table, name, name_of);
  require(found != std::end(table), "a known name");
  return static_cast<Enum>(found - std::begin(table));
}

}  // namespace halftile::bindings

template <>
struct nanobind::detail::type_caster<halftile::bindings::Array> {
  NB_TYPE_CASTER(halftile::bindings::Array, const_name("numpy.typing.NDArray[typing.Any]"))

  bool from_python(handle object, std::uint32_t, cleanup_list*) noexcept {
    if (!Value::accepts(object)) return false;
    value = Value(object);
    return true;
  }

  static handle from_cpp(const Value& array, rv_policy, cleanup_list*) noexcept {
    return array.object.inc_ref();
  }
};

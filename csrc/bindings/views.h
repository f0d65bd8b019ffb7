// Float32 and BF16 operands of the usual kinds, read and made without a call into Python code.
#pragma once

#include <optional>

#include "bindings/common.h"
#include "kernels/routines.h"

namespace halftile::bindings {

struct View : Axes {
  static constexpr int kMaxAxes = 64;  // as in NumPy

  Dtype dtype;
  bool is_tensor;

  Matrix matrix() const { return as_matrix(dtype); }
};

// Each gives nothing for a scalar or any other object, subclasses included, and raises nothing.
std::optional<View> view_of_array(nb::handle object);
std::optional<View> view_of_tensor(nb::handle object);

inline std::optional<View> view_of(nb::handle object) {
  const auto view = view_of_array(object);
  return view ? view : view_of_tensor(object);
}

// Memory on a cache line, for `free` to release. Null if there is none.
void* allocate_result(std::size_t bytes);

// Each makes a C-contiguous object, and a view of it.
std::pair<nb::object, View> new_array(std::span<const Size> shape, Dtype dtype);
std::pair<nb::object, View> new_tensor(std::span<const Size> shape,
                                       Dtype dtype);  // once one has been viewed

// From None or an activation's name. Gives nothing for any other object.
std::optional<Activation> activation_of(nb::handle name);

}  // namespace halftile::bindings

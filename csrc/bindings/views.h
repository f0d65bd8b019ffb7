// Float32 and BF16 operands of the usual kinds, read and made without a call into Python code.
#pragma once

#include <optional>

#include "bindings/common.h"

namespace halftile::bindings {

struct View {
  static constexpr int kMaxAxes = 6;

  char* data;
  Dtype dtype;
  bool is_tensor;
  int ndim;  // at least 1
  Size shape[kMaxAxes];
  Size strides[kMaxAxes];  // in bytes

  // The last two axes. A 1-D view is one row.
  Matrix matrix() const {
    const int last = ndim - 1;
    if (ndim == 1) return {data, dtype, 1, shape[0], 0, strides[0]};
    return {data, dtype, shape[last - 1], shape[last], strides[last - 1], strides[last]};
  }
};

// Each gives nothing for any other object, subclasses included, and raises nothing.
std::optional<View> view_of_array(nb::handle object);
std::optional<View> view_of_tensor(nb::handle object);

// Each makes a C-contiguous object of the view's shape and type, and sets the view's `data`.
nb::object new_array(View& view);
nb::object new_tensor(View& view);  // only once a tensor has been viewed

}  // namespace halftile::bindings

// The parts of a model's layer, from the dict in which Python gives them.
#pragma once

#include <nanobind/stl/shared_ptr.h>

#include "bindings/common.h"
#include "models/pass.h"

namespace halftile::bindings {

// A copy of a float32 vector of this size, or nothing for None.
inline std::vector<float> floats_of(nb::handle array, Size size) {
  if (array.is_none()) return {};
  const float* const values = Array(array).items<const float>(size);
  return {values, values + size};
}

// The matrix of this name, with the vector that has "_bias" after that name, if there is one.
inline Linear projection_of(const nb::dict& parts, const std::string& name, Size rows, Size cols) {
  const auto weight = nb::cast<SharedWeight>(parts[name.c_str()]);
  require(weight->rows() == rows && weight->cols() == cols, "weights of the model's shapes");
  return {weight, floats_of(parts.get((name + "_bias").c_str(), nb::none()), rows)};
}

}  // namespace halftile::bindings

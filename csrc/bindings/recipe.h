// What Python decides about a product, and the back end that then runs it.
#pragma once

#include <optional>

#include "bindings/common.h"
#include "bindings/held.h"
#include "gemm/gemm.h"

namespace halftile::bindings {

enum class Backend { native, brgemm, onednn };

struct Recipe {
  // `fields` is a halftile.gemm.recipes.Recipe.
  Recipe(const Multiplier& kernel, nb::handle fields);

  // The operand in an object that holds packed weights, if it is one.
  std::optional<Weights> packed(nb::handle object) const;

  // Releases the GIL, and runs the product.
  void run(Problem problem, int threads, Zones* zones = nullptr) const;

  const Multiplier* kernel;
  Backend backend;
  Blocking blocking;
};

// The last two axes of a float32 or BF16 array.
Matrix operand(const Array& array);

Activation activation_of(int code);

void bind_backends(nb::module_& module);
void bind_repeater(nb::module_& module);

}  // namespace halftile::bindings

#pragma once

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/cpu.h"
#include "bindings/common.h"
#include "kernels/ceilings.h"

namespace halftile::bindings {

inline const char* name_of(Dtype dtype) {
  constexpr const char* kNames[] = {"float64", "float32", "float16", "bfloat16", "int8", "uint8"};
  return kNames[static_cast<int>(dtype)];
}

template <class Kernel>
const Kernel& usable(const Kernel& kernel) {
  require(kernel.fallback_reason.empty(), "a kernel that this machine can run");
  return kernel;
}

// Binds what all kernels have in common, and a function that lists the registry's.
template <class Kernel>
nb::class_<Kernel> bind_kernel(nb::module_& module, const char* class_name, const char* list_name,
                               const std::vector<Kernel>& all) {
  module.def(list_name, [&all] {
    nb::typed<nb::list, Kernel> list;
    for (const Kernel& kernel : all) list.append(nb::cast(&kernel, nb::rv_policy::reference));
    return list;
  });
  return nb::class_<Kernel>(module, class_name)
      .def_prop_ro("name", [](const Kernel& k) { return k.name; })
      .def_prop_ro("isa", [](const Kernel& k) { return k.isa; })
      .def_prop_ro("needs", [](const Kernel& k) { return feature_names(k.needs); })
      .def_prop_ro("fallback_reason", [](const Kernel& k) { return k.fallback_reason; })
      .def_prop_ro("a", [](const Kernel& k) { return name_of(k.a); })
      .def_prop_ro("b", [](const Kernel& k) { return name_of(k.b); })
      .def_prop_ro("mr", [](const Kernel& k) { return k.mr; })
      .def_prop_ro("nr", [](const Kernel& k) { return k.nr; })
      .def_prop_ro("k_step", [](const Kernel& k) { return k.k_step; })
      .def_prop_rw(
          "rate", [](const Kernel& k) { return usable(k).rate(); },
          [](Kernel& k, double rate) { *k.measured_rate = rate; })
      .def("peak", [](const Kernel& k, double seconds, int threads) {
        return run(threads,
                   [&](Executor& e) { return arithmetic_rate(usable(k).peak, seconds, e); });
      });
}

}  // namespace halftile::bindings

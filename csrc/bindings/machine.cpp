#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/cpu.h"
#include "bindings/common.h"

namespace halftile::bindings {

void bind_machine(nb::module_& module) {
  module.def("cpu_features", [] { return feature_names(Cpu::host().usable); });
  module.def("set_allowed_cpus", set_allowed_cpus);
#if defined(HALFTILE_MODEL)
  module.attr("MODELLED") = true;
#else
  module.attr("MODELLED") = false;
#endif
}

}  // namespace halftile::bindings

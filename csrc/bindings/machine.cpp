#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/cpu.h"
#include "base/rehearsal.h"
#include "bindings/common.h"
#include "gemm/config.h"

namespace halftile::bindings {

void bind_machine(nb::module_& module) {
  module.def("cpu_features", [] { return feature_names(Cpu::host().usable); });
  module.def("set_allowed_cpus", ThreadPool::set_cpus);
  module.def("set_caches", [](Size l1, Size l2) { caches = {l1, l2}; });
  nb::class_<RehearsedLoop>(module, "RehearsedLoop")
      .def_ro("threads", &RehearsedLoop::threads)
      .def_ro("serial_seconds", &RehearsedLoop::serial_seconds)
      .def_ro("task_seconds", &RehearsedLoop::task_seconds);
  module.def(
      "rehearse",
      [](const nb::callable& work) {
        Rehearsal rehearsal;
        work();
        return std::move(rehearsal.loops);
      },
      nb::arg("work"));
}

}  // namespace halftile::bindings

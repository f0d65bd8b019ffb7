#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <atomic>

#include "base/cpu.h"
#include "bindings/common.h"

namespace halftile::bindings {
namespace {

std::atomic<int> allowed_cpus = 1;

}  // namespace

Executor interruptible(int threads, nb::handle progress) {
  const nb::handle report = progress.is_none() ? nb::handle() : progress;
  return Executor(threads, threads > allowed_cpus, [report](double done) {
    const nb::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    if (report) report(done);
  });
}

void bind_machine(nb::module_& module) {
  module.def("cpu_features", [] { return feature_names(Cpu::host().usable); });
  module.def("set_allowed_cpus", [](int count) { allowed_cpus = count; });
#if defined(HALFTILE_MODEL)
  module.attr("MODELLED") = true;
#else
  module.attr("MODELLED") = false;
#endif
}

}  // namespace halftile::bindings

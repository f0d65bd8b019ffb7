#include "bindings/recipe.h"

#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>

#include "bindings/kernels.h"
#include "onednn/onednn.h"

namespace halftile::bindings {
namespace {

template <class Enum>
Enum named(std::string_view name, std::initializer_list<std::string_view> names) {
  const auto found = std::ranges::find(names, name);
  require(found != names.end(), "a recipe with known names");
  return static_cast<Enum>(found - names.begin());
}

}  // namespace

Recipe::Recipe(const Multiplier& multiplier, nb::handle fields) : kernel(&usable(multiplier)) {
  using Name = std::string_view;
  const auto [mc, nc, kc, order, split, name] =
      nb::cast<std::tuple<Size, Size, Size, Name, Name, Name>>(fields);
  require(mc > 0 && nc > 0 && kc > 0, "a positive blocking");
  backend = named<Backend>(name, {"native", "brgemm", "onednn"});
  blocking = {mc, nc, kc, named<Order>(order, {"panels", "rows"}),
              named<Split>(split, {"any", "rows", "columns"})};
}

std::optional<Weights> Recipe::packed(nb::handle object) const {
  if (nb::isinstance<HeldPanels>(object)) {
    const Panels& panels = nb::cast<const HeldPanels&>(object);
    require(backend != Backend::onednn && panels.layout() == Layout::of(*kernel),
            "panels in the kernel's layout");
    return Weights{{.rows = panels.rows(), .cols = panels.cols()}, &panels};
  }
#if defined(HALFTILE_ONEDNN)
  if (backend == Backend::onednn && nb::isinstance<Reordered>(object)) {
    const Reordered& reordered = nb::cast<const Reordered&>(object);
    require(reordered.dtype() == kernel->b, "reordered weights of the kernel's type");
    return Weights{{.rows = reordered.rows(), .cols = reordered.cols()}, nullptr, &reordered};
  }
#endif
  return {};
}

void Recipe::run(Problem p, int threads, Zones* zones) const {
  require(backend == Backend::native || (p.m() > 0 && p.n() > 0 && p.k() > 0), "no empty operand");
  bindings::run(threads, [&](Executor& executor) {
    switch (backend) {
      case Backend::native:
        return gemm(std::move(p), *kernel, blocking, executor, zones);
#if defined(HALFTILE_BRGEMM)
      case Backend::brgemm:
        require(p.k() % 32 == 0, "a depth that BRGeMM takes");
        return brgemm(std::move(p), *kernel, blocking, executor, zones);
#endif
#if defined(HALFTILE_ONEDNN)
      case Backend::onednn:
        return primitive_matmul(std::move(p), *kernel, executor, zones);
#endif
      default:
        require(false, "a back end that is built");
    }
  });
}

Matrix operand(const Array& array) {
  const Matrix matrix = array.matrix();
  require(matrix.dtype == Dtype::float32 || matrix.dtype == Dtype::bfloat16, "float32 or BF16");
  return matrix;
}

Activation activation_of(int code) {
  require(code >= 0 && code <= static_cast<int>(Activation::silu), "an activation");
  return static_cast<Activation>(code);
}

void bind_backends(nb::module_& module) {
  nb::exception<BackendError>(module, "BackendError");
  nb::list built;
  nb::dict absent;
#if defined(HALFTILE_ONEDNN)
  module.attr("ONEDNN_VERSION") = onednn_version();
  nb::class_<Reordered>(module, "Reordered")
      .def("__init__",
           [](Reordered* self, const Multiplier& kernel, nb::handle weight, int threads) {
             const Matrix matrix = operand(Array(weight));
             require(matrix.rows > 0 && matrix.cols > 0, "no empty operand");
             run(threads,
                 [&](auto& executor) { new (self) Reordered(matrix, usable(kernel), executor); });
           })
      .def_prop_ro("nbytes", &Reordered::bytes);
#if defined(HALFTILE_BRGEMM)
  built.append("brgemm");
#else
  absent["brgemm"] = "oneDNN " + onednn_version() + " was built without its ukernel API";
#endif
  built.append("onednn");
#else
  module.attr("ONEDNN_VERSION") = nb::none();
  absent["brgemm"] = absent["onednn"] = nb::str("halftile was built without oneDNN");
#endif
  module.attr("BACKENDS") = nb::tuple(built);
  module.attr("BACKEND_NOTES") = absent;
}

}  // namespace halftile::bindings

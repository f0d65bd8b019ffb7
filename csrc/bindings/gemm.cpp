// Every product that Python asks for comes through `multiply`.
#include <nanobind/stl/vector.h>

#include <cmath>

#include "bindings/kernels.h"
#include "bindings/views.h"
#include "gemm/backends.h"
#include "gemm/convert.h"
#include "gemm/grid.h"
#include "gemm/plan.h"
#include "gemm/policy.h"

namespace halftile::bindings {
namespace {

using namespace nb::literals;

// For `matmul`, the right operand is (K, N) and may have batch axes.
enum class ProductKind { layer, matmul, distances };

struct Right {
  Weights weights;
  std::optional<View> view;  // unless it is packed
};

std::optional<Right> right_of(nb::handle object, ProductKind kind) {
  if (const PackedWeight* packed = nullptr; nb::try_cast(object, packed, false) && packed) {
    return Right{packed->operand(), {}};
  }
  const auto view = view_of(object);
  if (!view || view->ndim() < 2 || (view->ndim() > 2 && kind != ProductKind::matmul)) return {};
  return Right{{kind == ProductKind::matmul ? view->matrix().transposed() : view->matrix()}, view};
}

// The stride of an operand along the batch axis that is `back` axes before the result's last.
Size batch_stride(const View& view, Size back, Size count) {
  const Size axis = view.ndim() - 1 - back;
  if (axis < 0 || view.shape[axis] == 1) return 0;
  require(view.shape[axis] == count, "batch axes that broadcast");
  return view.stride(axis);
}

void describe_result(Problem& p, const View& a, const Right& b, const View& out) {
  const Matrix result = out.matrix();
  require(result.rows == p.m() && result.cols == p.n(), "an (M, N) result");
  require(result.has_dense_rows() || std::ranges::count(out.shape, 0), "a result with dense rows");
  p.out = out.data;
  p.out_dtype = result.dtype;
  p.out_stride = result.row_stride;
  for (Size back = out.ndim() - 1; back >= 2; --back) {
    const Size count = out.shape[out.ndim() - 1 - back];
    if (count == 1) continue;
    p.batch.push_back({count, batch_stride(a, back, count),
                       b.view ? batch_stride(*b.view, back, count) : 0,
                       batch_stride(out, back, count)});
  }
}

// Takes float32 and BF16 arrays and tensors that fit together, and gives None for anything else.
// Python then says what is wrong, or converts the operands and calls again. Without `out`, the
// right operand has no batch axes.
nb::object multiply_objects(ProductKind kind, nb::handle left, nb::handle right, nb::handle up,
                            nb::handle bias, nb::handle scale, nb::handle activation,
                            nb::handle out, const Settings& settings, nb::handle thread_count,
                            Record* record) {
  const auto a = view_of(left), offsets = bias.is_none() ? std::nullopt : view_of(bias);
  const auto b = right_of(right, kind), second = up.is_none() ? b : right_of(up, kind);
  const auto function = activation_of(activation);
  if (!a || !b || !second || !function || !PyFloat_CheckExact(scale.ptr())) return nb::none();

  Problem p;
  p.a = a->matrix();
  p.b[0] = b->weights;
  p.b[1] = second->weights;
  p.operands = up.is_none() ? 1 : 2;
  p.is_stack = kind == ProductKind::matmul;
  p.restart_sums = kind == ProductKind::distances;
  p.activation = *function;
  const double factor = PyFloat_AS_DOUBLE(scale.ptr());
  p.scale = factor;
  const Matrix &w = p.b[0].plain, &w_up = p.b[1].plain;
  if (w.cols != p.k() || w_up.cols != p.k() || w_up.rows != p.n() ||
      p.is_quantized() != (w_up.dtype == Dtype::int8) ||
      (!bias.is_none() && (!offsets || offsets->ndim() != 1 || offsets->shape[0] != p.n())) ||
      (std::isnormal(factor) && (std::isinf(p.scale) || p.scale == 0))) {
    return nb::none();
  }

  nb::object result = nb::borrow(out);
  std::optional<View> target;
  if (out.is_none()) {
    if (b->view && b->view->ndim() > 2) return nb::none();
    Size shape[View::kMaxAxes];
    *(std::ranges::copy(a->shape, shape).out - 1) = p.n();
    const Dtype dtype =
        w.dtype == Dtype::float32 || w_up.dtype == Dtype::float32 ? Dtype::float32 : a->dtype;
    const bool as_tensor = a->is_tensor || (kind == ProductKind::matmul && b->view->is_tensor);
    std::tie(result, target) =
        (as_tensor ? new_tensor : new_array)({shape, a->shape.size()}, dtype);
  } else {
    Array(out).writable();
    target = view_of_array(out);
    require(target.has_value(), "a result of float32 or BF16");
  }
  describe_result(p, *a, *b, *target);

  Buffer widened;
  if (offsets) {
    const Multiplier& any = *newest_kernel(Dtype::float32, Dtype::float32, settings.max_isa);
    copy_rows(offsets->matrix(), Dtype::float32, widened.reserve(4 * p.n()), 0, *any.routines);
    p.bias = widened.data<float>();
  }
  // Letting go of the GIL, and asking Python for the threads, would each show in a small product.
  if (!repays_threads(p)) {
    const DefaultFloatMode mode;
    Executor alone(1);
    multiply(std::move(p), settings, alone, record);
    return result;
  }
  const int threads = nb::cast<int>(thread_count());
  run(threads, [&](Executor& executor) { multiply(std::move(p), settings, executor, record); });
  return result;
}

void bind_backends(nb::module_& module) {
  nb::list built;
  nb::dict absent;
  for (const Backend backend : {Backend::brgemm, Backend::onednn}) {
    const std::string why = why_not_built(backend);
    if (why.empty())
      built.append(name_of(backend));
    else
      absent[name_of(backend)] = why;
  }
  module.attr("BACKENDS") = nb::tuple(built);
  module.attr("BACKEND_NOTES") = absent;
  module.attr("ONEDNN_VERSION") = onednn_version();
  module.def("onednn_cache_size", onednn_cache_size);
}

}  // namespace

std::optional<Activation> activation_of(nb::handle name) {
  if (name.is_none()) return Activation::none;
  constexpr const char* kNames[] = {"relu", "gelu", "gelu_tanh", "silu"};
  for (int i = 0; i < std::ssize(kNames) && PyUnicode_Check(name.ptr()); ++i) {
    if (PyUnicode_CompareWithASCIIString(name.ptr(), kNames[i]) == 0)
      return static_cast<Activation>(i + 1);
  }
  return {};
}

void bind_gemm(nb::module_& module) {
  bind_kernel(module, "MatmulKernel", "matmul_kernels", multipliers())
      .def(
          "memory_rate",
          [](const Multiplier& kernel, Size bytes, double seconds, int threads) {
            return run(threads, [&](Executor& executor) {
              return memory_rate(*usable(kernel).routines, bytes, seconds, executor);
            });
          },
          "nbytes"_a, "seconds"_a, "threads"_a);
  bind_backends(module);

  nb::enum_<ProductKind>(module, "ProductKind")
      .value("layer", ProductKind::layer)
      .value("matmul", ProductKind::matmul)
      .value("distances", ProductKind::distances);

  nb::class_<Zones>(module, "Zones")
      .def_ro("convert", &Zones::convert)
      .def_ro("pack", &Zones::pack)
      .def_ro("jit", &Zones::jit)
      .def_ro("multiply", &Zones::multiply)
      .def_ro("finish", &Zones::finish);

  nb::class_<Choice>(module, "KernelChoice")
      .def_ro("kernel", &Choice::kernel, nb::rv_policy::reference)
      .def_prop_ro("name", [](const Choice& self) { return self.name(Dtype::float32); })
      .def_ro("reason", &Choice::reason)
      .def_ro("bf16_terms", &Choice::bf16_terms);

  nb::class_<Record>(module, "Record")
      .def(nb::init<>())
      .def_prop_ro("backend", [](const Record& r) { return name_of(r.config.backend); })
      .def_prop_ro("config", [](const Record& r) { return r.config.name(); })
      .def_ro("kernel", &Record::kernel)
      .def_ro("zones", &Record::zones)
      .def_ro("reason", &Record::reason)
      .def_ro("weight_bytes", &Record::weight_bytes)
      .def_ro("on_trial", &Record::on_trial);

  module.def("multiply", multiply_objects, "kind"_a, "a"_a.none(), "b"_a.none(), "up"_a.none(),
             "bias"_a.none(), "scale"_a.none(), "activation"_a.none(), "out"_a.none(), "settings"_a,
             "thread_count"_a, "record"_a.none(),
             nb::sig("def multiply(kind: ProductKind, a: object, b: object, up: object, "
                     "bias: object, scale: object, activation: object, out: object, "
                     "settings: Settings, thread_count: collections.abc.Callable[[], int], "
                     "record: Record | None) -> typing.Any"));
  module.def(
      "choose_float32_kernel",
      [](Size smallest, const Settings& settings) {
        return choose_kernel(Dtype::float32, Dtype::float32, smallest < kLeastRoundedSize,
                             settings);
      },
      "smallest_size"_a, "settings"_a);
  module.def("set_tuning_file", [](nb::bytes path) { set_tuning_file(path.c_str()); }, "path"_a);
  module.attr("RESTART_DEPTH") = kRestartDepth;
  module.def("clear_plan_cache", clear_plan_cache);
  module.def("plan_cache_size", plan_cache_size);
}

}  // namespace halftile::bindings

// Repeated products, from the arguments to the result in one native call.
//
// A small product takes a microsecond, and checking and planning it in Python takes several more.
// So the usual calls come here first. Python is asked for a recipe once for each kind of call, and
// anything unusual or wrong gets None, which sends it down the Python path and to its messages.
#include <map>

#include "bindings/recipe.h"
#include "bindings/views.h"
#include "gemm/convert.h"
#include "gemm/grid.h"
#include "onednn/onednn.h"

namespace halftile::bindings {
namespace {

constexpr std::size_t kCapacity = 1024;

std::optional<View> view_of(nb::handle object) {
  const auto view = view_of_array(object);
  return view ? view : view_of_tensor(object);
}

nb::object value_of(nb::handle context_variable) {
  PyObject* value = nullptr;
  if (PyContextVar_Get(context_variable.ptr(), nullptr, &value) != 0) throw nb::python_error();
  return nb::steal(value);
}

// An (N, K) right operand.
struct Right {
  Matrix matrix;
  nb::object layouts = {};  // a packed weight's, by name

  bool along_k() const { return std::abs(matrix.col_stride) <= std::abs(matrix.row_stride); }
  auto kind() const {
    return std::tuple(matrix.rows, matrix.cols, matrix.dtype, layouts.is_valid());
  }
};

struct Key {
  const char* op;
  PyObject* settings;
  Size m, n, k;
  Dtype a, b;
  bool packed, along_k;

  auto operator<=>(const Key&) const = default;
};

struct Entry {
  nb::object settings;  // kept alive, so that no others take the address in the key
  Recipe recipe;
  nb::object layout;
};

class Repeater {
 public:
  Repeater(nb::handle config, nb::handle profiling, nb::object plan, nb::object packed_type,
           nb::dict activations)
      : config_(config.attr("__dict__")),
        local_settings_(config.attr("_local")),
        open_profiles_(profiling.attr("_open")),
        plan_(plan),
        packed_type_(packed_type),
        activations_(activations) {}

  nb::object layer(nb::handle x, nb::handle w, nb::handle w_up, nb::handle bias, nb::handle scale,
                   nb::handle activation);
  nb::object matmul(nb::handle a, nb::handle b);

  void clear() { entries_.clear(); }
  std::size_t size() const { return entries_.size(); }

 private:
  nb::object settings() const;
  std::optional<Right> right_of(nb::handle object) const;
  std::optional<Entry> entry_for(const Key& key);
  nb::object run(const char* op, const View& a, std::span<const Right> b, Problem& p,
                 const std::optional<View>& bias, bool as_tensor);

  nb::object config_, local_settings_, open_profiles_, plan_, packed_type_;
  nb::dict activations_;
  nb::str layouts_name_{"_layouts"}, process_name_{"_process"}, threads_name_{"thread_count"};
  std::map<Key, Entry> entries_;  // the GIL guards it
};

// As config.current(), but None while a profile is open or before the variables have been read.
nb::object Repeater::settings() const {
  if (nb::len(value_of(open_profiles_)) > 0) return nb::none();
  const nb::object local = value_of(local_settings_);
  return local.is_none() ? config_[process_name_] : local;
}

std::optional<Right> Repeater::right_of(nb::handle object) const {
  if (!object.type().is(packed_type_)) {
    const auto view = view_of(object);
    if (!view || view->ndim != 2) return {};
    return Right{view->matrix()};
  }
  const auto layouts = nb::borrow<nb::dict>(nb::getattr(object, layouts_name_));
  const Panels& first = nb::cast<const HeldPanels&>((*layouts.begin()).second);
  return Right{{nullptr, first.layout().dtype, first.rows(), first.cols()}, layouts};
}

std::optional<Entry> Repeater::entry_for(const Key& key) {
  if (const auto found = entries_.find(key); found != entries_.end()) return found->second;
  const nb::object plan =
      plan_(key.op, nb::make_tuple(key.m, key.n, key.k), key.a == Dtype::bfloat16,
            key.b == Dtype::bfloat16, nb::handle(key.settings), key.packed, key.along_k);
  if (plan.is_none()) return {};
  const Entry entry{
      nb::borrow(key.settings), {nb::cast<const Multiplier&>(plan[0]), plan[1]}, plan[2]};
  if (entries_.size() >= kCapacity) clear();
  entries_.emplace(key, entry);
  return entry;
}

nb::object Repeater::run(const char* op, const View& a, std::span<const Right> b, Problem& p,
                         const std::optional<View>& bias, bool as_tensor) {
  const Matrix& w = b[0].matrix;
  p.a = a.matrix();
  Size rows = 1;
  for (int i = 0; i + 1 < a.ndim; ++i) rows *= a.shape[i];
  if (p.k() != w.cols || rows == 0 || w.rows == 0 || w.cols == 0) return nb::none();
  if (bias && (bias->ndim != 1 || bias->shape[0] != w.rows)) return nb::none();

  const nb::object settings = this->settings();
  if (settings.is_none()) return nb::none();
  const auto entry = entry_for({op, settings.ptr(), rows, w.rows, w.cols, a.dtype, w.dtype,
                                b[0].layouts.is_valid(), b[0].along_k()});
  if (!entry) return nb::none();
  p.operands = b.size();
  nb::object held[2];  // another thread may replace a layout while this one multiplies
  for (int i = 0; i < p.operands; ++i) {
    p.b[i] = {b[i].matrix};
    if (!b[i].layouts) continue;
    held[i] = nb::borrow(PyDict_GetItem(b[i].layouts.ptr(), entry->layout.ptr()));
    if (!held[i]) return nb::none();
    p.b[i] = entry->recipe.packed(held[i]).value();
  }
  if (p.b[0].panels && nb::cast<HeldPanels&>(held[0]).vote(rows)) return nb::none();

  View out = a;
  out.shape[a.ndim - 1] = w.rows;
  out.dtype = p.out_dtype = a.dtype == w.dtype ? a.dtype : Dtype::float32;
  nb::object result = as_tensor ? new_tensor(out) : new_array(out);
  p.out = out.data;
  p.out_stride = w.rows * size_of(out.dtype);
  for (Size i = 0, stride = rows * p.out_stride; i + 2 < a.ndim; ++i) {
    stride /= a.shape[i];
    if (a.shape[i] > 1) p.batch.push_back({a.shape[i], a.strides[i], 0, stride});
  }

  Buffer offsets;
  if (bias) {
    copy_rows(bias->matrix(), Dtype::float32, offsets.reserve(4 * w.rows), 0,
              *entry->recipe.kernel->routines);
    p.bias = offsets.data<float>();
  }
  const int threads = thread_shares(p) < 2 ? 1 : nb::cast<int>(settings.attr(threads_name_)());
  try {
    entry->recipe.run(std::move(p), threads);
  } catch (const BackendError&) {
    return nb::none();
  }
  return result;
}

nb::object Repeater::layer(nb::handle x, nb::handle w, nb::handle w_up, nb::handle bias,
                           nb::handle scale, nb::handle activation) {
  const bool gated = !w_up.is_none(), biased = !bias.is_none();
  const auto a = view_of(x), offsets = biased ? view_of(bias) : std::nullopt;
  const auto gate = right_of(w), up = gated ? right_of(w_up) : gate;
  const nb::handle code = PyDict_GetItem(activations_.ptr(), activation.ptr());
  if (!a || !gate || !up || gate->kind() != up->kind() || biased != offsets.has_value() || !code ||
      !PyFloat_CheckExact(scale.ptr())) {
    return nb::none();
  }
  Problem p;
  p.scale = PyFloat_AS_DOUBLE(scale.ptr());
  p.activation = activation_of(nb::cast<int>(code));
  const Right b[] = {*gate, *up};
  return run(gated ? "gated_linear" : "linear", *a, {b, 1u + gated}, p, offsets, a->is_tensor);
}

nb::object Repeater::matmul(nb::handle a, nb::handle b) {
  const auto left = view_of(a), right = view_of(b);
  if (!left || !right || left->ndim != 2 || right->ndim != 2) return nb::none();
  Problem p;
  const Right w{right->matrix().transposed()};
  return run("matmul", *left, {&w, 1}, p, {}, left->is_tensor || right->is_tensor);
}

}  // namespace

void bind_repeater(nb::module_& module) {
  const auto any = nb::arg().none();
  nb::class_<Repeater>(module, "Repeater")
      .def(nb::init<nb::handle, nb::handle, nb::object, nb::object, nb::dict>())
      .def("layer", &Repeater::layer, any, any, any, any, any, any)
      .def("matmul", &Repeater::matmul, any, any)
      .def("cache_clear", &Repeater::clear)
      .def("__len__", &Repeater::size);
}

}  // namespace halftile::bindings

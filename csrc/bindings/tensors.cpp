// PyTorch's tensors, through the table of C functions that DLPack 1.3 lets a tensor type offer. It
// needs none of PyTorch's headers. Tensors of an older PyTorch take the longer way through NumPy.
#include <nanobind/ndarray.h>

#include <cstdlib>

#include "bindings/views.h"

namespace halftile::bindings {
namespace {

using nb::dlpack::dltensor;

struct Version {
  std::uint32_t major, minor;
};

struct ManagedTensor {
  Version version;
  void* context;
  void (*deleter)(ManagedTensor* self);
  std::uint64_t flags;
  dltensor tensor;
};

// Functions return 0, or raise a Python exception.
struct ExchangeTable {
  Version version;
  void* older_table;
  void* allocate;
  void* export_owned;
  int (*import_owned)(ManagedTensor* tensor, PyObject** result);
  int (*export_borrowed)(PyObject* object, dltensor* result);
};

// Filled in once PyTorch has been imported by someone else. The references are kept for good.
struct {
  const ExchangeTable* table = nullptr;
  nb::handle tensor, parameter, is_neg;
} torch;

void find_torch() {
  const nb::handle module = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
  if (!module) return;
  const auto get = [](nb::handle object, const char* name) {
    return nb::getattr(object, name, nb::none());
  };
  nb::object tensor = get(module, "Tensor"), parameter = get(get(module, "nn"), "Parameter");
  const nb::object capsule = get(tensor, "__dlpack_c_exchange_api__");
  constexpr const char* kName = "dlpack_exchange_api";
  if (parameter.is_none() || !PyCapsule_IsValid(capsule.ptr(), kName)) return;
  const auto* table = static_cast<const ExchangeTable*>(PyCapsule_GetPointer(capsule.ptr(), kName));
  if (table->version.major != 1 || !table->export_borrowed) return;
  torch = {table, tensor.inc_ref(), parameter.release(), get(tensor, "is_neg").release()};
}

nb::dlpack::dtype dlpack_type(Dtype dtype) {
  using Code = nb::dlpack::dtype_code;
  const Code code = dtype == Dtype::bfloat16 ? Code::Bfloat : Code::Float;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

// One allocation holds this, and then the values.
struct alignas(kCacheLine) Result {
  ManagedTensor managed;
  std::int64_t shape[View::kMaxAxes];
  std::int64_t strides[View::kMaxAxes];
};

View view_of(const dltensor& t, Dtype dtype) {
  static_assert(sizeof(Size) == sizeof *t.shape);
  const auto axes = [&](const std::int64_t* values) {
    return std::span(reinterpret_cast<const Size*>(values), t.ndim);
  };
  return {
      {static_cast<char*>(t.data) + t.byte_offset, axes(t.shape), axes(t.strides), size_of(dtype)},
      dtype,
      true};
}

}  // namespace

std::optional<View> view_of_tensor(nb::handle object) {
  if (!torch.table) find_torch();
  if (!object.type().is(torch.tensor) && !object.type().is(torch.parameter)) return {};
  dltensor t;
  // DLPack cannot say that a tensor is lazily negated, and PyTorch exports it as if it were not.
  const nb::object negated = nb::steal(PyObject_CallOneArg(torch.is_neg.ptr(), object.ptr()));
  if (negated.ptr() != Py_False || torch.table->export_borrowed(object.ptr(), &t) != 0) {
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) throw nb::python_error();
    PyErr_Clear();
    return {};
  }
  const Dtype dtype = t.dtype.bits == 16 ? Dtype::bfloat16 : Dtype::float32;
  if (t.device.device_type != nb::device::cpu::value || t.dtype != dlpack_type(dtype) || !t.data ||
      !t.strides || t.ndim < 1 || t.ndim > View::kMaxAxes) {
    return {};
  }
  return view_of(t, dtype);
}

std::pair<nb::object, View> new_tensor(std::span<const Size> shape, Dtype dtype) {
  Size bytes = size_of(dtype);
  for (const Size size : shape) {
    if (__builtin_mul_overflow(bytes, size, &bytes)) throw std::bad_alloc();
  }
  void* const memory = allocate_result(sizeof(Result) + bytes);
  if (!memory) throw std::bad_alloc();
  auto* result = new (memory) Result;
  const int ndim = shape.size();
  for (Size i = ndim - 1, count = 1; i >= 0; count *= shape[i--]) {
    result->shape[i] = shape[i];
    result->strides[i] = count;
  }
  result->managed = {.version = {1, 0},
                     .context = nullptr,
                     .deleter = [](ManagedTensor* self) { std::free(self); },
                     .flags = 0,
                     .tensor = {result + 1,
                                {nb::device::cpu::value, 0},
                                ndim,
                                dlpack_type(dtype),
                                result->shape,
                                result->strides,
                                0}};
  PyObject* tensor = nullptr;
  if (torch.table->import_owned(&result->managed, &tensor) != 0) throw nb::python_error();
  return {nb::steal(tensor), view_of(result->managed.tensor, dtype)};
}

}  // namespace halftile::bindings

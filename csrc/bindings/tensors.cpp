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
  View view{static_cast<char*>(t.data) + t.byte_offset, dtype, true, t.ndim, {}, {}};
  for (int i = 0; i < t.ndim; ++i) {
    view.shape[i] = t.shape[i];
    view.strides[i] = t.strides[i] * size_of(dtype);
  }
  return view;
}

nb::object new_tensor(View& view) {
  Result header{};
  Size count = 1, bytes = size_of(view.dtype);
  for (int i = view.ndim - 1; i >= 0; --i) {
    header.shape[i] = view.shape[i];
    header.strides[i] = count;
    if (__builtin_mul_overflow(bytes, view.shape[i], &bytes)) throw std::bad_alloc();
    count *= view.shape[i];
  }
  void* memory = nullptr;
  if (posix_memalign(&memory, alignof(Result), sizeof(Result) + bytes) != 0) throw std::bad_alloc();
  auto* result = new (memory) Result(header);
  view.data = reinterpret_cast<char*>(result + 1);
  result->managed = {.version = {1, 0},
                     .context = nullptr,
                     .deleter = [](ManagedTensor* self) { std::free(self); },
                     .flags = 0,
                     .tensor = {view.data,
                                {nb::device::cpu::value, 0},
                                view.ndim,
                                dlpack_type(view.dtype),
                                result->shape,
                                result->strides,
                                0}};
  PyObject* tensor = nullptr;
  if (torch.table->import_owned(&result->managed, &tensor) != 0) throw nb::python_error();
  return nb::steal(tensor);
}

}  // namespace halftile::bindings

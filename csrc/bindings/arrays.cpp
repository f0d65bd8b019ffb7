#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <sys/mman.h>

#include <vector>

#include "base/buffer.h"
#include "bindings/views.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

namespace halftile::bindings {
namespace {

int bfloat16_number = -1;  // NumPy numbers the types of other packages as they register

PyArrayObject* as_numpy(nb::handle object) {
  return reinterpret_cast<PyArrayObject*>(object.ptr());
}

Dtype dtype_of(PyArrayObject* array) {
  require(PyArray_ISNOTSWAPPED(array), "an array in native byte order");
  switch (PyArray_TYPE(array)) {
    case NPY_FLOAT64:
      return Dtype::float64;
    case NPY_FLOAT32:
      return Dtype::float32;
    case NPY_FLOAT16:
      return Dtype::float16;
    case NPY_INT8:
      return Dtype::int8;
    case NPY_UINT8:
      return Dtype::uint8;
    default:
      require(PyArray_TYPE(array) == bfloat16_number, "an array of a supported type");
      return Dtype::bfloat16;
  }
}

// NumPy's own importer refuses BF16. This gives the tensor's bits as uint16, without a copy.
// `Access` is empty for a writable tensor, and nb::ro for any other.
template <class... Access>
nb::object bfloat16_bits(nb::ndarray<nb::device::cpu, Access...> tensor) {
  constexpr auto kBfloat = static_cast<std::uint8_t>(nb::dlpack::dtype_code::Bfloat);
  if (tensor.dtype() != nb::dlpack::dtype{kBfloat, 16, 1}) return nb::none();
  const std::vector<std::size_t> shape(tensor.shape_ptr(), tensor.shape_ptr() + tensor.ndim());
  const nb::capsule owner(new auto(tensor),
                          [](void* held) noexcept { delete static_cast<decltype(tensor)*>(held); });
  return nb::ndarray<nb::numpy, Access...>(tensor.data(), shape.size(), shape.data(), owner,
                                           tensor.stride_ptr(), nb::dtype<std::uint16_t>())
      .cast();
}

// NumPy aligns to 16 bytes. Rows that straddle cache lines cost a tile unit a tenth of its speed as
// a result, and a copy as the next product's operand.
constexpr Size kLeastAlignedItems = 1 << 14;

PyObject* aligned_handler() {
  static PyDataMem_Handler handler{
      "halftile_aligned",
      1,
      {.ctx = nullptr,
       .malloc = [](void*, std::size_t bytes) { return allocate_result(bytes); },
       .calloc = [](void*, std::size_t count,
                    std::size_t bytes) { return std::calloc(count, bytes); },
       .realloc = [](void*, void* memory,
                     std::size_t bytes) { return std::realloc(memory, bytes); },
       .free = [](void*, void* memory, std::size_t) { std::free(memory); }}};
  static PyObject* const capsule = PyCapsule_New(&handler, "mem_handler", nullptr);
  return capsule;
}

}  // namespace

void* allocate_result(std::size_t bytes) {
  void* memory = nullptr;
  if (posix_memalign(&memory, kCacheLine, bytes) != 0) return nullptr;
#if defined(MADV_HUGEPAGE)
  if (bytes >= 2 * Buffer::kHugePage) {  // as NumPy does
    const Size lead = -reinterpret_cast<std::uintptr_t>(memory) % Buffer::kHugePage;
    madvise(static_cast<char*>(memory) + lead, bytes - lead, MADV_HUGEPAGE);
  }
#endif
  return memory;
}

void require(bool condition, const char* what) {
  if (!condition) throw std::invalid_argument(std::string("halftile's core expected ") + what);
}

bool Array::accepts(nb::handle object) { return PyArray_Check(object.ptr()); }

Array::Array(nb::handle handle) : object(handle) {
  require(accepts(object), "a NumPy array");
  PyArrayObject* array = as_numpy(object);
  const std::size_t ndim = PyArray_NDIM(array);
  data = PyArray_BYTES(array);
  shape = {PyArray_DIMS(array), ndim};
  strides = {PyArray_STRIDES(array), ndim};
}

Matrix Array::matrix() const {
  require(ndim() >= 1, "an array with an axis");
  return as_matrix(dtype_of(as_numpy(object)));
}

char* Array::writable() const {
  require(PyArray_ISWRITEABLE(as_numpy(object)), "a writable array");
  return data;
}

void Array::check_items(Size count, Size item_size, bool written) const {
  PyArrayObject* array = as_numpy(object);
  require(PyArray_ISCARRAY_RO(array) && PyArray_ITEMSIZE(array) == item_size &&
              PyArray_SIZE(array) == count,
          "a contiguous array of the right size");
  if (written) writable();
}

std::optional<View> view_of_array(nb::handle object) {
  if (!PyArray_CheckExact(object.ptr())) return {};
  PyArrayObject* array = as_numpy(object);
  const int type = PyArray_TYPE(array);
  if ((type != NPY_FLOAT32 && type != bfloat16_number) || !PyArray_ISNOTSWAPPED(array) ||
      PyArray_NDIM(array) == 0) {
    return {};
  }
  return View{Array(object), dtype_of(array), false};
}

std::pair<nb::object, View> new_array(std::span<const Size> shape, Dtype dtype) {
  const int type = dtype == Dtype::float32 ? NPY_FLOAT32 : bfloat16_number;
  const bool large = PyArray_OverflowMultiplyList(shape.data(), shape.size()) >= kLeastAlignedItems;
  const nb::object usual = nb::steal(large ? PyDataMem_SetHandler(aligned_handler()) : nullptr);
  nb::object array = nb::steal(PyArray_SimpleNew(shape.size(), shape.data(), type));
  if (usual) {
    const nb::error_scope pending;
    Py_XDECREF(PyDataMem_SetHandler(usual.ptr()));
  }
  if (!array) throw nb::python_error();
  return {array, {Array(array), dtype, false}};
}

void bind_arrays(nb::module_& module) {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
  const nb::object bfloat16 = nb::module_::import_("ml_dtypes").attr("bfloat16");
  bfloat16_number =
      nb::cast<int>(nb::module_::import_("numpy").attr("dtype")(bfloat16).attr("num"));

  module.def(
      "empty",
      [](const std::vector<Size>& shape, bool narrow) {
        return new_array(shape, narrow ? Dtype::bfloat16 : Dtype::float32).first;
      },
      nb::sig("def empty(shape: collections.abc.Sequence[int], bfloat16: bool, /)"
              " -> numpy.typing.NDArray[typing.Any]"));
  const nb::sig bits(
      "def bfloat16_bits(tensor: object, /) -> numpy.typing.NDArray[typing.Any] | None");
  module.def("bfloat16_bits", bfloat16_bits<>, bits)
      .def("bfloat16_bits", bfloat16_bits<nb::ro>, bits);
}

}  // namespace halftile::bindings

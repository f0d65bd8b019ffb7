// Settings, packed weights, and conversion between float32 and BF16.
#include <nanobind/stl/shared_ptr.h>

#include "bindings/kernels.h"
#include "bindings/views.h"
#include "gemm/convert.h"
#include "gemm/policy.h"
#include "gemm/quantize.h"
#include "gemm/weight.h"

namespace halftile::bindings {
namespace {

using namespace nb::literals;

// An enum whose values count from zero.
template <class Enum>
void bind_enum(nb::module_& module, const char* name, const auto& value_names) {
  nb::enum_<Enum> bound(module, name);
  for (int i = 0; const char* each : value_names) bound.value(each, static_cast<Enum>(i++));
}

Matrix real_matrix(nb::handle array) {
  const auto view = view_of_array(array);
  require(view.has_value(), "an array of float32 or BF16");
  return view->matrix();
}

void convert(Array source, Array target, const Settings& settings, int threads) {
  const Matrix from = real_matrix(source.object), to = real_matrix(target.object);
  require(from.rows == to.rows && from.cols == to.cols && to.has_dense_rows(), "equal shapes");
  char* const out = target.writable();
  const MatmulRoutines& routines =
      *newest_kernel(Dtype::float32, Dtype::float32, settings.max_isa)->routines;
  constexpr Size kPiece = 1 << 16;
  const Size pieces = ceil_div(from.cols, kPiece), rows = ceil_div(kPiece, from.cols + 1);
  run(threads, [&](Executor& executor) {
    executor.run(ceil_div(from.rows, rows) * pieces, [&](Size task, const Worker&) {
      const Size i = task / pieces * rows, j = task % pieces * kPiece;
      copy_rows(from.block(i, j, std::min(rows, from.rows - i), std::min(kPiece, from.cols - j)),
                to.dtype, out + i * to.row_stride + j * size_of(to.dtype), to.row_stride, routines);
    });
  });
}

void pack(PackedWeight* self, Array weight, Format format, const Settings& settings, int threads) {
  const Matrix matrix = real_matrix(weight.object);
  run(threads,
      [&](Executor& executor) { new (self) PackedWeight(matrix, format, settings, executor); });
}

void pack_quantized(PackedWeight* self, Array bytes, Size cols, Array scales,
                    const Settings& settings, int threads) {
  Matrix matrix = bytes.matrix();
  require(matrix.dtype == Dtype::uint8 && matrix.has_dense_rows() && cols >= 0 &&
              cols <= kMostQuantizedDepth && matrix.cols == round_up(cols, kRotationBlock),
          "whole blocks of bytes");
  matrix.dtype = Dtype::int8;
  const std::span<const float> own(scales.items<const float>(matrix.rows), matrix.rows);
  run(threads, [&](Executor& executor) {
    new (self) PackedWeight(matrix, cols, own, Format::int8, settings, executor);
  });
}

}  // namespace

void bind_weights(nb::module_& module) {
  bind_enum<Precision>(module, "Precision", kPrecisionNames);
  bind_enum<Backend>(module, "Backend", kBackendNames);
  bind_enum<Tuning>(module, "Tuning", kTuningNames);
  std::vector<const char*> format_names;
  for (const WeightFormat* format : kFormats) format_names.push_back(format->name);
  bind_enum<Format>(module, "Format", format_names);

  nb::class_<Settings>(module, "Settings")
      .def(nb::init<Precision, Backend, Tuning, int>(), nb::kw_only(), "precision"_a, "backend"_a,
           "tuning"_a, "max_isa"_a);

  nb::class_<PackedWeight>(module, "PackedWeight")
      .def("__init__", pack, "weight"_a, "format"_a, "settings"_a, "threads"_a)
      .def("__init__", pack_quantized, nb::kw_only(), "codes"_a, "columns"_a, "scales"_a,
           "settings"_a, "threads"_a)
      .def_prop_ro("format", &PackedWeight::format)
      .def_prop_ro("nbytes", &PackedWeight::bytes)
      .def("scales",
           [](const PackedWeight& self) {
             return std::vector(self.scales().begin(), self.scales().end());
           })
      .def(
          "unpack",
          [](const PackedWeight& self, Array out, int threads) {
            const Panels& panels = self.panels();
            char* const to =
                out.items<char>(panels.rows() * panels.cols() * size_of(panels.layout().dtype));
            run(threads, [&](Executor& executor) { panels.unpack(to, executor); });
          },
          "out"_a, "threads"_a)
      .def(
          "read",
          [](const PackedWeight& self, Array out, int threads) {
            float* const to = out.items<float>(self.rows() * self.cols());
            run(threads, [&](Executor& executor) {
              executor.run_ranges(self.rows(), 64, [&](Size begin, Size end, const Worker&) {
                self.read_rows(begin, end - begin, to + begin * self.cols());
              });
            });
          },
          "out"_a, "threads"_a);

  module.attr("ROTATION_BLOCK") = kRotationBlock;
  module.def(
      "lossless_bfloat16_format",
      [](Size rows, Size cols, const Settings& settings) {
        return lossless_format(Dtype::bfloat16, rows, cols, settings);
      },
      "rows"_a, "columns"_a, "settings"_a);
  module.def("few_rows", few_rows, "settings"_a);
  module.def("convert", convert, "source"_a, "target"_a, "settings"_a, "threads"_a);
}

}  // namespace halftile::bindings

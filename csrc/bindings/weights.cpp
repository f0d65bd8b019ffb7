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

Format format_named(const std::string& name) {
  return named<Format>(name, kFormats, [](const WeightFormat* format) { return format->name; });
}

Matrix real_matrix(nb::handle array) {
  const auto view = view_of_array(array);
  require(view.has_value(), "an array of float32 or BF16");
  return view->matrix();
}

void convert(nb::handle source, nb::handle target, const Settings& settings, int threads) {
  const Matrix from = real_matrix(source), to = real_matrix(target);
  require(from.rows == to.rows && from.cols == to.cols && to.has_dense_rows(), "equal shapes");
  char* const out = Array(target).writable();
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

void pack(PackedWeight* self, nb::handle weight, const std::string& name, const Settings& settings,
          int threads) {
  const Matrix matrix = real_matrix(weight);
  const Format format = format_named(name);
  run(threads,
      [&](Executor& executor) { new (self) PackedWeight(matrix, format, settings, executor); });
}

void pack_quantized(PackedWeight* self, nb::handle bytes, Size cols, nb::handle scales,
                    const Settings& settings, int threads) {
  Matrix matrix = Array(bytes).matrix();
  require(matrix.dtype == Dtype::uint8 && matrix.has_dense_rows() && cols >= 0 &&
              cols <= kMostQuantizedDepth && matrix.cols == round_up(cols, kRotationBlock),
          "whole blocks of bytes");
  matrix.dtype = Dtype::int8;
  const std::span<const float> own(Array(scales).items<const float>(matrix.rows), matrix.rows);
  run(threads, [&](Executor& executor) {
    new (self) PackedWeight(matrix, cols, own, Format::int8, settings, executor);
  });
}

}  // namespace

void bind_weights(nb::module_& module) {
  nb::class_<Settings>(module, "Settings")
      .def("__init__", [](Settings* self, const std::string& precision, const std::string& backend,
                          const std::string& tuning, int max_isa) {
        constexpr const char* kTunings[] = {"off", "on", "afresh", "wide"};
        new (self) Settings{named<Precision>(precision, kPrecisionNames),
                            named<Backend>(backend, kBackendNames), named<Tuning>(tuning, kTunings),
                            max_isa};
      });

  nb::class_<PackedWeight>(module, "PackedWeight")
      .def("__init__", pack)
      .def("__init__", pack_quantized)
      .def_prop_ro("format", [](const PackedWeight& self) { return traits(self.format()).name; })
      .def_prop_ro("nbytes", &PackedWeight::bytes)
      .def("scales",
           [](const PackedWeight& self) {
             return std::vector(self.scales().begin(), self.scales().end());
           })
      .def("unpack",
           [](const PackedWeight& self, nb::handle out, int threads) {
             const Panels& panels = self.panels();
             char* const to = Array(out).items<char>(panels.rows() * panels.cols() *
                                                     size_of(panels.layout().dtype));
             run(threads, [&](Executor& executor) { panels.unpack(to, executor); });
           })
      .def("read", [](const PackedWeight& self, nb::handle out, int threads) {
        float* const to = Array(out).items<float>(self.rows() * self.cols());
        run(threads, [&](Executor& executor) {
          executor.run_ranges(self.rows(), 64, [&](Size begin, Size end, const Worker&) {
            self.read_rows(begin, end - begin, to + begin * self.cols());
          });
        });
      });

  module.attr("ROTATION_BLOCK") = kRotationBlock;
  module.def("lossless_format", [](const std::string& plain, Size rows, Size cols,
                                   const Settings& settings) {
    return traits(lossless_format(traits(format_named(plain)).dtype, rows, cols, settings)).name;
  });
  module.def("few_rows", few_rows);
  module.def("convert", convert);
}

}  // namespace halftile::bindings

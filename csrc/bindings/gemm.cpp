#include "bindings/kernels.h"
#include "bindings/recipe.h"
#include "gemm/convert.h"

namespace halftile::bindings {
namespace {

// The stride of an operand along the batch axis that is `back` axes before the result's last.
Size batch_stride(const Array& array, Size back, Size count) {
  const Size axis = array.ndim() - 1 - back;
  if (axis < 0 || array.shape[axis] == 1) return 0;
  require(array.shape[axis] == count, "batch axes that broadcast");
  return array.strides[axis];
}

Problem describe(const Recipe& recipe, const Array& a, nb::handle b, nb::handle b_up,
                 const Array& out) {
  const auto weights_of = [&](nb::handle object) {
    const auto packed = recipe.packed(object);
    return packed ? *packed : Weights{operand(Array(object))};
  };
  Problem p;
  p.a = operand(a);
  p.b[0] = weights_of(b);
  if (!b_up.is_none()) p.b[p.operands++] = weights_of(b_up);
  for (int i = 0; i < p.operands; ++i) {
    require(p.b[i].plain.rows == p.n() && p.b[i].plain.cols == p.k(), "(N, K) right operands");
  }

  const Matrix result = operand(out);
  require(result.rows == p.m() && result.cols == p.n(), "an (M, N) result");
  require(result.has_dense_rows() || std::ranges::count(out.shape, 0), "a result with dense rows");
  p.out = out.writable();
  p.out_dtype = result.dtype;
  p.out_stride = result.row_stride;

  for (Size back = out.ndim() - 1; back >= 2; --back) {
    const Size count = out.shape[out.ndim() - 1 - back];
    const Size b_stride = recipe.packed(b) ? 0 : batch_stride(Array(b), back, count);
    require(b_stride == 0 || p.operands == 1, "one right operand in a batch");
    p.batch.push_back(
        {count, batch_stride(a, back, count), b_stride, batch_stride(out, back, count)});
  }
  return p;
}

nb::object multiply(const Multiplier& kernel, nb::handle fields, nb::handle a, nb::handle b,
                    nb::handle b_up, nb::handle out, nb::handle bias, float scale, int activation,
                    bool restart_sums, int threads, bool timed) {
  const Recipe recipe(kernel, fields);
  Problem p = describe(recipe, Array(a), b, b_up, Array(out));
  if (!bias.is_none()) p.bias = Array(bias).items<const float>(p.n());
  p.scale = scale;
  p.activation = activation_of(activation);
  p.restart_sums = restart_sums;

  Zones z;
  recipe.run(std::move(p), threads, timed ? &z : nullptr);
  if (!timed) return nb::none();
  return nb::make_tuple(z.convert, z.pack, z.jit, z.multiply, z.finish);
}

// Converts between float32 and BF16, into a C-contiguous array.
void convert(const Multiplier& kernel, nb::handle source, nb::handle target, int threads) {
  const Matrix from = operand(Array(source)), to = operand(Array(target));
  require(from.rows == to.rows && from.cols == to.cols && to.has_dense_rows(), "equal shapes");
  char* const out = Array(target).writable();
  constexpr Size kPiece = 1 << 16;
  const Size pieces = ceil_div(from.cols, kPiece), rows = ceil_div(kPiece, from.cols + 1);
  run(threads, [&](Executor& executor) {
    executor.run(ceil_div(from.rows, rows) * pieces, [&](Size task, const Worker&) {
      const Size i = task / pieces * rows, j = task % pieces * kPiece;
      copy_rows(from.block(i, j, std::min(rows, from.rows - i), std::min(kPiece, from.cols - j)),
                to.dtype, out + i * to.row_stride + j * size_of(to.dtype), to.row_stride,
                *usable(kernel).routines);
    });
  });
}

void bind_panels(nb::module_& module) {
  nb::class_<HeldPanels>(module, "Panels")
      .def("__init__",
           [](HeldPanels* self, const Multiplier& kernel, nb::handle weight, int threads) {
             const Matrix matrix = operand(Array(weight));
             run(threads,
                 [&](Executor& e) { new (self) HeldPanels(Panels(matrix, usable(kernel), e)); });
           })
      .def("recoded",
           [](const HeldPanels& self, const Multiplier& kernel, int threads) {
             auto other = run(
                 threads, [&](Executor& e) { return self.recoded(*usable(kernel).routines, e); });
             return other ? nb::cast(HeldPanels(std::move(*other))) : nb::none();
           })
      .def("vote", &HeldPanels::vote)
      .def("reviewed", &HeldPanels::reviewed)
      .def_prop_ro("is_coded", [](const HeldPanels& self) { return self.coded() != nullptr; })
      .def("unpack",
           [](const HeldPanels& self, nb::handle out, int threads) {
             const Size bytes = self.rows() * self.cols() * size_of(self.layout().dtype);
             char* const to = Array(out).items<char>(bytes);
             run(threads, [&](Executor& executor) { self.unpack(to, executor); });
           })
      .def_prop_ro("nbytes", [](const HeldPanels& self) { return self.bytes(); });
}

}  // namespace

void bind_gemm(nb::module_& module) {
  bind_kernel(module, "MatmulKernel", "matmul_kernels", multipliers())
      .def("memory_rate", [](const Multiplier& kernel, Size bytes, double seconds, int threads) {
        return run(threads, [&](Executor& executor) {
          return memory_rate(*usable(kernel).routines, bytes, seconds, executor);
        });
      });
  bind_panels(module);
  bind_backends(module);
  bind_repeater(module);
  module.def("multiply", multiply, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
             nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg());
  module.def("convert", convert);
}

}  // namespace halftile::bindings

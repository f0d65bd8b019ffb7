#include "gemm/problem.h"

namespace halftile {

Size Problem::members() const {
  Size count = 1;
  for (const BatchAxis& axis : batch) count *= axis.count;
  return count;
}

Member Problem::member(Size index) const {
  Member member;
  for (auto axis = batch.rbegin(); axis != batch.rend(); ++axis) {
    const Size at = index % axis->count;
    index /= axis->count;
    member.a_offset += at * axis->a_stride;
    member.b_offset += at * axis->b_stride;
    member.out_offset += at * axis->out_stride;
  }
  return member;
}

void Problem::fold_batch() {
  std::erase_if(batch, [](const BatchAxis& axis) { return axis.count == 1; });
  for (; !batch.empty() && batch.back().b_stride == 0; batch.pop_back()) {
    const BatchAxis& axis = batch.back();
    if (m() == 1) {
      a.row_stride = axis.a_stride;
      out_stride = axis.out_stride;
    } else if (axis.a_stride != m() * a.row_stride || axis.out_stride != m() * out_stride) {
      return;
    }
    a.rows *= axis.count;
  }
}

void Problem::finish(const Block& block, Source sums, Source factors,
                     const MatmulRoutines& routines) const {
  // Short rows that lie end to end are finished as one.
  const bool unbroken = !bias && !residual.data &&
                        sums.stride == block.cols * size_of(Dtype::float32) &&
                        out_stride == block.cols * size_of(out_dtype) &&
                        (!factors.data || factors.stride == sums.stride);
  routines.finish({
      .rows = unbroken ? 1 : block.rows,
      .cols = unbroken ? block.rows * block.cols : block.cols,
      .sums = sums,
      .scale = scale,
      .bias = bias ? bias + block.col : nullptr,
      .activation = activation,
      .factors = factors,
      .residual = residual.data ? residual.at(block.row, block.col * sizeof(float)) : Source{},
      .out = out_at(block),
      .dtype = out_dtype,
  });
}

}  // namespace halftile

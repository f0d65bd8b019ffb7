#include "gemm/problem.h"

#include "gemm/weight.h"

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

void Problem::finish(const Block& block, const Source (&sums)[2], const RowScale* row_scales,
                     const MatmulRoutines& routines) const {
  const auto scales = [&](int i) {
    return row_scales && i < operands ? b[i].packed->scales().data() + block.col : nullptr;
  };
  Epilogue e{
      .cols = block.cols,
      .sums = sums[0],
      .scale = scale,
      .bias = bias ? bias + block.col : nullptr,
      .activation = activation,
      .factors = sums[1],
      .residual = residual.data ? residual.at(block.row, block.col * sizeof(float)) : Source{},
      .out = out_at(block),
      .dtype = out_dtype,
      .terms = row_scales ? row_terms : 0,
      .row_scales = row_scales,
      .sum_scales = scales(0),
      .factor_scales = scales(1)};
  // Short rows that lie end to end are finished as one.
  const bool unbroken = !bias && !residual.data && !row_scales &&
                        sums[0].stride == e.cols * size_of(Dtype::float32) &&
                        out_stride == e.cols * size_of(out_dtype);
  if (unbroken) e.cols *= block.rows;
  if (unbroken && is_bare() && out_dtype == Dtype::bfloat16)
    return routines.narrow(e.sums.data, e.out.data, e.cols);
  routines.finish(e, 0, unbroken ? 1 : block.rows);
}

}  // namespace halftile

// The driver for vector kernels: it multiplies a block slice by slice, and then finishes it.
#include <algorithm>
#include <cstring>

#include "gemm/convert.h"
#include "gemm/task.h"

namespace halftile {
namespace {

class VectorTask : Task {
 public:
  using Task::Task;
  const Zones& run(const Worker& worker);

 private:
  Source left_slice(Size k, Size depth);
};

Source VectorTask::left_slice(Size k, Size depth) {
  const Matrix a = rows(k, depth);
  const Size item = size_of(kernel_.a), padded = round_up(depth, kernel_.k_step);
  // Many rows far apart would fall into a few cache sets, so those are copied even as they are.
  const bool compact = block_.rows <= kernel_.mr || std::abs(a.row_stride) <= 2048;
  if (a.dtype == kernel_.a && a.has_dense_rows() && depth == padded && compact && !call_.foreign) {
    return {a.data, a.row_stride};
  }

  const Size stride = padded_stride(grid_.kc() * item);
  const auto [to, filled] = left_room(k, grid_.max_rows() * stride);
  if (!filled) {
    copy_rows(a, kernel_.a, to, stride, *kernel_.routines);
    for (Size i = 0; i < a.rows && depth < padded; ++i) {
      std::memset(to + i * stride + depth * item, 0, (padded - depth) * item);
    }
    stopwatch_.lap(&Zones::convert);
  }
  return {to, stride};
}

const Zones& VectorTask::run(const Worker& worker) {
  stopwatch_.lap();
  const Size height = block_.rows * p_.terms(), panels = ceil_div(block_.cols, kernel_.nr);
  const Size sums_stride = padded_stride(grid_.max_cols() * sizeof(float));
  Target sums[2] = {};
  for (int i = 0; i < p_.operands; ++i) {
    sums[i] = {scratch_.sums[i].reserve(grid_.max_rows() * p_.terms() * sums_stride), sums_stride};
    if (p_.k() == 0) std::memset(sums[i].data, 0, height * sums_stride);
  }
  const RowCodes quantized = p_.is_quantized() ? quantized_rows() : RowCodes{};
  // With nothing left to do to them, the last slice's sums go straight to the result.
  const bool direct = p_.out_dtype == Dtype::float32 && p_.is_bare() && p_.k() > 0 &&
                      block_.cols % kernel_.nr == 0 && !call_.foreign;

  const SliceLoops loops{kernel_, call_.config, call_.foreign, scratch_.decoded, stopwatch_};
  for (Size k = 0; k < p_.k(); k += grid_.kc()) {
    if (k > 0) worker.checkpoint();
    const Size depth = std::min(grid_.kc(), p_.k() - k);
    const Source a = p_.is_quantized() ? quantized.codes.at(0, k) : left_slice(k, depth);
    for (int i = 0; i < p_.operands; ++i) {
      const Source b = right_slice(i, k, depth);
      const Target c = direct && k + depth == p_.k() ? p_.out_at(block_) : sums[i];
      const Panels* const stored = p_.b[i].panels;
      loops.multiply(
          {.whole = {.rows = static_cast<int>(height),
                     .panels = static_cast<int>(panels),
                     .depth = round_up(depth, p_.is_quantized() ? kRotationBlock : kernel_.k_step),
                     .a = a.data,
                     .a_stride = a.stride,
                     .b = b.data,
                     .panel_stride = b.stride,
                     .carry = k > 0 ? sums[i].data : nullptr,
                     .carry_stride = sums_stride,
                     .restart = p_.restart_sums,
                     .c = c.data,
                     .c_stride = c.stride,
                     .ahead = next_panels(i, k, depth, b),
                     .ahead_stride = b.stride},
           .cols = block_.cols,
           .compressed = stored && stored->is_compressed() ? stored : nullptr,
           .col = block_.col,
           .k = k});
      stopwatch_.lap(&Zones::multiply);
    }
  }
  if (!direct) {
    p_.finish(block_, {{sums[0].data, sums_stride}, {sums[1].data, sums_stride}}, quantized.scales,
              *kernel_.routines);
  }
  return end();
}

}  // namespace

Zones run_on_vectors(const Call& call, const Block& block, Scratch& scratch, const Worker& worker) {
  return VectorTask(call, block, scratch).run(worker);
}

}  // namespace halftile

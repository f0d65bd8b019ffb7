#include "gemm/task.h"

#include "gemm/quantize.h"

namespace halftile {
namespace {

// For what must stay in L2. Small pages lie anywhere, and would crowd some of its sets.
char* in_huge_pages(Buffer& buffer, Size bytes) {
  return buffer.reserve(bytes > caches.l2 / 4 ? round_up(bytes, Buffer::kHugePage) : bytes);
}

}  // namespace

std::pair<char*, bool> Task::left_room(Size k, Size bytes) {
  const Size slices = grid_.keeps_a() ? ceil_div(p_.k(), grid_.kc()) : 1;
  const bool filled = scratch_.kept_a == a_;
  if (!filled) scratch_.kept_a = {};
  return {in_huge_pages(scratch_.a, slices * bytes) + k / grid_.kc() % slices * bytes, filled};
}

RowCodes Task::quantized_rows() {
  if (const Size first = block_.row * p_.terms(); p_.a_scales) {
    return {{p_.a.row(first), p_.a.row_stride}, p_.a_scales + first};
  }
  const Size stride = padded_stride(round_up(p_.k(), kRotationBlock));
  const Size count = grid_.max_rows() * p_.terms();
  char* const codes = in_huge_pages(scratch_.a, count * stride);
  RowScale* const scales = scratch_.row_scales.reserve<RowScale>(count);
  if (scratch_.kept_a != a_) {
    scratch_.kept_a = {};
    quantize_rows(rows(0, p_.k()), p_.terms(), kernel_, {codes, stride}, scales,
                  scratch_.dense_rows);
    scratch_.kept_a = a_;
    stopwatch_.lap(&Zones::convert);
  }
  return {{codes, stride}, scales};
}

Source Task::right_slice(int operand, Size k, Size depth) {
  const Weights& b = p_.b[operand];
  if (b.panels) return {b.at(block_.col, k), b.panels->panel_stride()};

  const Size stride = Layout::of(kernel_).panel_bytes(grid_.kc()) + kCacheLine;
  const Size bytes = grid_.max_cols() / kernel_.nr * stride;
  const Size slices = grid_.keeps_b() ? ceil_div(p_.k(), grid_.kc()) : 1;
  char* to = in_huge_pages(scratch_.b[operand], slices * bytes) + k / grid_.kc() % slices * bytes;
  if (scratch_.kept_b != b_) {
    scratch_.kept_b = {};
    Matrix plain = b.plain.block(block_.col, k, block_.cols, depth);
    plain.data += block_.b_offset;
    pack_block(plain, kernel_, to, stride);
    stopwatch_.lap(&Zones::pack);
  }
  return {to, stride};
}

// Panels run along K, and the next task most likely has the next columns.
std::uintptr_t Task::next_panels(int operand, Size k, Size depth, Source panels) const {
  const Weights& next = p_.b[(operand + 1) % p_.operands];
  return reinterpret_cast<std::uintptr_t>(
      !next.panels                ? panels.at(ceil_div(block_.cols, kernel_.nr), 0).data
      : operand + 1 < p_.operands ? next.at(block_.col, k)
      : k + depth < p_.k()        ? next.at(block_.col, k + depth)
                                  : next.at(block_.col + block_.cols, 0));
}

}  // namespace halftile

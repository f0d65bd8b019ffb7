#include "gemm/split_range.h"

#include <bit>
#include <cmath>
#include <cstring>

#include "gemm/convert.h"
#include "gemm/weight.h"

namespace halftile {
namespace {

constexpr Size kValuesPerTask = 1 << 16;

Magnitudes joined(Magnitudes a, Magnitudes b) {
  return {std::min(a.least, b.least), std::max(a.greatest, b.greatest)};
}

// Terms are multiples of their value's last bit, which is over 2^-24 of it. So products of terms,
// and their sums, are multiples of a power of two that is over 2^-48 of the least values' product.
bool may_split(Magnitudes a, Magnitudes b, Size depth) {
  const auto least = [](Magnitudes x) -> double {
    return x.greatest == 0 ? INFINITY : std::bit_cast<float>(x.least);
  };
  const double top_a = std::bit_cast<float>(a.greatest), top_b = std::bit_cast<float>(b.greatest);
  return top_a < 0x1p127 && top_b < 0x1p127 && top_a * top_b * depth < 0x1p126 &&
         least(a) >= 0x1p-103 && least(b) >= 0x1p-103 && least(a) * least(b) >= 0x1p-78;
}

std::vector<Magnitudes> magnitudes_of_rows(const Matrix& rows, const Multiplier& tiles,
                                           Executor& executor) {
  std::vector<Magnitudes> all(rows.rows);
  const bool readable = rows.dtype == Dtype::float32 && rows.has_dense_rows();
  const Size grain = std::max(kValuesPerTask / (rows.cols + 1), kTileSide);
  executor.run_ranges(rows.rows, grain, [&](Size begin, Size end, const Worker&) {
    const Matrix part = rows.block(begin, 0, end - begin, rows.cols);
    const Buffer copy(readable ? 0 : 4 * part.rows * part.cols);
    if (!readable) copy_rows(part, Dtype::float32, copy.data(), 4 * part.cols, *tiles.routines);
    for (Size i = 0; i < part.rows; ++i) {
      const char* const row = readable ? part.row(i) : copy.data() + 4 * i * part.cols;
      tiles.tiles->measure(row, part.cols, all[begin + i]);
    }
  });
  return all;
}

Magnitudes magnitudes_of_weights(const Problem& p, Size offset, const Multiplier& tiles,
                                 Executor& executor) {
  Magnitudes all;
  for (const Weights& b : std::span(p.b, p.operands)) {
    if (b.packed) {
      all = joined(all, b.packed->magnitudes(*tiles.tiles));
      continue;
    }
    Matrix values = b.plain.has_dense_rows() ? b.plain : b.plain.transposed();
    values.data += offset;
    for (const Magnitudes row : magnitudes_of_rows(values, tiles, executor)) all = joined(all, row);
  }
  return all;
}

// Gathers some rows of one member of a batch, so that the weights are read once for them all.
void multiply_rows(const Problem& p, const Member& member, const std::vector<Size>& rows,
                   const MatmulRoutines& routines,
                   const std::function<void(const Problem&)>& multiply) {
  const Size count = std::ssize(rows), out_bytes = p.n() * size_of(p.out_dtype);
  const Buffer left(4 * count * p.k()), out(count * out_bytes);
  for (Size i = 0; i < count; ++i) {
    Matrix row = p.a.block(rows[i], 0, 1, p.k());
    row.data += member.a_offset;
    copy_rows(row, Dtype::float32, left.data() + 4 * i * p.k(), 0, routines);
  }
  Problem own = p;
  own.batch.clear();
  own.a = {left.data(), Dtype::float32, count, p.k(), 4 * p.k(), 4};
  for (Weights& b : std::span(own.b, own.operands)) b.plain.data += member.b_offset;
  own.out = out.data();
  own.out_stride = out_bytes;
  multiply(own);
  for (Size i = 0; i < count; ++i) {
    std::memcpy(p.out + member.out_offset + rows[i] * p.out_stride, out.data() + i * out_bytes,
                out_bytes);
  }
}

}  // namespace

Size multiply_within_range(Problem p, const Multiplier& tiles, Executor& executor,
                           const std::function<void()>& split,
                           const std::function<void(const Problem&)>& strict) {
  if (p.m() == 0 || p.n() == 0 || p.members() == 0) return 0;
  p.fold_batch();
  std::vector<std::vector<Size>> outside(p.members());
  Size count = 0;
  Magnitudes weights;
  for (Size index = 0; index < p.members(); ++index) {
    const Member member = p.member(index);
    if (index == 0 || member.b_offset != p.member(index - 1).b_offset) {
      weights = magnitudes_of_weights(p, member.b_offset, tiles, executor);
    }
    Matrix a = p.a;
    a.data += member.a_offset;
    const std::vector<Magnitudes> rows = magnitudes_of_rows(a, tiles, executor);
    for (Size i = 0; i < p.m(); ++i) {
      if (!may_split(rows[i], weights, p.k())) outside[index].push_back(i), ++count;
    }
  }
  if (count == p.members() * p.m()) return strict(p), count;

  split();
  for (Size index = 0; index < p.members(); ++index) {
    if (outside[index].empty()) continue;
    multiply_rows(p, p.member(index), outside[index], *tiles.routines, strict);
  }
  return count;
}

}  // namespace halftile

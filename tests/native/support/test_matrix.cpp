#include "support/test_matrix.h"

#include <doctest.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <sstream>

namespace halftile::test {
namespace {

Matrix laid_out(Size rows, Size cols, Dtype dtype, Strides strides) {
  const Size item = size_of(dtype), row = cols * item, column = rows * item;
  const auto with = [&](Size row_stride, Size col_stride) {
    return Matrix{nullptr, dtype, rows, cols, row_stride, col_stride};
  };
  switch (strides) {
    case Strides::dense:
      return with(row, item);
    case Strides::padded:
      return with(row + 3 * item, item);
    case Strides::distant:
      return with(row + 4096, item);
    case Strides::unaligned:
      return with(row + 1, item);
    case Strides::upside_down:
      return with(-row, item);
    case Strides::transposed:
      return with(item, column);
    case Strides::transposed_unaligned:
      return with(item, column + 1);
    case Strides::stepped:
      return with(2 * row, 2 * item);
    case Strides::reversed:
      return with(-row, -item);
    case Strides::one_row:
      return with(0, item);
    case Strides::one_column:
      return with(item, 0);
  }
  std::abort();
}

// From the lowest element's first byte to the highest one's last.
Size extent(const Matrix& m) {
  if (m.rows == 0 || m.cols == 0) return 0;
  return (m.rows - 1) * std::abs(m.row_stride) + (m.cols - 1) * std::abs(m.col_stride) +
         size_of(m.dtype);
}

void fail_at(Size i, Size j, double found, Expected expected) {
  std::ostringstream text;
  text.precision(10);
  text << "element (" << i << ", " << j << ") is " << found << ", not within " << expected.error
       << " of " << expected.value;
  FAIL(text.str());
}

}  // namespace

TestMatrix::TestMatrix(Size rows, Size cols, Dtype dtype, Strides strides, Edge edge)
    : view_(laid_out(rows, cols, dtype, strides)), memory_(extent(view_), edge) {
  view_.data = memory_.data();
  if (memory_.size() == 0) return;
  view_.data -= (rows - 1) * std::min<Size>(view_.row_stride, 0);
  view_.data -= (cols - 1) * std::min<Size>(view_.col_stride, 0);
}

char* TestMatrix::address(Size i, Size j) const {
  return const_cast<char*>(view_.data) + i * view_.row_stride + j * view_.col_stride;
}

void TestMatrix::randomize(Random& random, double scale) {
  for (Size i = 0; i < rows(); ++i) {
    for (Size j = 0; j < cols(); ++j) set(i, j, scale * random.signed_unit());
  }
}

std::vector<std::vector<double>> TestMatrix::rows_as(Dtype dtype) const {
  std::vector all(rows(), std::vector<double>(cols()));
  for (Size i = 0; i < rows(); ++i) {
    for (Size j = 0; j < cols(); ++j) {
      all[i][j] = dtype == view_.dtype ? at(i, j) : rounded(at(i, j), dtype);
    }
  }
  return all;
}

void TestMatrix::require_close(const std::function<Expected(Size, Size)>& expected) const {
  for (Size i = 0; i < rows(); ++i) {
    for (Size j = 0; j < cols(); ++j) {
      if (const Expected e = expected(i, j); !e.admits(at(i, j))) fail_at(i, j, at(i, j), e);
    }
  }
  require_clean_gaps();
}

void TestMatrix::require_identical(const std::function<double(Size, Size)>& expected) const {
  for (Size i = 0; i < rows(); ++i) {
    for (Size j = 0; j < cols(); ++j) {
      if (const double e = expected(i, j); !identical(at(i, j), e)) fail_at(i, j, at(i, j), {e});
    }
  }
  require_clean_gaps();
}

void TestMatrix::require_identical(const TestMatrix& other) const {
  require_identical([&](Size i, Size j) { return other.at(i, j); });
}

void TestMatrix::require_clean_gaps() const {
  std::vector<char> gaps(memory_.data(), memory_.data() + memory_.size());
  for (Size i = 0; i < rows(); ++i) {
    for (Size j = 0; j < cols(); ++j) {
      std::memset(&gaps[address(i, j) - memory_.data()], kPoison, size_of(view_.dtype));
    }
  }
  const bool gaps_are_untouched = gaps == std::vector<char>(gaps.size(), kPoison);
  REQUIRE(gaps_are_untouched);
}

}  // namespace halftile::test

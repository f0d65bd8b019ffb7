// A float32 or BF16 matrix in guarded memory, laid out in one of the ways that NumPy allows. The
// gaps between its elements hold NaN, so that reading one spoils a result and writing one shows.
#pragma once

#include <functional>
#include <vector>

#include "base/matrix.h"
#include "support/guarded.h"
#include "support/random.h"
#include "support/reference.h"

namespace halftile::test {

enum class Strides {
  dense,
  padded,     // a gap after each row
  distant,    // rows more than a page apart
  unaligned,  // rows an odd number of bytes apart
  upside_down,
  transposed,
  transposed_unaligned,
  stepped,  // a gap after each element
  reversed,
  one_row,     // broadcast
  one_column,  // broadcast
};

inline constexpr Strides kDenseRows[] = {Strides::dense, Strides::padded, Strides::distant,
                                         Strides::unaligned, Strides::upside_down};
inline constexpr Strides kAllStrides[] = {
    Strides::dense,       Strides::padded,     Strides::distant,    Strides::unaligned,
    Strides::upside_down, Strides::transposed, Strides::stepped,    Strides::transposed_unaligned,
    Strides::reversed,    Strides::one_row,    Strides::one_column,
};

class TestMatrix {
 public:
  // Every element starts as NaN.
  TestMatrix(Size rows, Size cols, Dtype dtype, Strides strides = Strides::dense,
             Edge edge = Edge::back);

  const Matrix& view() const { return view_; }
  Size rows() const { return view_.rows; }
  Size cols() const { return view_.cols; }
  Size stride() const { return view_.row_stride; }
  char* data() const { return address(0, 0); }
  const float* floats() const { return reinterpret_cast<const float*>(data()); }

  double at(Size i, Size j) const { return read_item(address(i, j), view_.dtype); }
  void set(Size i, Size j, double value) { write_item(address(i, j), view_.dtype, value); }
  void randomize(Random& random, double scale = 1);

  // The rows, as they would be after conversion to `dtype`.
  std::vector<std::vector<double>> rows_as(Dtype dtype) const;

  // Each fails the test at the first wrong element, or if a gap has been written.
  void require_close(const std::function<Expected(Size i, Size j)>& expected) const;
  void require_identical(const std::function<double(Size i, Size j)>& expected) const;
  void require_identical(const TestMatrix& other) const;
  void require_clean_gaps() const;

 private:
  char* address(Size i, Size j) const;

  Matrix view_;
  Guarded memory_;
};

}  // namespace halftile::test

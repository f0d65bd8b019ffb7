// What the tree sees of a row: the row itself up to 16 columns, and beyond that a projection to 16,
// which is random or, with rows enough, fitted to their principal directions. Of a wide row only
// the blocks of columns that vary most are read, since sketching all the rows is bound by memory.
#pragma once

#include <array>

#include "search/scaler.h"

namespace halftile {

using Sketch = std::array<float, kSumLanes>;

class Sketcher {
 public:
  // `scaler` is fitted to `rows`.
  Sketcher(const Metric& metric, const Matrix& rows, const Scaler& scaler);

  // Calls take(i, sketch) for rows [begin, end). Throws BadValue for a value that it reads.
  void sketch(const Matrix& rows, Size begin, Size end,
              const std::function<void(Size, const Sketch&)>& take) const;

 private:
  class Reader;

  void fit_basis(const Matrix& rows);
  void gather(const Matrix& rows, Size i, char* to) const;
  Sketch project(const float* z) const;

  std::vector<Size> blocks_;  // their first columns; empty if whole rows are read
  Metric metric_;             // over the columns that are read
  Scaler scaler_;
  AlignedVector<float> signs_;
  AlignedVector<Sketch> basis_;  // by column; empty unless it was fitted
};

}  // namespace halftile

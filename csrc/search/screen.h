// A filter before the filter, on the images of a segment's rows in a few columns. A query meets the
// whole rows only in the panels where the screen let one through.
#pragma once

#include <span>

#include "search/projection.h"

namespace halftile {

struct Screen {
  Screen(const Segment& segment, const Projection& fitted, double most_marked, Executor& executor);

  Size bytes() const { return projection.bytes() + quantized.bytes(); }

  const Projection projection;
  const double most_marked;  // the share of a leaf beyond which it is faster to filter it all
  QuantizedRows quantized;   // at the segment's own positions
};

// Estimates the share of a segment's panels that some queries would meet, given the highest cost
// that each wants. They are the panels that the boxes leave, and a screen too if `projection` is
// not null.
double share_met(const Segment& segment, const Projection* projection, const Matrix& queries,
                 std::span<const double> limits);

}  // namespace halftile

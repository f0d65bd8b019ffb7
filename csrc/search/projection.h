// A map to a few columns that keeps most of the distance between real rows, and never adds to it.
//
// A row is shifted to z, by a scaler, and its image is B z. The rows of B come near to spanning
// the principal directions, but the proof asks nothing of them: B is whatever float32 matrix the
// fit ends with, and its norm is measured. docs/search-internals.md has the proof.
#pragma once

#include <memory>

#include "gemm/panels.h"
#include "search/segment.h"

namespace halftile {

// What a small sample shows of how the rows lie, before anything is built.
struct Survey {
  // The mean squared cosine between differences of rows is about 1 / n for rows spread evenly in n
  // directions. This is that n. No m directions hold more than sqrt(m / n) of the variance.
  double directions;
  // The share of the pairs that are at most half the median distance apart: the sign of clusters.
  double close_share;
};

// All of the `queries` join the sample of the rows. Throws BadValue.
Survey survey(const Metric& metric, const Matrix& rows, const Matrix& queries);

// How many differences of rows a fit takes, if there are rows enough.
Size fit_samples(Size columns, Size from_columns);

class Projection {
 public:
  // Fits `columns` directions to a sample of the rows. `kernel` multiplies float32.
  Projection(const Segment& segment, Size columns, const Multiplier& kernel, Executor& executor);

  Size bytes() const { return basis_->bytes(); }

  // What 1 between two images is worth at least, between the rows' embeddings.
  double unit() const { return 1 / (scaler_.scale * norm_); }

  const Metric from;
  const Metric to;
  const Margins margins;  // of the images

 private:
  friend class Projector;

  const Multiplier& kernel_;
  Scaler scaler_;
  std::shared_ptr<const Panels> basis_;
  double norm_;  // at least B's
};

// One thread's scratch for projecting points, a batch at a time.
class Projector {
 public:
  static constexpr Size kBatch = 24;

  Projector(const Projection& projection, Size points);

  // Calls point_at(i) for each i below `count`, which is at most kBatch and at most `points`. The
  // images are then held under those numbers. No kernel may be entered on this thread.
  template <class PointAt>
  void project(Size count, const PointAt& point_at) {
    for (Size i = 0; i < count; ++i) shift(i, point_at(i));
    multiply(count);
  }

  // `codes` is room for one padded image and any biases. The terms include the projection's own
  // error.
  RowTerms round_row(Size i, char* codes);
  QueryTerms round_query(Size i, char* codes);

  const float* image(Size i) const { return &images_[i * projection_.to.padded()]; }

 private:
  void shift(Size i, const Point& point);
  void multiply(Size count);
  float largest(Size i) const;

  const Projection& projection_;
  AlignedVector<float> shifted_;
  AlignedVector<float> images_;
  double errors_[kBatch];
};

}  // namespace halftile

// The two ends of a distance matrix. Between them, a matrix product multiplies the prepared rows.
#pragma once

#include "base/executor.h"
#include "search/scaler.h"

namespace halftile {

// Writes dense rows of T that are safe to multiply, and a term for each:
//   Euclidean  the row centred and scaled, and its squared norm
//   cosine     the row normalised
//   dot        the row scaled by a power of two, and the inverse of that
template <class T>
void prepare_rows(const Metric& metric, const Scaler& scaler, const Matrix& rows, T* prepared,
                  double* terms, Executor& executor);

struct PairwiseSide {
  Matrix rows;
  const double* terms;
};

// Turns products into distances, in place. A squared distance below `closeness` times the sum of
// the two squared norms has lost too much to cancellation, and is measured exactly. Returns how
// many were.
template <class T>
Size finish_distances(const Metric& metric, const Scaler& scaler, const PairwiseSide& x,
                      const PairwiseSide& y, double closeness, char* products, Size stride,
                      Executor& executor);

}  // namespace halftile

#pragma once

#include "base/matrix.h"
#include "kernels/routines.h"

namespace halftile {

// Copies a matrix with any strides into dense rows of `dtype`. Between different types, both must
// be float32 or BF16.
void copy_rows(const Matrix& from, Dtype dtype, char* to, Size to_stride,
               const MatmulRoutines& routines);

}  // namespace halftile

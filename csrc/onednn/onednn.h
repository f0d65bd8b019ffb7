// The two back ends on oneDNN. No header of oneDNN's reaches the rest of the core.
//
// Both multiply operands of one type, float32 or BF16, and leave activations to our own epilogue,
// so that every back end has the same ones.
#pragma once

#include <stdexcept>
#include <string>

#include "gemm/gemm.h"

namespace halftile {

// oneDNN refused or failed. The result may be partly written, and the native path can redo it.
struct BackendError : std::runtime_error {
  using runtime_error::runtime_error;
};

std::string onednn_version();

// BRGeMM's micro-kernels under our own driver. They read the panels of the native kernel, which
// gives the layout and nothing else. K is a multiple of 32.
void brgemm(Problem problem, const Multiplier& kernel, Blocking limits, Executor& executor,
            Zones* zones);

// The matmul primitive on our threads. It multiplies in the type of the kernel's right operand.
// M, N and K are positive.
void primitive_matmul(Problem problem, const Multiplier& kernel, Executor& executor, Zones* zones);

// An (N, K) matrix in the layout that the primitive prefers. It owns its memory, and never changes.
class Reordered {
 public:
  Reordered(const Matrix& weight, const Multiplier& kernel, Executor& executor);

  Dtype dtype() const { return dtype_; }
  Size rows() const { return rows_; }
  Size cols() const { return cols_; }
  Size bytes() const { return buffer_.size(); }
  char* data() const { return buffer_.data(); }

 private:
  Dtype dtype_;
  Size rows_;
  Size cols_;
  Buffer buffer_;
};

}  // namespace halftile

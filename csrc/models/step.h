// What a step through a model is made of: rows of activations, and products by its matrices.
#pragma once

#include <chrono>
#include <cstring>

#include "gemm/plan.h"
#include "kernels/model_routines.h"
#include "models/transformer.h"

namespace halftile {

// For the profile: the seconds in each part of some steps, and how their first product was run.
struct StepLog {
  double products = 0;
  double attention = 0;
  double output = 0;  // the output layer and sampling, or pooling
  double other = 0;
  std::string backend, kernel, reason;
};

// A matrix of activations. Its rows start on cache lines, and never a whole page apart.
class Activations {
 public:
  Activations(Size rows, Size cols, Dtype dtype)
      : cols_(cols),
        dtype_(dtype),
        stride_(round_up(cols * size_of(dtype), kCacheLine) | kCacheLine),
        buffer_(rows * stride_) {}

  Dtype dtype() const { return dtype_; }
  Size stride() const { return stride_; }

  char* at(Size row, Size col = 0) const {
    return buffer_.data() + row * stride_ + col * size_of(dtype_);
  }
  float* floats(Size row, Size col = 0) const { return reinterpret_cast<float*>(at(row, col)); }
  Matrix view(Size rows, Size cols) const {
    return {at(0), dtype_, rows, cols, stride_, size_of(dtype_)};
  }

  // For other uses, while its rows are not wanted. It may be enlarged.
  Buffer& storage() { return buffer_; }

  void move_row(Size from, Size to) const {
    std::memmove(at(to), at(from), cols_ * size_of(dtype_));
  }

 private:
  Size cols_;
  Dtype dtype_;
  Size stride_;
  Buffer buffer_;
};

// out = x @ by.weight.T + by.bias
inline Problem product(const Matrix& x, const Linear& by, Target out, Dtype out_dtype) {
  Problem problem;
  problem.a = x;
  problem.b[0] = by.weight->operand();
  problem.bias = by.bias ? by.bias->data() : nullptr;
  problem.out = out.data;
  problem.out_dtype = out_dtype;
  problem.out_stride = out.stride;
  return problem;
}

// Normalises the row at `x` into `wide`, `narrow` or both. `wide` may be `x`.
inline void normalise(const NormLayer& norm, const float* x, float* wide, char* narrow,
                      const ModelRoutines& routines) {
  const auto routine = norm.kind == NormKind::rms ? routines.rms_norm : routines.layer_norm;
  routine({x, std::ssize(norm.weight), norm.weight.data(), norm.bias ? norm.bias->data() : nullptr,
           norm.epsilon, wide, narrow});
}

// Runs the loops and products of a step on an executor, and times them if there is a log.
class Step {
 public:
  Step(const Settings& settings, Executor& executor, StepLog* log)
      : executor(executor), settings_(settings), log_(log) {}

  // Gives the time since the last lap to a zone.
  void lap(double StepLog::* zone) {
    if (!log_) return;
    const auto now = std::chrono::steady_clock::now();
    log_->*zone += std::chrono::duration<double>(now - std::exchange(last_lap_, now)).count();
  }

  void for_each_row(Size rows, const auto& body) {
    // Every thread gets a task, as long as that has enough rows to repay a barrier.
    const Size rows_per_task = std::clamp<Size>(ceil_div(rows, executor.threads()), 4, 32);
    executor.run_ranges(rows, rows_per_task, [&](Size row, Size end, const Worker&) {
      for (; row < end; ++row) body(row);
    });
  }

  void run(const Problem& problem, double StepLog::* zone = &StepLog::products) {
    lap(&StepLog::other);
    if (log_ && log_->kernel.empty()) {
      Record record;
      multiply(problem, settings_, executor, &record);
      log_->backend = name_of(record.config.backend);
      log_->kernel = record.kernel;
      log_->reason = record.reason;
    } else {
      multiply(problem, settings_, executor);
    }
    lap(zone);
  }

  Executor& executor;

 private:
  const Settings& settings_;
  StepLog* log_;
  std::chrono::steady_clock::time_point last_lap_ = std::chrono::steady_clock::now();
};

}  // namespace halftile

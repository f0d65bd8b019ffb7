// What a pass through any model is made of: rows of activations, and products by its matrices.
#pragma once

#include <chrono>
#include <memory>

#include "gemm/plan.h"

namespace halftile {

using SharedWeight = std::shared_ptr<const PackedWeight>;

struct Linear {
  SharedWeight weight;
  std::vector<float> bias;  // or empty
};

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

  char* at(Size row, Size col = 0) const {
    return buffer_.data() + row * stride_ + col * size_of(dtype_);
  }
  float* floats(Size row, Size col = 0) const { return reinterpret_cast<float*>(at(row, col)); }
  Matrix view(Size rows) const { return {at(0), dtype_, rows, cols_, stride_, size_of(dtype_)}; }

 private:
  Size cols_;
  Dtype dtype_;
  Size stride_;
  Buffer buffer_;
};

class ModelPass {
 public:
  // Gives the time since the last lap to a zone.
  void lap(double StepLog::* zone) {
    if (!log_) return;
    const auto now = std::chrono::steady_clock::now();
    log_->*zone += std::chrono::duration<double>(now - std::exchange(last_lap_, now)).count();
  }

 protected:
  ModelPass(Size rows, const Settings& settings, int row_terms, Executor& executor, StepLog* log)
      : executor_(executor), rows_(rows), settings_(settings), row_terms_(row_terms), log_(log) {}

  void for_each_row(const auto& body) {
    constexpr Size kRowsPerTask = 32;
    executor_.run_ranges(rows_, kRowsPerTask, [&](Size row, Size end, const Worker&) {
      for (; row < end; ++row) body(row);
    });
  }

  Problem product(const Activations& x, const Linear& by, const Activations& to) const {
    Problem problem;
    problem.a = x.view(rows_);
    problem.b[0] = by.weight->operand();
    problem.bias = by.bias.empty() ? nullptr : by.bias.data();
    problem.row_terms = row_terms_;
    problem.out = to.at(0);
    problem.out_dtype = to.view(0).dtype;
    problem.out_stride = to.view(0).row_stride;
    return problem;
  }

  void run(const Problem& problem, double StepLog::* zone = &StepLog::products) {
    lap(&StepLog::other);
    if (log_ && log_->kernel.empty()) {
      Record record;
      multiply(problem, settings_, executor_, &record);
      log_->backend = name_of(record.config.backend);
      log_->kernel = record.kernel_name();
      log_->reason = record.reason;
    } else {
      multiply(problem, settings_, executor_);
    }
    lap(zone);
  }

  Executor& executor_;
  Size rows_;

 private:
  const Settings& settings_;
  int row_terms_;
  StepLog* log_;
  std::chrono::steady_clock::time_point last_lap_ = std::chrono::steady_clock::now();
};

}  // namespace halftile

// Our executor, as the thread pool that oneDNN's THREADPOOL runtime expects.
#pragma once

#include <exception>
#include <oneapi/dnnl/dnnl_threadpool_iface.hpp>
#include <vector>

#include "base/executor.h"

namespace halftile {

class PoolAdapter final : public dnnl::threadpool_interop::threadpool_iface {
 public:
  PoolAdapter(Executor& executor, int threads) : executor_(executor), threads_(threads) {}

  int get_num_threads() const override { return threads_; }
  bool get_in_parallel() const override { return in_parallel_; }
  std::uint64_t get_flags() const override { return 0; }  // synchronous
  void wait() {}  // overrides from oneDNN 3.11 on, and has nothing to wait for

  // oneDNN goes on to read what each task wrote, and cannot be unwound. So an interruption waits:
  // the tasks that it skipped are run here, and `rethrow` raises it afterwards.
  void parallel_for(int count, const std::function<void(int, int)>& task) override {
    std::vector<char> started(count);
    const auto run = [&](Size index) {
      started[index] = true;
      task(index, count);
    };
    in_parallel_ = true;
    try {
      executor_.run(count, threads_, [&](Size index, const Worker&) { run(index); });
    } catch (...) {
      failure_ = std::current_exception();
      for (int index = 0; index < count; ++index) {
        if (!started[index]) run(index);
      }
    }
    in_parallel_ = false;
  }

  void rethrow() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  Executor& executor_;
  int threads_;
  bool in_parallel_ = false;  // each call has its own adapter, and only its tasks can see this set
  std::exception_ptr failure_;
};

}  // namespace halftile

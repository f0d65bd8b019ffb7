// Running without the GIL, and coming back for signals and progress.
#pragma once

#include <nanobind/nanobind.h>

#include "base/executor.h"
#include "base/float_mode.h"

namespace halftile::bindings {

// Releases the GIL for as long as it lives.
class Unlocked {
 public:
  Unlocked() : thread_(PyEval_SaveThread()) {}
  ~Unlocked();
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;

  // An executor that raises pending signals, KeyboardInterrupt among them, and passes the share of
  // work done to `progress` unless that is null.
  Executor executor(int threads, PyObject* progress) const;

 private:
  PyThreadState* thread_;
};

// Runs body(executor) without the GIL. Its serial parts compute too, so the mode is set for all.
template <class Body>
auto run(int threads, nanobind::handle progress, const Body& body) {
  PyObject* const callback = progress.is_none() ? nullptr : progress.ptr();
  const Unlocked unlocked;
  const DefaultFloatMode mode;
  Executor executor = unlocked.executor(threads, callback);
  return body(executor);
}

template <class Body>
auto run(int threads, const Body& body) {
  return run(threads, nanobind::handle(), body);
}

}  // namespace halftile::bindings

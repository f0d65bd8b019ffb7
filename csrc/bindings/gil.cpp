#include "bindings/gil.h"

#include <unistd.h>

namespace halftile::bindings {
namespace {

// Before 3.14, Python ends a daemon thread that wants the GIL during shutdown by unwinding its
// stack, which aborts the process at the first noexcept frame. This parks the thread instead, as
// later versions do. `call` uses the C API only, so nothing else unwinds through here.
template <class Call>
[[gnu::noinline]] void park_if_ended(const Call& call) {
  struct Parker {
    bool ended = true;
    ~Parker() {
      while (ended) pause();
    }
  } parker;
  call();
  parker.ended = false;
}

}  // namespace

Unlocked::~Unlocked() {
  park_if_ended([&] { PyEval_RestoreThread(thread_); });
}

Executor Unlocked::executor(int threads, PyObject* progress) const {
  return Executor(threads, threads > ThreadPool::cpus(), [thread = thread_, progress](double done) {
    park_if_ended([&] {
      PyEval_RestoreThread(thread);
      if (PyErr_CheckSignals() == 0 && progress) {
        Py_XDECREF(PyObject_CallFunction(progress, "d", done));
      }
    });
    std::exception_ptr raised;
    if (PyErr_Occurred()) raised = std::make_exception_ptr(nanobind::python_error());
    PyEval_SaveThread();
    if (raised) std::rethrow_exception(raised);
  });
}

}  // namespace halftile::bindings

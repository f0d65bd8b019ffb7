"""Finding the OpenMP runtime that PyTorch calls, when the process may hold several."""

import ctypes

import torch


def entry_point() -> int:
    """The address of ``GOMP_parallel`` in PyTorch's runtime, or 0 if it has none.

    That is the runtime that its library is linked to, unless a preloaded one has taken its place.
    """
    for library in map(ctypes.CDLL, (torch._C.__file__, None)):
        if hasattr(library, "GOMP_parallel") and _is_called_by_pytorch(library):
            return ctypes.cast(library.GOMP_parallel, ctypes.c_void_p).value or 0
    return 0


def _is_called_by_pytorch(runtime: ctypes.CDLL) -> bool:
    """Whether PyTorch sees a change in the runtime's thread count. This starts no thread."""
    changed, before = torch.get_num_threads() + 1, runtime.omp_get_max_threads()
    runtime.omp_set_num_threads(changed)
    try:
        return torch.get_num_threads() == changed
    finally:
        runtime.omp_set_num_threads(before)

"""Which path a call took, and the caches that remember it."""

import sys

import halftile as ht
from halftile import cpu


def traced(function, *args, **kwargs):
    """The result of a call, and its one profile record."""
    with ht.profile() as profile:
        result = function(*args, **kwargs)
    assert len(profile.calls) == 1
    return result, profile.calls[0]


def kernel_of(call):
    """The registry's entry for the matmul kernel that a record names."""
    assert call.backend == "native"
    return next(kernel for kernel in cpu.MATMUL_KERNELS if kernel.name == call.kernel)


def caches():
    """Every `functools` cache at the top of one of the library's modules, by name."""
    return {
        f"{name}.{attribute}": value
        for name, module in list(sys.modules.items())
        if name.startswith("halftile.") and not name.startswith("halftile.cli")
        for attribute, value in vars(module).items()
        if hasattr(value, "cache_clear")
    }


def forget_plans():
    for cache in caches().values():
        cache.cache_clear()

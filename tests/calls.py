"""Which path a call took, and the caches that remember it."""

import math
import sys
from types import SimpleNamespace

import halftile as ht
from halftile import _core, cpu, tuning


def traced(function, *args, **kwargs):
    """The result of a call, and its one profile record."""
    with ht.profile() as profile:
        result = function(*args, **kwargs)
    assert len(profile.calls) == 1
    return result, profile.calls[0]


def kernel_of(call):
    """The registry's entry for the matmul kernel that a record names. oneDNN's have only types."""
    if call.backend in ("brgemm", "onednn"):
        dtype = call.kernel.removesuffix(f"_{call.backend}")
        return SimpleNamespace(a=dtype, b=dtype)
    assert call.backend == "native"
    return next(kernel for kernel in cpu.MATMUL_KERNELS if kernel.name == call.kernel)


def assert_served_as_set(call, backend):
    """Check a record against a back end's documented rules."""
    if call.op not in ("matmul", "linear", "gated_linear") or call.backend == "numpy":
        return
    *batch, m, n, k = call.shape

    def fits(rows):
        if backend == "brgemm":
            return min(rows, n, k) >= 32 and k % 32 == 0
        return rows > 1 and n > 0 and k > 0

    if call.backend == backend:
        assert fits(m * math.prod(batch)), call  # a batch with one right operand counts as rows
        return
    assert call.backend == "native", call
    assert call.reason.startswith(f"{backend} declines: "), call
    if fits(m) and 0 not in batch and "max_isa" not in call.reason:
        assert kernel_of(call).b == "bfloat16", call
        lacks_bf16 = "oneDNN" in call.reason and "avx512_bf16" not in cpu.report().features
        assert lacks_bf16 or "may not be rounded" in call.reason, call


def caches():
    """Every cache at the top of one of the library's modules, by name."""
    return {
        f"{name}.{attribute}": value
        for name, module in list(sys.modules.items())
        if name.startswith("halftile.") and not name.startswith(("halftile.cli", "halftile.io"))
        for attribute, value in vars(module).items()
        if hasattr(value, "cache_clear") and not isinstance(value, type)
    }


def forget_plans():
    for cache in caches().values():
        cache.cache_clear()
    _core.clear_plan_cache()
    tuning.describe_machine()

"""PyTorch's own product as a candidate for the tuner.

With many rows both libraries run near the CPU's ceiling, and which leads depends on the CPU and
the shape. So real calls are timed, and a shape is left to PyTorch where that proves faster.
"""

import functools
import time
from collections.abc import Callable

from torch import Tensor, are_deterministic_algorithms_enabled, float32, get_num_threads

from halftile import _core, config, cpu
from halftile.arrays import BF16
from halftile.gemm.packed import PackedWeight

# With fewer rows, reading packed weights wins. Less work is over before a timer can judge it.
_LEAST_ROWS = 32
_LEAST_WORK = 1 << 24

# The engine tunes its own config in its first calls, and a model that runs once loses nothing.
_ENGINE, _TORCH = range(2)
_WARM_UPS = [_ENGINE] * 24 + [_TORCH]


def tuner_for(op: str, x: Tensor, weight: Tensor, packed: PackedWeight) -> _core.Tuner | None:
    """The tuner of a call that PyTorch might run faster, and would run in the same types."""
    n, k = packed.shape
    size = x.numel()
    if size < _LEAST_ROWS * k or size * n < _LEAST_WORK or x.dtype is not weight.dtype:
        return None
    is_bf16 = packed.dtype == BF16
    if is_bf16 == (weight.dtype is float32) or are_deterministic_algorithms_enabled():
        return None
    rows = (size // k - 1).bit_length()
    return _tuner(config.current(), is_bf16, op, rows, n, k, get_num_threads())


@functools.lru_cache(maxsize=1024)
def _tuner(settings: config.Settings, is_bf16: bool, *product: object) -> _core.Tuner | None:
    is_named = (
        settings.backend != "auto" or settings.max_isa or settings.precision == "require_bf16"
    )
    # Without BF16 instructions, one call of PyTorch's in BF16 takes as long as ten of ours.
    if is_named or not settings.autotune or (is_bf16 and not cpu.machine().has_bf16):
        return None
    return _core.Tuner(2, _WARM_UPS)


def run(
    tuner: _core.Tuner, x: Tensor, on_engine: Callable[[], Tensor], on_torch: Callable[[], Tensor]
) -> Tensor:
    """Make the call that the tuner asks for, and tell it the time."""
    candidate, start = tuner.next, time.perf_counter()
    result = on_torch() if candidate == _TORCH else on_engine()
    tuner.report(candidate, (time.perf_counter() - start) / x.numel())
    return result

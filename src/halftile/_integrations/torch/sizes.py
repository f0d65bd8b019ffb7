"""The sizes of input that are left to PyTorch, because halftile would be no faster.

The two libraries add in different orders. So the rule looks only at the shape, the types, the
settings and the CPU, and equal calls give equal bits.
"""

import functools
import math
import sys

from torch import Tensor, float32

from halftile import _core, config, cpu, system

FEWEST_ROWS = 32  # that `is_pytorchs` can say yes to, outside autocast

# Without BF16 instructions, PyTorch's BF16 product of this many rows takes longer than rounding
# the weight does.
_ROWS_TO_REPAY_ROUNDING = 8


def is_pytorchs(x: Tensor, weight: Tensor, autocast: bool, packed: bool) -> bool:
    """Whether PyTorch runs this call. `packed` says whether the layer keeps a packed copy."""
    if weight.dtype is not float32:
        return False
    rows = math.prod(x.shape[:-1])
    if autocast:
        # PyTorch can keep its rounded weight from call to call, and we would round it at each.
        loses = not packed and (rows < _ROWS_TO_REPAY_ROUNDING or _has_bf16())
    else:
        loses = rows >= _rows_for_blas(packed)
    return loses and _is_left_open(config.current())


@functools.cache
def _rows_for_blas(packed: bool) -> float:
    """From how many rows of float32 PyTorch's BLAS is level with halftile, or ahead."""
    name = system.cpu_model()
    if sys.platform == "darwin" and name.startswith("arm"):
        return FEWEST_ROWS  # only Apple's BLAS can use the matrix unit of Apple's CPUs
    if packed:
        return math.inf
    # Both now pack the weight at each call, and then run near the CPU's ceiling. But PyTorch's BLAS
    # is MKL, which takes longer to get there on AMD's CPUs, and is not tuned for their AVX-512.
    if "AMD" in name:
        return math.inf if "avx512f" in _core.cpu_features() else 1024
    return 512


@functools.cache
def _has_bf16() -> bool:
    return any(kernel.a == "bfloat16" for kernel in cpu.usable(cpu.MATMUL_KERNELS, None))


def _is_left_open(settings: config.Settings) -> bool:
    """Whether the user has asked for nothing that PyTorch would ignore."""
    return (settings.backend, settings.precision, settings.max_isa) == ("auto", "strict", None)

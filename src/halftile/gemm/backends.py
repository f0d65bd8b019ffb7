"""Which products the oneDNN back ends take, and why they decline the others."""

import functools

import numpy as np

from halftile import _core, cpu
from halftile.arrays import BF16, Dtype
from halftile.gemm.recipes import Recipe

_BRGEMM_UNIT = 32

# What each back end calls the core's zones: convert, pack, jit, multiply and finish.
ZONES = {
    "native": ("convert", "pack", None, "multiply", None),
    "brgemm": ("convert", "pack", "jit", "brgemm", None),
    "onednn": ("convert", "reorder", "jit", "primitive", "epilogue"),
}


def objection(
    backend: str,
    kernel: _core.MatmulKernel,
    a: Dtype,
    sizes: tuple[int, int, int],
    max_isa: str | None,
) -> str | None:
    """Which of our rules makes a back end decline, if any. It would multiply in `kernel.b`."""
    m, n, k = sizes
    if kernel.b == "bfloat16" and kernel.a != "bfloat16" and a != BF16:
        return "it takes two float32 or two BF16 operands, and float32 may not be rounded"
    if backend == "brgemm" and (min(sizes) < _BRGEMM_UNIT or k % _BRGEMM_UNIT):
        return f"it needs M, N and K of at least {_BRGEMM_UNIT}, and K a multiple of it"
    if m < 2 or not n or not k:
        return "it needs M above 1, and no empty operand"
    if cpu.usable(cpu.ALL_KERNELS, max_isa) != cpu.usable(cpu.ALL_KERNELS, None):
        return f"oneDNN cannot be held to a max_isa of {max_isa}"
    return None


@functools.lru_cache(maxsize=32)
def refusal(backend: str, kernel: _core.MatmulKernel) -> str | None:
    """What oneDNN says to a small product, which is the one way to learn what it has here."""
    a = np.zeros((_BRGEMM_UNIT, _BRGEMM_UNIT), kernel.b)
    recipe = Recipe(*a.shape, _BRGEMM_UNIT, backend=backend)
    try:
        _core.multiply(kernel, recipe, a, a, None, a.copy(), None, 1, 0, False, 1, False)
    except _core.BackendError as error:
        return str(error)
    return None

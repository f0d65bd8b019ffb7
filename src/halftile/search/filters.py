"""The filter kernels that are worth trying on this CPU. `plans` chooses among them."""

import functools
import math
from typing import NamedTuple

import numpy as np

from halftile import _core, cpu
from halftile.config import Settings

Filter = _core.FilterKernel

# Up to here the threshold test outweighs the product, so a narrow type gains nothing.
FEW_COLUMNS = 16

_SIGNIFICANT_BITS = {"float32": 24, "bfloat16": 9}
_MMLA_GAIN = 1.3  # Arm's matrix kernels spend a third of their time on shuffles
_COARSER_GAIN = 1.15  # in peak rate, for coarser codes of one size to repay their extra hits
_SMALLER_GAIN = 0.75  # smaller codes may be slower, since one query runs at memory's speed


def code_size(kernel: Filter) -> int:
    return np.dtype(kernel.b).itemsize


def _bits(kernel: Filter) -> float:
    """Roughly, the precision of a pair of codes."""
    if kernel.b == "int8":
        return math.log2(kernel.a_levels * kernel.b_levels)
    return sum(_SIGNIFICANT_BITS[operand] for operand in (kernel.a, kernel.b))


def describe(kernel: Filter) -> str:
    narrowed = {90: " with 7-bit codes", 15: " with 4-bit codes"}
    return f"{kernel.b} filter{narrowed.get(kernel.b_levels, '')}"


def _gives_way(newer: Filter, older: Filter) -> bool:
    """Whether a kernel is slower than an older one for the same codes.

    Only Arm's matrix instructions can be. They have twice the dot product's rate on some CPUs and
    less than its rate on others.
    """
    return newer.name.endswith("mmla") and newer.rate < _MMLA_GAIN * older.rate


class Candidates(NamedTuple):
    filters: tuple[Filter, ...]  # from the fastest to the finest
    note: str  # what the settings had to do with it


@functools.lru_cache(maxsize=256)
def candidates(columns: int, settings: Settings) -> Candidates:
    """The filters worth trying for rows of this width."""
    usable = cpu.usable(cpu.FILTER_KERNELS, settings.max_isa)
    note = ""
    if settings.precision == "require_bf16":
        for kernel in usable:
            if kernel.a == "bfloat16":
                return Candidates((kernel,), "require_bf16: ")
        note = "require_bf16 runs as strict: no BF16 instructions are usable; "

    newest: dict[tuple[str, str, int, int], Filter] = {}
    for kernel in usable:
        if kernel.b_bits > 8 or (kernel.b_bits == 8 and columns <= _core.MAX_INTEGER_COLUMNS):
            codes = (kernel.a, kernel.b, kernel.a_levels, kernel.b_levels)
            if codes not in newest or _gives_way(newest[codes], kernel):
                newest[codes] = kernel
    finest, *coarser = sorted(newest.values(), key=_bits, reverse=True)
    kept = [finest]
    for kernel in coarser if columns > FEW_COLUMNS else ():
        gain = _SMALLER_GAIN if code_size(kernel) < code_size(kept[-1]) else _COARSER_GAIN
        if kernel.rate > gain * kept[-1].rate:
            kept.append(kernel)
    return Candidates(tuple(reversed(kept)), note)


def coarsest(settings: Settings) -> Filter | None:
    """The kernel with 4-bit rows, if one is usable."""
    usable = cpu.usable(cpu.FILTER_KERNELS, settings.max_isa)
    return next((kernel for kernel in usable if kernel.b_bits == 4), None)

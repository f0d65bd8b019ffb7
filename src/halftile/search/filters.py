"""The choice of filter. It changes how long a search takes, and never what it finds.

A coarse filter multiplies faster, but lets more rows through to be measured. Which wins depends on
the data, so the fastest is tried on a few rows first, and a finer one only if that could pay.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from halftile import _core, cpu
from halftile.arrays import Array
from halftile.config import Settings
from halftile.search import costs
from halftile.search.results import empty_neighbors

Filter = _core.FilterKernel

# Of the margins that make the filter safe. Only a test of the margins themselves changes it.
MARGIN_WIDTH = 1.0

# Up to here the threshold test outweighs the product, so a narrow type gains nothing.
_FEW_COLUMNS = 16

_TRIAL_QUERIES = 24
_FEWEST_TRIAL_ROWS = 1024

# Rough seconds on one core. They need only be right to within a factor of two.
_BUILD_PER_VALUE = 1.2e-9


def code_size(kernel: Filter) -> int:
    return np.dtype(kernel.b).itemsize


def _bits(kernel: Filter) -> float:
    """Roughly, the precision of a pair of codes."""
    if kernel.b == "int8":
        return math.log2(kernel.a_levels * kernel.b_levels)
    return sum({"float32": 24, "bfloat16": 9}[operand] for operand in (kernel.a, kernel.b))


def _describe(kernel: Filter) -> str:
    return f"{kernel.b} filter" + (" with 7-bit codes" if 0 < kernel.b_levels < 127 else "")


def _gives_way(newer: Filter, older: Filter) -> bool:
    """Whether a kernel is slower than an older one for the same codes.

    Only Arm's matrix instructions can be. They have twice the dot product's rate on some CPUs and
    less than its rate on others, and their kernels spend a third of their time on shuffles.
    """
    return newer.name.endswith("mmla") and cpu.rate(newer) < 1.3 * cpu.rate(older)


class Ladder(NamedTuple):
    filters: tuple[Filter, ...]  # from the fastest to the finest
    note: str  # what the settings had to do with it


@functools.lru_cache(maxsize=256)
def ladder(columns: int, settings: Settings) -> Ladder:
    """The filters worth trying for rows of this width."""
    usable = cpu.usable(cpu.FILTER_KERNELS, settings.max_isa)
    note = ""
    if settings.precision == "require_bf16":
        for kernel in usable:
            if kernel.a == "bfloat16":
                return Ladder((kernel,), "require_bf16: ")
        note = "require_bf16 runs as strict: no BF16 instructions are usable; "

    newest: dict[tuple[str, str, int, int], Filter] = {}
    for kernel in usable:
        if kernel.b != "int8" or columns <= _core.MAX_INTEGER_COLUMNS:
            codes = (kernel.a, kernel.b, kernel.a_levels, kernel.b_levels)
            if codes not in newest or _gives_way(newest[codes], kernel):
                newest[codes] = kernel
    finest, *coarser = sorted(newest.values(), key=_bits, reverse=True)
    rungs = [finest]
    for kernel in coarser if columns > _FEW_COLUMNS else ():
        # A smaller copy is worth having at the same rate, since one query runs at memory's speed.
        gain = 0.75 if code_size(kernel) < code_size(rungs[-1]) else 1.15
        if cpu.rate(kernel) > gain * cpu.rate(rungs[-1]):
            rungs.append(kernel)
    return Ladder(tuple(reversed(rungs)), note)


class Built(NamedTuple):
    segment: _core.Segment
    rows: int
    reason: str


class _Trial(NamedTuple):
    """Seconds for one query, for each row of the segment."""

    sweep: float
    waste: float  # what a perfect filter would save


class Builder:
    """Builds segments. Each starts from the filter that served the one before.

    `queries` is how many will be searched, if that is known, and so what a rebuild can save.
    """

    def __init__(
        self,
        rungs: tuple[Filter, ...],
        metric: int,
        threads: int,
        k: int = 10,
        queries: float = math.inf,
    ) -> None:
        self._filters = rungs
        self._metric, self._threads, self._k, self._queries = metric, threads, k, queries

    def build(self, rows_for: Callable[[Filter], Array], first_id: int) -> Built:
        """`rows_for` gives the rows, and may give fewer for a filter whose copy is larger."""
        coarser: tuple[Filter, float] | None = None
        why = "the fastest here"
        while True:
            kernel, *finer = self._filters
            rows = rows_for(kernel)
            segment = _core.Segment(
                kernel, self._metric, rows, first_id, MARGIN_WIDTH, self._threads
            )
            worth_trying = len(rows) >= _FEWEST_TRIAL_ROWS and self._queries > 4 * _TRIAL_QUERIES
            if not worth_trying or not (finer or coarser):
                break
            trial = self._try(segment, rows)
            if coarser and sum(trial) > 1.2 * coarser[1]:
                self._filters, coarser = (coarser[0],), None
                why = "a finer one ruled out too little more"
            elif finer and self._could_pay(trial, kernel, finer[0], rows.shape[1]):
                self._filters, coarser = tuple(finer), (kernel, sum(trial))
                why = f"the {_describe(kernel)} let too many rows through in a sample"
            else:
                break
            del segment, rows  # never hold two
        return Built(segment, len(rows), f"{_describe(kernel)}, {why}")

    def _try(self, segment: _core.Segment, rows: Array) -> _Trial:
        count, columns = rows.shape
        picks = np.random.default_rng(0).integers(count, size=_TRIAL_QUERIES)
        k = min(self._k + 1, count)  # each finds itself
        found = empty_neighbors(len(picks), k)
        pairs, hits, survivors = _core.nearest(
            [segment], rows[picks], *found, False, -1, None, self._threads, None
        )
        # Even a perfect filter passes each row that is among the best so far.
        unavoidable_hits = found.indices.size * (1 + math.log(count / k))
        waste = max(hits - unavoidable_hits, 0) * costs.HIT
        waste += (survivors - found.indices.size) * costs.measure(columns)
        sweep = pairs * columns / cpu.rate(segment.filter)
        return _Trial(sweep / (len(picks) * count), waste / (len(picks) * count))

    def _could_pay(self, trial: _Trial, kernel: Filter, finer: Filter, columns: int) -> bool:
        slower = trial.sweep * (cpu.rate(kernel) / cpu.rate(finer) - 1)
        larger = trial.sweep * 0.25 * (code_size(finer) > code_size(kernel))
        rebuild = columns * _BUILD_PER_VALUE / self._queries
        return 0.75 * trial.waste > slower + larger + rebuild

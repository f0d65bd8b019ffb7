"""Whether to give a segment a screen. It changes how long a search takes, and never what it finds.

A screen tests pairs on a few principal columns first. It pays when rows vary in few directions and
the queries are many. The checks below go from the cheapest to the dearest.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from halftile import _core, cpu
from halftile.arrays import F32, Array
from halftile.gemm import policy
from halftile.search import costs, filters, inputs
from halftile.search.call import SearchCall
from halftile.search.queries import Queries

# True or False overrules the choice. Only tests and benchmarks set it.
FORCED: bool | None = None

Wants = tuple[Array, Array]  # some of the queries, and the highest cost that each wants

_FEW_QUERIES = 100  # these cannot repay projecting the rows
_WIDEST = 4096
_TERMS_BYTES = 16  # for each row, beside its codes

# A search must be this many times dearer than fitting a projection, which may be in vain.
_FITS_PER_SEARCH = 25

# Marked panels come one at a time and with ragged tiles, and their hits had to be listed.
_MARKED_PANEL = 1.5


def consider(
    call: SearchCall, segment: _core.Segment, queries: float, sample: Callable[[], Wants]
) -> None:
    """Add a screen if it would repay its making over this many queries, and record the outcome."""
    if _may_pay(call, segment, queries):
        try:
            with call.zone("build"):
                if projection := _fit(call, segment, queries, sample):
                    segment.add_screen(projection, 1 if FORCED else 1 / _MARKED_PANEL, call.threads)
        except MemoryError:
            call.note("no memory for a screen")
    if segment.screen_columns:
        call.note(f"screened on {segment.screen_columns} principal columns")


def consider_for_radius(
    call: SearchCall,
    segments: Sequence[_core.Segment],
    queries: Queries,
    radius: float,
    *,
    triangle: bool = False,
) -> None:
    """As `consider`. In a `triangle` each query meets half the rows."""

    def wants() -> Wants:
        sample = queries.sample()
        return sample, np.full(len(sample), radius)

    for segment in segments:
        consider(call, segment, len(queries) / (2 if triangle else 1), wants)


def size(segment: _core.Segment) -> int:
    """The bytes that a screen would add."""
    return segment.shape[0] * (_width(segment) * filters.code_size(segment.filter) + _TERMS_BYTES)


def _width(segment: _core.Segment) -> int:
    """About a sixteenth of the columns. The time changes little from half that to twice."""
    step = math.lcm(16, segment.filter.k_step)
    return step * max(round(min(segment.shape[1] / 16, 128) / step), 1)


def _multiplier(call: SearchCall) -> _core.MatmulKernel:
    return policy.fma_kernel(F32, call.settings.max_isa)


def _sweep_seconds(segment: _core.Segment, queries: float) -> float:
    rows, columns = segment.shape
    return queries * rows * costs.pair(segment.filter, columns)


def _fit_seconds(call: SearchCall, segment: _core.Segment) -> float:
    """The products on the sample, and the serial work, during which the other threads wait."""
    width, columns = _width(segment), segment.shape[1]
    serial = columns * (3000 * costs.READ_PER_VALUE + width**2 * 1e-9)
    return 5000 * columns * width / cpu.rate(_multiplier(call)) + call.threads * serial


def _may_pay(call: SearchCall, segment: _core.Segment, queries: float) -> bool:
    """What the shapes alone can tell."""
    if queries <= (0 if FORCED else _FEW_QUERIES) or FORCED is False:
        return False
    if segment.screen_columns or inputs.METRICS[segment.metric] == "dot":
        return False
    rows, columns = segment.shape
    return FORCED or (
        columns <= _WIDEST
        and 6 * size(segment) <= rows * columns * filters.code_size(segment.filter)
        and _sweep_seconds(segment, queries) > _FITS_PER_SEARCH * _fit_seconds(call, segment)
    )


def _fit(
    call: SearchCall, segment: _core.Segment, queries: float, sample: Callable[[], Wants]
) -> _core.Projection | None:
    """A projection that proves worth using on a sample, if there is one."""
    (rows, columns), width, multiplier = segment.shape, _width(segment), _multiplier(call)
    if FORCED:
        return _core.Projection(segment, width, multiplier, call.threads)
    if width * segment.concentration() < 0.5**2:  # so they hold under half the variance
        call.note("no screen: the rows vary in too many directions")
        return None

    wants, whole = sample(), _sweep_seconds(segment, queries)
    reached = segment.share_met(None, *wants)
    if reached * whole <= _FITS_PER_SEARCH * _fit_seconds(call, segment):
        call.note("no screen: the boxes rule out enough")
        return None

    projection = _core.Projection(segment, width, multiplier, call.threads)
    passed = segment.share_met(projection, *wants)
    making = (rows + queries) * columns * (costs.READ_PER_VALUE + width / cpu.rate(multiplier))
    screening = reached * queries * rows * costs.pair(segment.filter, width)
    if making + screening + _MARKED_PANEL * passed * whole < 0.8 * reached * whole:
        return projection
    call.note("no screen: it would save too little, by a sample")
    return None

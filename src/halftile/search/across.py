"""DBSCAN's steps on the pairs that have one row in each of two blocks.

The blocks are readable, and their values have been checked. An array of counts or of groups has an
entry for each of `rows` and then for each of `others`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from halftile import _core
from halftile.arrays import Array
from halftile.search import inputs
from halftile.search.call import SearchCall
from halftile.search.planner import Planner
from halftile.search.queries import Queries
from halftile.search.segments import Work

_OP = "dbscan"


def count(
    rows: Array, others: Array, counts: NDArray[np.int64], eps: float, min_samples: int, metric: str
) -> None:
    """Add the neighbours in the other block to `counts`, which are exact below `min_samples`."""
    _sweep(_core.count_across, rows, others, eps, metric, min_samples, counts)


def link(
    rows: Array, others: Array, groups: NDArray[np.int64], eps: float, metric: str
) -> NDArray[np.int64]:
    """For each group of connected core rows, the lowest group that it is connected to."""
    lowest = np.arange(groups.max(initial=-1) + 1)
    _sweep(_core.link_across, rows, others, eps, metric, groups, lowest)
    return lowest


def _sweep(
    step: Callable[..., Any], rows: Array, others: Array, eps: float, metric: str, *arguments: Any
) -> None:
    if not (len(rows) and len(others)):
        return
    with SearchCall(_OP, (len(others), *rows.shape)) as call:
        planner = Planner(call, inputs.metric_code(_OP, metric), rows.shape[1])
        work = Work(Queries(_OP, [others], own=False), radius=eps)
        with call.zone("build"):
            segment = planner.build(lambda _: rows, 0, work)
        planner.prepare([segment], work)
        with call.zone("search"):
            call.count(step(segment, others, eps, *arguments, call.threads))

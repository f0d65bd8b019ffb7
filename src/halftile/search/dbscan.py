"""DBSCAN by a sweep of the rows. `halftile.cluster.DBSCAN` is its public face."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from halftile import _core
from halftile.arrays import F64, as_array
from halftile.search import inputs
from halftile.search.call import SearchCall
from halftile.search.planner import Planner
from halftile.search.queries import Queries
from halftile.search.segments import Work

_OP = "dbscan"


class Clusters(NamedTuple):
    labels: NDArray[np.int64]  # -1 for noise
    core: NDArray[np.bool_]


def dbscan(
    data: Any,
    eps: float,
    min_samples: int,
    *,
    metric: str = "euclidean",
    weights: Any = None,
    counts: NDArray[np.int64] | None = None,
) -> Clusters:
    """Label rows as scikit-learn does. A Euclidean pair is inside when its sum is <= eps**2.

    Without `weights`, `counts` is filled with the number of each row's neighbours, itself included.
    A count is exact if it is below `min_samples`.
    """
    code = inputs.metric_code(_OP, metric)
    rows = inputs.readable(_OP, "data", inputs.as_data(_OP, "data", data))
    eps = inputs.checked_radius(_OP, "eps", eps, metric)
    count, columns = rows.shape
    if metric == "dot":
        raise ValueError("dbscan: dot is not a distance; use cosine")
    if min_samples < 1:
        raise ValueError(f"dbscan: min_samples is {min_samples}; it must be at least 1")
    if count > _core.MAX_SEGMENT_ROWS:
        raise ValueError(f"dbscan: data has {count} rows; the most is {_core.MAX_SEGMENT_ROWS}")
    if weights is not None:
        weights = np.require(as_array(weights, _OP, "weights"), F64, ["C", "A"])
        if weights.shape != (count,) or not np.isfinite(weights).all():
            raise ValueError(f"dbscan: weights must be {count} finite numbers, one for each row")

    found = Clusters(np.empty(count, np.int64), np.empty(count, np.bool_))
    with (
        SearchCall(_OP, (count, count, columns)) as call,
        inputs.naming_bad_values(_OP, metric, data=rows),
    ):
        planner = Planner(call, code, columns)
        work = Work(Queries(_OP, [rows], own=True), radius=eps, repeats=0.5)
        with call.zone("build"):
            segment = planner.build(lambda _: rows, 0, work)
        planner.prepare([segment], work)
        needed = min(int(min_samples), np.iinfo(np.int64).max)
        with call.zone("search"):
            work_done = _core.dbscan(
                segment,
                eps,
                needed,
                labels=found.labels,
                core=found.core,
                weights=weights,
                counts=counts,
                threads=call.threads,
                progress=call.progress(),
            )
        call.count(work_done)
    return found

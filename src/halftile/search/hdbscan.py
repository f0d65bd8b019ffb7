"""HDBSCAN on the search engine. `halftile.cluster.HDBSCAN` is its public face."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from halftile import _core
from halftile.arrays import Array
from halftile.search import inputs
from halftile.search.call import SearchCall
from halftile.search.nearest import NearestSearch
from halftile.search.planner import Planner
from halftile.search.queries import Queries
from halftile.search.segments import Work

_OP = "hdbscan"

# A step of single linkage, as scikit-learn stores it. Of n rows, step i makes node n + i.
MERGE = np.dtype(
    [("left_node", "i8"), ("right_node", "i8"), ("value", "f8"), ("cluster_size", "i8")]
)

# Neighbours past the core distance. They prove edges that would otherwise need a sweep.
_SPARE_NEIGHBORS = 3


class Clusters(NamedTuple):
    labels: NDArray[np.int64]  # -1 for noise
    probabilities: NDArray[np.float64]


def single_linkage(
    data: Any, min_samples: int, *, metric: str = "euclidean", alpha: float = 1.0
) -> Array:
    """The merges of the rows under mutual reachability: max(core, core, distance / alpha)."""
    code = inputs.metric_code(_OP, metric)
    rows = inputs.readable(_OP, "data", inputs.as_data(_OP, "data", data))
    count, columns = rows.shape
    if metric == "dot":
        raise ValueError("hdbscan: dot is not a distance; use cosine")
    if not 2 <= count <= _core.MAX_SEGMENT_ROWS:
        raise ValueError(f"hdbscan: data has {count} rows; it needs 2 to {_core.MAX_SEGMENT_ROWS}")
    if not 1 <= min_samples <= count:
        raise ValueError(f"hdbscan: min_samples is {min_samples}; it must be 1 to {count}")

    k = min(min_samples - 1 + _SPARE_NEIGHBORS, count - 1)
    with (
        SearchCall(_OP, (count, count, columns)) as call,
        inputs.naming_bad_values(_OP, metric, data=rows),
    ):
        planner, work = Planner(call, code, columns), Work(Queries(_OP, [rows], own=True), k)
        with call.zone("build"):
            segment = planner.build(lambda _: rows, 0, work)
        search = NearestSearch(planner, work, [rows])
        with call.stage(0, 0.6):
            search.visit([segment])
        merges = np.empty(count - 1, MERGE)
        with call.stage(0.6, 1), call.zone("tree"):
            counts = _core.single_linkage(
                segment, *search.found, min_samples, alpha, merges, call.threads, call.progress()
            )
        call.count(counts)
    return merges


def select_clusters(
    merges: Array,
    min_cluster_size: int,
    *,
    method: str = "eom",
    allow_single_cluster: bool = False,
    epsilon: float = 0.0,
    max_cluster_size: int | None = None,
) -> Clusters:
    """Condense the hierarchy and choose its clusters, as scikit-learn does."""
    count = len(merges) + 1
    sizes = min(min_cluster_size, count + 1), min(max_cluster_size or count, count)
    found = Clusters(np.empty(count, np.int64), np.empty(count))
    _core.select_clusters(merges, *sizes, method == "leaf", allow_single_cluster, epsilon, *found)
    return found

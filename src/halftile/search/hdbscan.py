"""HDBSCAN by exact search. `halftile.cluster.HDBSCAN` is its public face."""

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
    data: Any,
    min_samples: int,
    *,
    metric: str = "euclidean",
    alpha: float = 1.0,
    core_distances: Array | None = None,
) -> Array:
    """The merges of the rows under mutual reachability: max(core, core, distance / alpha).

    Each row's core distance is written to `core_distances`, if that is given.
    """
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
        planner = Planner(call, code, columns)
        work = Work(Queries(_OP, [rows], own=True), k, needs_boxes=True)
        with call.zone("build"):
            segment = planner.build(lambda _: rows, 0, work)
        search = NearestSearch(planner, work, [rows])
        with call.stage(0, 0.6):
            search.visit([segment])
        if core_distances is not None:
            core_distances[:] = search.found.distances[:, min_samples - 2] if min_samples > 1 else 0
        merges = np.empty(count - 1, MERGE)
        with call.stage(0.6, 1), call.zone("tree"):
            counts = _core.single_linkage(
                segment,
                *search.found,
                min_samples=min_samples,
                alpha=alpha,
                merges=merges,
                threads=call.threads,
                progress=call.progress(),
            )
        call.count(counts)
    return merges


class CondensedTree:
    """A hierarchy with its clusters, which are chosen as scikit-learn chooses them."""

    def __init__(
        self,
        merges: Array,
        min_cluster_size: int,
        *,
        method: str = "eom",
        allow_single_cluster: bool = False,
        epsilon: float = 0.0,
        max_cluster_size: int | None = None,
    ) -> None:
        self._count = count = len(merges) + 1
        selection = _core.Selection(
            min_cluster_size=min(min_cluster_size, count + 1),
            max_cluster_size=min(max_cluster_size or count, count),
            method=_core.SelectionMethod[method],
            allow_single_cluster=allow_single_cluster,
            epsilon=epsilon,
        )
        self._tree = _core.CondensedTree(merges, selection)

    def clusters(self) -> Clusters:
        """Those of the hierarchy's own rows."""
        return self.attached(np.arange(self._count), np.zeros(self._count))

    def attached(self, rows: Array, distances: Array) -> Clusters:
        """Those of new points, each of which joins one of the rows at some distance."""
        found = Clusters(np.empty(len(rows), np.int64), np.empty(len(rows)))
        self._tree.label(rows, distances, *found)
        return found

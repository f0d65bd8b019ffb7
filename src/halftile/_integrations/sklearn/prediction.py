"""HDBSCAN's clusters for rows that it was not fitted on.

A new row is attached to the fitted row that is nearest by mutual reachability, among twice
`min_samples` of its neighbours. It belongs to the cluster that holds that row at that distance.
"""

from typing import Any

import numpy as np
from sklearn.neighbors import NearestNeighbors

from halftile._integrations.sklearn.searches import KNeighborsSearch
from halftile.arrays import F64, Array
from halftile.search.hdbscan import Clusters, CondensedTree


class _Neighbors(KNeighborsSearch, NearestNeighbors):  # type: ignore[misc]
    """It keeps the rows, and searches them under any metric that HDBSCAN takes."""


class Predictor:
    """The arguments are plain values, which a pickle can hold. The rows are all finite."""

    def __init__(
        self,
        *,
        rows: Any,
        core_distances: Array | None,
        merges: Array,
        metric: Any,
        metric_params: dict[str, Any] | None,
        min_samples: int,
        alpha: float,
        is_brute: bool,
        selection: dict[str, Any],
    ) -> None:
        params = dict(metric_params or {})
        search = _Neighbors(metric=metric, p=params.pop("p", 2), metric_params=params or None)
        self._search = search.fit(rows)
        self.rows = search._fit_X
        if core_distances is None:
            core_distances = search.kneighbors(rows, min_samples)[0][:, -1].astype(F64)
        self.core_distances: Array = core_distances
        self._tree = CondensedTree(merges, **selection)
        self._min_samples, self._alpha = min_samples, alpha
        self._core_alpha = alpha if is_brute else 1

    def predict(self, queries: Any) -> Clusters:
        k = min(2 * self._min_samples, len(self.core_distances))
        distances, rows = self._search.kneighbors(queries, k)
        # The query does not count itself, so a copy of a fitted row gets that row's core distance.
        cores = np.maximum(self.core_distances[rows], distances[:, [self._min_samples - 1]])
        reach = np.maximum(cores / self._core_alpha, distances / self._alpha)
        nearest = np.arange(len(rows)), reach.argmin(axis=1)
        return self._tree.attached(rows[nearest], reach[nearest])

"""scikit-learn's HDBSCAN on the engine."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn import cluster
from sklearn.base import _fit_context

from halftile._integrations.sklearn import routing, validation
from halftile._integrations.sklearn.pickling import Versioned
from halftile._integrations.sklearn.routing import Fallback
from halftile.arrays import F64, Array
from halftile.search import hdbscan, inputs
from halftile.search.pairwise import pairwise_distances

_INFINITE, _MISSING = -2, -3
_DISTANCES_AT_ONCE = 1 << 22


class HDBSCAN(Versioned, cluster.HDBSCAN):  # type: ignore[misc]
    """Cluster by a hierarchy of densities, exactly and in memory that is linear in the rows.

    The parameters and attributes are those of `sklearn.cluster.HDBSCAN`, and so are the labels,
    except where edges of equal weight decide them. The engine takes dense data under the euclidean,
    sqeuclidean, cosine and haversine metrics. It ignores `leaf_size`, never writes to the data, and
    uses every thread unless `n_jobs` asks for fewer. Everything else goes to scikit-learn, and
    `halftile.profile` says why.

    Examples
    --------
    >>> from halftile.cluster import HDBSCAN
    >>> HDBSCAN(min_cluster_size=2, copy=True).fit_predict([[0], [1], [5], [6], [20]])
    array([ 0,  0,  1,  1, -1])
    """

    __module__ = "halftile.cluster"
    labels_: Array

    @_fit_context(prefer_skip_nested_validation=False)  # type: ignore[untyped-decorator]
    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the rows of X.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (rows, columns)
            Or the distances between the rows, under ``metric="precomputed"``. A row with infinity
            gets the label -2, and one with NaN gets -3.
        y : ignored

        Returns
        -------
        self
        """
        metric = self._engine_metric()
        if isinstance(metric, Fallback):
            return self._fit_in_sklearn(X, metric)
        data = validation.checked(self, X)
        rows = routing.engine_rows(data, "data", metric)
        if isinstance(rows, Fallback):
            return self._fit_in_sklearn(X, rows)
        if self.copy == "warn":
            warnings.warn(
                "The default value of `copy` will change from False to True in 1.10. Set `copy` to "
                "either value to silence this warning.",
                FutureWarning,
                stacklevel=3,
            )
        finite = np.concatenate([np.isfinite(part).all(axis=1) for _, part in inputs.blocks(rows)])
        kept = rows if finite.all() else rows[finite]
        if len(kept) == 0:
            return self._fit_in_sklearn(X, Fallback("no row is finite"))  # which is an error there
        with routing.threads(self.n_jobs):
            self._cluster(kept, metric)
            if self.store_centers:
                self._store_centers(kept, metric)
        if kept is not rows:
            self._put_back(rows, finite)
        validation.remember_features(self, X, data.shape[1])
        return self

    def _engine_metric(self) -> str | Fallback:
        params = dict(self.metric_params or {})
        p = params.pop("p", 2) if self.metric == "minkowski" else 2
        metric = routing.engine_metric(self.metric, p, params)
        if metric in ("cosine", "sqeuclidean") and self.algorithm.endswith("tree"):
            return Fallback(f"a {self.algorithm} has no {metric} metric")  # which is an error there
        if metric == "haversine" and (self.algorithm == "kd_tree" or self.store_centers):
            return Fallback("the engine has neither a kd_tree nor centres under haversine")
        return metric

    def _cluster(self, rows: Array, metric: str) -> None:
        samples = int(self.min_cluster_size if self.min_samples is None else self.min_samples)
        if len(rows) == 1:
            raise ValueError("n_samples=1 while HDBSCAN requires more than one sample")
        if samples > len(rows):
            raise ValueError(
                f"min_samples ({samples}) must be at most the number of samples in X ({len(rows)})"
            )
        # Without a tree, scikit-learn divides the core distances by alpha too.
        brute = self.algorithm == "brute" or metric in ("cosine", "sqeuclidean")
        alpha = float(self.alpha)
        merges = hdbscan.single_linkage(rows, samples, metric=metric, alpha=1 if brute else alpha)
        if brute:
            merges["value"] /= alpha
        self._single_linkage_tree_ = merges
        self.labels_, self.probabilities_ = hdbscan.select_clusters(
            merges,
            int(self.min_cluster_size),
            method=self.cluster_selection_method,
            allow_single_cluster=bool(self.allow_single_cluster),
            epsilon=float(self.cluster_selection_epsilon),
            max_cluster_size=self.max_cluster_size,
        )

    def _store_centers(self, rows: Array, metric: str) -> None:
        order = np.argsort(self.labels_, kind="stable")
        clusters = np.split(order, np.cumsum(np.bincount(self.labels_ + 1)))[1:-1]
        centroids, medoids = np.empty((2, len(clusters), rows.shape[1]))
        for label, members in enumerate(clusters):
            points, strengths = rows[members].astype(F64), self.probabilities_[members]
            centroids[label] = np.average(points, axis=0, weights=strengths)
            if self.store_centers != "centroid":
                medoids[label] = _medoid(points, strengths, metric)
        if self.store_centers != "medoid":
            self.centroids_ = centroids
        if self.store_centers != "centroid":
            self.medoids_ = medoids

    def _put_back(self, rows: Array, finite: Array) -> None:
        """Give the rows that were left out their labels, and merge them last, at infinity."""
        count, kept, others = len(rows), np.flatnonzero(finite), np.flatnonzero(~finite)
        labels, probabilities = np.empty(count, np.int32), np.empty(count)
        labels[kept], probabilities[kept] = self.labels_, self.probabilities_
        with np.errstate(all="ignore"):  # as in scikit-learn, both infinities together make NaN
            missing = np.isnan(rows[others].astype(F64).sum(axis=1))
        labels[others] = np.where(missing, _MISSING, _INFINITE)
        probabilities[others] = np.where(missing, np.nan, 0)
        self.labels_, self.probabilities_ = labels, probabilities

        merges = np.resize(self._single_linkage_tree_, count - 1)
        early, late = np.split(merges, [len(kept) - 1])
        nodes = np.concatenate([kept, count + np.arange(len(early))])
        for side in ("left_node", "right_node"):
            early[side] = nodes[early[side]]
        steps = np.arange(len(others))
        late["left_node"], late["right_node"] = others, nodes[-1] + steps
        late["value"], late["cluster_size"] = np.inf, len(kept) + 1 + steps
        self._single_linkage_tree_ = merges

    def _fit_in_sklearn(self, X: Any, why: Fallback) -> Self:
        with routing.handed_on(self, "fit", why.reason) as shape:
            super().fit(validation.for_sklearn(X))
            shape += (len(self.labels_), len(self.labels_), self.n_features_in_)
        return self


def _medoid(points: Array, weights: Array, metric: str) -> Array:
    """The point with the least weighted distance to the others, without their whole matrix."""
    step = max(_DISTANCES_AT_ONCE // len(points), 1)
    sums = [
        (pairwise_distances(points[at : at + step], points, metric=metric) * weights).sum(axis=1)
        for at in range(0, len(points), step)
    ]
    medoid: Array = points[np.concatenate(sums).argmin()]
    return medoid

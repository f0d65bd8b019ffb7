"""scikit-learn's clustering on exact search. Only the import changes."""

from halftile._integrations.sklearn import routing, validation

# isort: split
# The import above comes first, as it names the extra to install when scikit-learn is missing.

from typing import Any, Self

import numpy as np
from sklearn import cluster as _sklearn
from sklearn.base import _fit_context
from sklearn.neighbors import NearestNeighbors as _SklearnNeighbors
from sklearn.utils.validation import _check_sample_weight

from halftile._integrations.sklearn.hdbscan import HDBSCAN
from halftile._integrations.sklearn.kmeans import KMeans
from halftile._integrations.sklearn.pickling import Versioned
from halftile._integrations.sklearn.routing import Fallback
from halftile.search.dbscan import dbscan as _dbscan

__all__ = ["DBSCAN", "HDBSCAN", "KMeans"]

_SEARCH_PARAMETERS = ("algorithm", "leaf_size", "metric", "metric_params", "p", "n_jobs")


class DBSCAN(Versioned, _sklearn.DBSCAN):  # type: ignore[misc]
    """Cluster by density, with exact distances and in memory that is linear in the rows.

    The parameters, attributes and labels are those of `sklearn.cluster.DBSCAN`. halftile takes
    dense data under the euclidean, sqeuclidean, cosine and haversine metrics. It ignores
    `algorithm` and `leaf_size`, and uses every thread unless `n_jobs` asks for fewer. Everything
    else goes to scikit-learn, and `halftile.profile` says why.

    Examples
    --------
    >>> from halftile.cluster import DBSCAN
    >>> DBSCAN(eps=1, min_samples=2).fit_predict([[0], [1], [5], [6], [20]])
    array([ 0,  0,  1,  1, -1])
    """

    @_fit_context(prefer_skip_nested_validation=False)  # type: ignore[untyped-decorator]
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (rows, columns)
            Or the distances between the rows, under ``metric="precomputed"``.
        y : ignored
        sample_weight : array_like of shape (rows,), optional
            What each row counts for towards `min_samples`. It may be zero or negative.

        Returns
        -------
        self
        """
        metric = routing.native_metric(self.metric, self.p, self.metric_params)
        if isinstance(metric, Fallback):
            return self._fit_in_sklearn(X, sample_weight, metric)
        data = validation.checked(self, X)
        rows = routing.native_rows(data, "data", metric)
        if isinstance(rows, Fallback):
            return self._fit_in_sklearn(X, sample_weight, rows)
        weights = None if sample_weight is None else _check_sample_weight(sample_weight, data)
        self._check_search_parameters()
        with routing.threads(self.n_jobs), validation.naming_the_row(data):
            labels, core = _dbscan(rows, self.eps, self.min_samples, metric=metric, weights=weights)
        validation.remember_features(self, X, data.shape[1])
        self.labels_, self.core_sample_indices_ = labels, np.flatnonzero(core)
        self.components_ = data[core] if core.any() else np.empty((0, data.shape[1]))
        return self

    def _check_search_parameters(self) -> None:
        """scikit-learn's errors and warnings about these come from the estimator it fits inside."""
        parameters = {name: getattr(self, name) for name in _SEARCH_PARAMETERS}
        _SklearnNeighbors(**parameters).fit(np.zeros((1, 2)))

    def _fit_in_sklearn(self, X: Any, sample_weight: Any, why: Fallback) -> Self:
        with routing.handed_on(self, "fit", why.reason) as shape, validation.naming_the_row(X):
            super().fit(validation.for_sklearn(X), sample_weight=sample_weight)
            shape += (len(self.labels_), len(self.labels_), self.n_features_in_)
        return self

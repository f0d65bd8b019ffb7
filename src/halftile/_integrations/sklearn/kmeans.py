"""scikit-learn's KMeans on halftile."""

import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn import cluster
from sklearn.base import _fit_context
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import _check_sample_weight, _num_samples, check_is_fitted

from halftile import config
from halftile._integrations.sklearn import routing, validation
from halftile._integrations.sklearn.pickling import Versioned
from halftile._integrations.sklearn.routing import Fallback
from halftile.arrays import Array, Dtype
from halftile.search import kmeans
from halftile.search.pairwise import pairwise_distances


class KMeans(Versioned, cluster.KMeans):  # type: ignore[misc]
    """Cluster around means, giving each row exactly its nearest centre.

    The parameters and attributes are those of `sklearn.cluster.KMeans`. halftile takes dense
    data, and never copies it to centre it. Both values of `algorithm` run Lloyd's iterations, which
    Elkan's only shorten. Sparse data goes to scikit-learn, and `halftile.profile` says so.

    Examples
    --------
    >>> from halftile.cluster import KMeans
    >>> KMeans(2, init=[[0], [1]]).fit([[0], [1], [5], [6]]).cluster_centers_
    array([[0.5],
           [5.5]])
    """

    __module__ = "halftile.cluster"

    @_fit_context(prefer_skip_nested_validation=True)  # type: ignore[untyped-decorator]
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the centres.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (rows, columns)
        y : ignored
        sample_weight : array_like of shape (rows,), optional

        Returns
        -------
        self
        """
        data = validation.checked(self, X)
        rows = routing.native_rows(data, "data")
        if isinstance(rows, Fallback):
            self._hand_on(super().fit, rows, X, sample_weight=sample_weight)
            return self
        # It only compares the number of rows with n_clusters, and takes an unused variance.
        self._check_params_vs_input(np.zeros((min(len(rows), self.n_clusters), 1)))
        random, weights = check_random_state(self.random_state), _weights(sample_weight, data)
        dtype, k = kmeans.centre_dtype(data.dtype), int(self.n_clusters)
        with validation.naming_the_row(data), kmeans.coded(rows, k, weights) as coded:
            best = coded.cluster(
                lambda: self._first_centres(coded, dtype, random),
                self._n_init,
                self.max_iter,
                self.tol,
                print if self.verbose else None,
            )

        if (distinct := np.count_nonzero(np.bincount(best.labels))) < k:
            warnings.warn(
                f"Number of distinct clusters ({distinct}) found smaller than n_clusters ({k}). "
                "Possibly due to duplicate points in X.",
                ConvergenceWarning,
                stacklevel=3,
            )
        validation.remember_features(self, X, data.shape[1])
        self.labels_, self.cluster_centers_, self.inertia_, self.n_iter_ = best
        self._n_features_out, self._n_threads = k, config.current().thread_count()
        return self

    def _first_centres(
        self, coded: kmeans.CodedRows, dtype: Dtype, random: np.random.RandomState
    ) -> Array:
        rows, k, given = coded.rows, int(self.n_clusters), self.init
        if isinstance(given, str):
            if given == "random":
                shares = coded.weights / coded.weights.sum()
                chosen = random.choice(len(rows), k, replace=False, p=shares)
            else:
                chosen = coded.seeds(k, random)
            return rows[chosen].astype(dtype)
        if callable(given):
            # scikit-learn shows it the rows about their mean.
            mean = rows.mean(axis=0, dtype=dtype)
            given = given(rows.astype(dtype, copy=False) - mean, k, random_state=random)
        centres: Array = check_array(given, dtype=dtype, order="C")
        self._validate_center_shape(rows, centres)
        return centres + mean if callable(self.init) else centres

    def predict(self, X: Any) -> Any:
        """Give each row of X the number of its nearest centre, the lower one on a tie."""
        rows = self._rows(X)
        if isinstance(rows, Fallback):
            return self._hand_on(super().predict, rows, X)
        centres = self._centres()
        with validation.naming_the_row(rows), kmeans.coded(rows, len(centres)) as coded:
            return coded.nearest(centres)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Sum the rows' weighted squared distances to their nearest centres, and negate that."""
        rows = self._rows(X)
        if isinstance(rows, Fallback):
            return self._hand_on(super().score, rows, X, sample_weight=sample_weight)
        centres, weights = self._centres(), _weights(sample_weight, rows)
        with validation.naming_the_row(rows), kmeans.coded(rows, len(centres), weights) as coded:
            return -coded.inertia(centres, coded.nearest(centres))

    def transform(self, X: Any) -> Any:
        """Compute each row's distance to each centre, as `halftile.pairwise_distances` does."""
        return self._transform(X)

    def _transform(self, X: Any) -> Any:
        rows = self._rows(X)
        if isinstance(rows, Fallback):
            return self._hand_on(super()._transform, rows, self._check_test_data(X))
        with validation.naming_the_row(rows):
            return pairwise_distances(rows, self._centres())

    def _rows(self, X: Any) -> Array | Fallback:
        check_is_fitted(self, "cluster_centers_")
        rows = routing.native_rows(validation.checked(self, X), "data")
        validation.compare_features(self, X)
        return rows

    def _centres(self) -> Array:
        """Users may have replaced them."""
        centres: Array = check_array(
            self.cluster_centers_, dtype=[np.float64, np.float32], order="C"
        )
        return centres

    def _hand_on(self, method: Callable[..., Any], why: Fallback, X: Any, **options: Any) -> Any:
        with routing.handed_on(self, method.__name__.lstrip("_"), why.reason) as shape:
            result = method(X, **options)
            shape += (_num_samples(X), *self.cluster_centers_.shape)
        return result


def _weights(sample_weight: Any, data: Array) -> Array | None:
    return None if sample_weight is None else _check_sample_weight(sample_weight, data, dtype="f8")

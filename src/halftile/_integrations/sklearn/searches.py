"""`kneighbors` and `radius_neighbors` on halftile. The inherited methods are built on these."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from halftile._integrations.sklearn import results, routing, validation
from halftile._integrations.sklearn.base import NativeNeighbors
from halftile._integrations.sklearn.routing import Fallback
from halftile.arrays import Array
from halftile.search.inputs import checked_radius


class KNeighborsSearch(NativeNeighbors):
    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Find the nearest fitted rows to each query.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (queries, columns), optional
            By default the fitted rows, each leaving itself out.
        n_neighbors : int, optional
            By default the estimator's own.
        return_distance : bool

        Returns
        -------
        distances : ndarray of shape (queries, n_neighbors)
            Only with `return_distance`.
        indices : ndarray of shape (queries, n_neighbors)
            Nearest first. On halftile, the lower row comes first among equal distances.
        """
        check_is_fitted(self, "_fit_method")
        k: Any = self.n_neighbors if n_neighbors is None else n_neighbors
        queries: Array | Fallback | None
        if isinstance(k, Integral) and 1 <= int(k) <= self.n_samples_fit_ - (X is None):
            queries = self._queries(X)
        else:
            queries = Fallback(f"n_neighbors is {k}")  # scikit-learn raises its own error
        if isinstance(queries, Fallback):
            return self._hand_on(super().kneighbors, queries, X, n_neighbors, return_distance)
        assert self._index is not None
        with routing.threads(self.n_jobs), validation.naming_the_row(queries):
            distances, indices = self._index.search(queries, int(k))
        return (distances, indices) if return_distance else indices


class RadiusSearch(NativeNeighbors):
    def radius_neighbors(
        self,
        X: Any = None,
        radius: Any = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """Find the fitted rows within a radius of each query, those on the boundary included.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (queries, columns), optional
            By default the fitted rows, each leaving itself out.
        radius : float, optional
            By default the estimator's own.
        return_distance : bool
        sort_results : bool
            Whether to put the nearest first, which needs `return_distance`. Otherwise halftile
            gives them by row number.

        Returns
        -------
        distances : object ndarray of shape (queries,)
            Only with `return_distance`.
        indices : object ndarray of shape (queries,)
            Each holds one array for each query.
        """
        check_is_fitted(self, "_fit_method")
        if sort_results and not return_distance:
            raise ValueError("return_distance must be True if sort_results is True.")
        limit = self.radius if radius is None else radius
        queries = Fallback("each query has its own radius") if np.ndim(limit) else self._queries(X)
        if isinstance(queries, Fallback):
            options = (radius, return_distance, sort_results)
            return self._hand_on(super().radius_neighbors, queries, X, *options)
        assert self._index is not None
        limit = checked_radius("radius_neighbors", "radius", limit, self._index.metric)
        with routing.threads(self.n_jobs), validation.naming_the_row(queries):
            found = self._index._search_radius(queries, limit, on_sum=True)
        if not sort_results:
            found = results.in_row_order(found, self.n_samples_fit_)
        indices = results.ragged(found.indices, found.offsets)
        if return_distance:
            return results.ragged(found.distances, found.offsets), indices
        return indices

"""Fitting on the engine, which all the neighbours estimators share."""

import functools
from collections.abc import Callable
from typing import Any, Self

from scipy.sparse import issparse
from sklearn.neighbors._base import NeighborsBase
from sklearn.utils import get_tags
from sklearn.utils.validation import _num_samples, check_is_fitted

from halftile._integrations.sklearn import fitted, routing, validation
from halftile._integrations.sklearn.pickling import Versioned
from halftile._integrations.sklearn.routing import Fallback
from halftile.arrays import Array
from halftile.search.index import Index


class EngineNeighbors(Versioned, NeighborsBase):  # type: ignore[misc]
    """Goes before scikit-learn's class among an estimator's bases."""

    _index: Index | None
    _engine_metric: str | None
    _declined: str  # the fallback reason if there is no index, under the name that pickles hold
    _tree_options: dict[str, Any] | None

    @functools.cached_property
    def _tree(self) -> Any:
        """Built when scikit-learn's code first reads it, which the engine's calls never do."""
        if self._tree_options is None:
            return None
        rows = validation.for_sklearn(self._fit_X)
        return fitted.TREES[self._fit_method](rows, **self._tree_options)

    def _fit(self, X: Any, y: Any = None) -> Self:
        metric = routing.engine_metric(self.metric, self.p, self.metric_params)
        if isinstance(X, fitted.SOURCES):
            return self._fit_on_source(X, y, metric)
        if isinstance(metric, Fallback):
            return self._fit_in_sklearn(X, y, metric)
        if get_tags(self).target_tags.required:
            data, targets = validation.checked_with_targets(self, X, y)
        else:
            data, targets = validation.checked(self, X), None
        with validation.naming_the_row(data):
            index = self._build(data, metric)
        if isinstance(index, Fallback):
            return self._fit_in_sklearn(X, y, index)
        validation.remember_features(self, X, data.shape[1])
        return self._adopt(fitted.from_rows(self, data, metric), targets, index)

    def _fit_on_source(self, source: Any, y: Any, metric: str | Fallback) -> Self:
        found = fitted.from_source(source)
        if found.tree_options is not None and self.metric != "precomputed":
            # As in scikit-learn, a tree searches by its own metric, whatever this estimator's is.
            params = dict(found.tree_options)
            del params["leaf_size"]
            metric = routing.engine_metric(params.pop("metric"), 2, params)
        if isinstance(metric, Fallback):
            return self._adopt(found, y, metric)
        if getattr(source, "_engine_metric", None) == metric:
            return self._adopt(found, y, source._index)
        return self._adopt(found, y, self._build(found._fit_X, metric))

    def _fit_in_sklearn(self, X: Any, y: Any, why: Fallback) -> Self:
        with routing.handed_on(self, "fit", why.reason) as shape, validation.naming_the_row(X):
            super()._fit(validation.for_sklearn(X), y)
            shape += (0, *self._fit_X.shape)
        self._use(why)
        self._tree_options = None
        if self._fit_method in fitted.TREES:
            options = {"leaf_size": self.leaf_size, "metric": self.effective_metric_}
            self._tree_options = options | self.effective_metric_params_
        return self

    def _adopt(self, found: fitted.Fitted, y: Any, index: Index | Fallback) -> Self:
        super()._fit(found, y)
        self._use(index)
        self._tree_options = found.tree_options
        if found._tree is None:
            del self._tree  # which uncovers the property
        return self

    def _build(self, data: Any, metric: str) -> Index | Fallback:
        rows = routing.engine_rows(data, "data", metric)
        if isinstance(rows, Fallback):
            return rows
        with routing.threads(self.n_jobs):
            return Index(rows, metric=metric, copy=False)

    def _use(self, index: Index | Fallback) -> None:
        if isinstance(index, Fallback):
            self._index, self._engine_metric, self._declined = None, None, index.reason
        else:
            self._index, self._engine_metric, self._declined = index, index.metric, ""

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_engine_metric" in state:
            metric = self._engine_metric
            self._use(self._build(self._fit_X, metric) if metric else Fallback(self._declined))

    def _queries(self, X: Any) -> Array | Fallback | None:
        """The queries for the index. None stands for the fitted rows, as it does in `X`."""
        if self._index is None:
            return Fallback(self._declined)
        if X is None:
            return None
        queries = routing.engine_rows(validation.checked(self, X), "queries", self._engine_metric)
        if not isinstance(queries, Fallback):
            validation.compare_features(self, X)
        return queries

    def _hand_on(self, method: Callable[..., Any], why: Fallback, X: Any, *args: Any) -> Any:
        """Call one of scikit-learn's own methods."""
        with (
            routing.handed_on(self, method.__name__, why.reason) as shape,
            validation.naming_the_row(X),
        ):
            result = method(validation.for_sklearn(X), *args)
            shape += (self.n_samples_fit_ if X is None else _num_samples(X), *self._fit_X.shape)
        return result

    def _leaves_the_vote(self, X: Any) -> Fallback | None:
        """When scikit-learn searches it votes as well, so that ties fall just as they do there."""
        check_is_fitted(self, "_fit_method")
        why = self._queries(X) if self._index is None or issparse(X) else None
        return why if isinstance(why, Fallback) else None

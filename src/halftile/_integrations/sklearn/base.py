"""Fitting on halftile, which all the neighbours estimators share."""

import functools
from collections.abc import Callable
from copy import deepcopy
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.neighbors._base import NeighborsBase
from sklearn.utils import get_tags
from sklearn.utils.validation import _num_samples, check_is_fitted

from halftile._integrations.sklearn import fitted, ownership, routing, validation
from halftile._integrations.sklearn.pickling import Versioned
from halftile._integrations.sklearn.routing import Fallback
from halftile.arrays import Array
from halftile.search.index import Index


class NativeNeighbors(Versioned, NeighborsBase):  # type: ignore[misc]
    """Goes before scikit-learn's class among an estimator's bases."""

    _index: Index | None
    _engine_metric: str | None  # pickles store it under this name
    _declined: str  # the fallback reason if there is no index, under the name that pickles hold
    _tree_options: dict[str, Any] | None

    @functools.cached_property
    def _tree(self) -> Any:
        """Built when scikit-learn's code first reads it, which halftile's calls never do."""
        if self._tree_options is None:
            return None
        rows = validation.for_sklearn(self._fit_X)
        return fitted.TREES[self._fit_method](rows, **self._tree_options)

    def _fit(self, X: Any, y: Any = None) -> Self:
        self._fit_rows(X, y)
        if hasattr(self, "_y"):  # which in a regressor is the user's own array
            self._y: Any = deepcopy(self._y)
        return self

    def _fit_rows(self, X: Any, y: Any) -> Self:
        metric = routing.native_metric(self.metric, self.p, self.metric_params)
        if isinstance(X, fitted.SOURCES):
            return self._fit_on_source(X, y, metric)
        if isinstance(metric, Fallback):
            return self._fit_in_sklearn(X, y, metric)
        if get_tags(self).target_tags.required:
            data, targets = validation.checked_with_targets(self, X, y)
        else:
            data, targets = validation.checked(self, X), None
        with validation.naming_the_row(data):
            data, index = self._build(data, metric, copy=ownership.may_change(data, X))
        if isinstance(index, Fallback):
            return self._fit_in_sklearn(X, y, index)
        validation.remember_features(self, X, data.shape[1])
        return self._adopt(fitted.from_rows(self, data, metric), targets, index)

    def _fit_on_source(self, source: Any, y: Any, metric: str | Fallback) -> Self:
        found = fitted.from_source(source)
        if not isinstance(source, NativeNeighbors):
            _own_rows(found, source)
        if found.tree_options is not None and self.metric != "precomputed":
            # As in scikit-learn, a tree searches by its own metric, whatever this estimator's is.
            params = dict(found.tree_options)
            del params["leaf_size"]
            metric = routing.native_metric(params.pop("metric"), 2, params)
        if isinstance(metric, Fallback):
            return self._adopt(found, y, metric)
        if getattr(source, "_engine_metric", None) == metric:
            return self._adopt(found, y, source._index)
        return self._adopt(found, y, self._build(found._fit_X, metric)[1])

    def _fit_in_sklearn(self, X: Any, y: Any, why: Fallback) -> Self:
        with routing.handed_on(self, "fit", why.reason) as shape, validation.naming_the_row(X):
            super()._fit(validation.for_sklearn(X), y)
            shape += (0, *self._fit_X.shape)
        _own_rows(self, X)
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

    def _build(self, data: Any, metric: str, *, copy: bool = False) -> tuple[Any, Index | Fallback]:
        """The data or its `copy`, and an index of it. The index copies rows as it rounds them."""
        rows = routing.native_rows(data, "data", metric)
        if isinstance(rows, Fallback):
            return data, rows
        is_converted = not np.may_share_memory(rows, data)
        with routing.threads(self.n_jobs):
            index = Index(rows, metric=metric, copy=copy and not is_converted)
        if copy:
            data = data.copy() if is_converted else index._rows()
        return data, index

    def _use(self, index: Index | Fallback) -> None:
        if isinstance(index, Fallback):
            self._index, self._engine_metric, self._declined = None, None, index.reason
        else:
            self._index, self._engine_metric, self._declined = index, index.metric, ""

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_engine_metric" in state:
            metric = self._engine_metric
            self._use(self._build(self._fit_X, metric)[1] if metric else Fallback(self._declined))

    def _queries(self, X: Any) -> Array | Fallback | None:
        """The queries for the index. None stands for the fitted rows, as it does in `X`."""
        if self._index is None:
            return Fallback(self._declined)
        if X is None:
            return None
        queries = routing.native_rows(validation.checked(self, X), "queries", self._engine_metric)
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


def _own_rows(model: Any, given: Any) -> None:
    """Part the rows that scikit-learn's code has kept, and any tree of them, from the user's."""
    if ownership.may_change(model._fit_X, given):
        model._fit_X = model._fit_X.copy()
        if model._tree is not None:
            model._tree = ownership.tree_over(model._tree, model._fit_X)

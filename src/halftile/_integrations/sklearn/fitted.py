"""Fitted rows as scikit-learn's inherited code expects them, with a tree planned but not built."""

from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.metrics import DistanceMetric
from sklearn.neighbors import BallTree, KDTree
from sklearn.neighbors._base import NeighborsBase

TREES = {"kd_tree": KDTree, "ball_tree": BallTree}

# What scikit-learn's `fit` takes in place of rows.
SOURCES = (NeighborsBase, KDTree, BallTree)

_USUAL_TREES = {"euclidean": "kd_tree", "haversine": "ball_tree"}
_WIDEST_FOR_A_TREE = 15
_LEAF_SIZE_IN_STATE = 4


class Fitted(NeighborsBase):  # type: ignore[misc]
    """Given another estimator, scikit-learn's `_fit` takes these attributes and builds nothing.

    It still encodes the targets and checks the metric, so those stay its own.
    """

    def __init__(
        self, rows: Any, method: str, tree_options: dict[str, Any] | None, tree: Any = None
    ) -> None:
        self._fit_X = rows if issparse(rows) else np.asarray(rows)  # a tree gives a memoryview
        self._fit_method, self._tree, self.tree_options = method, tree, tree_options
        self.n_samples_fit_ = self._fit_X.shape[0]


def from_rows(estimator: Any, rows: Any, metric: str) -> Fitted:
    """Dense rows under one of halftile's metrics, with the method scikit-learn would choose."""
    method, k = estimator.algorithm, estimator.n_neighbors
    if method == "auto":
        narrow = rows.shape[1] <= _WIDEST_FOR_A_TREE
        few = k is None or k < len(rows) // 2
        method = _USUAL_TREES.get(metric, "brute") if narrow and few else "brute"
    options = {"leaf_size": estimator.leaf_size, "metric": metric} if method in TREES else None
    return Fitted(rows, method, options)


def from_source(source: Any) -> Fitted:
    """The rows of a tree or of a fitted estimator, and its tree if it has built one."""
    for method, kind in TREES.items():
        if isinstance(source, kind):
            return Fitted(source.data, method, _options_of(source), source)
    if hasattr(source, "_tree_options"):  # one of ours, where reading `_tree` would build it
        options, tree = source._tree_options, vars(source).get("_tree")
    else:
        tree = source._tree
        options = None if tree is None else _options_of(tree)
    return Fitted(source._fit_X, source._fit_method, options, tree)


def _options_of(tree: Any) -> dict[str, Any]:
    state = tree.__getstate__()  # a tree shows these nowhere else
    metric = next(item for item in state if isinstance(item, DistanceMetric))
    if isinstance(metric, type(DistanceMetric.get_metric("euclidean"))):
        metric = "euclidean"
    return {"leaf_size": state[_LEAF_SIZE_IN_STATE], "metric": metric}

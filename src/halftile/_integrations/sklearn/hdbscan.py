"""scikit-learn's HDBSCAN on halftile."""

import functools
import warnings
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import issparse
from sklearn import cluster
from sklearn.base import _fit_context
from sklearn.neighbors import BallTree
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from halftile._integrations.sklearn import routing, validation
from halftile._integrations.sklearn.pickling import Versioned
from halftile._integrations.sklearn.prediction import Predictor
from halftile._integrations.sklearn.routing import Fallback
from halftile.arrays import F64, Array
from halftile.search import hdbscan, inputs
from halftile.search.pairwise import pairwise_distances

_INFINITE, _MISSING = -2, -3
_DISTANCES_AT_ONCE = 1 << 22


def _keeps_rows(model: "HDBSCAN") -> bool:
    if not model.prediction_data:
        raise AttributeError("predict needs the fitted rows; make HDBSCAN(prediction_data=True)")
    return True


class HDBSCAN(Versioned, cluster.HDBSCAN):  # type: ignore[misc]
    """Cluster by a hierarchy of densities, exactly and in memory that is linear in the rows.

    The parameters and attributes are those of `sklearn.cluster.HDBSCAN`, and so are the labels,
    except where edges of equal weight decide them. halftile takes dense data under the euclidean,
    sqeuclidean, cosine and haversine metrics. It ignores `leaf_size`, never writes to the data, and
    uses every thread unless `n_jobs` asks for fewer. Everything else goes to scikit-learn, and
    `halftile.profile` says why.

    Parameters
    ----------
    prediction_data : bool
        Whether to keep a copy of the rows, which `predict` needs. scikit-learn has neither.

    Examples
    --------
    >>> from halftile.cluster import HDBSCAN
    >>> HDBSCAN(min_cluster_size=2, copy=True).fit_predict([[0], [1], [5], [6], [20]])
    array([ 0,  0,  1,  1, -1])
    """

    __module__ = "halftile.cluster"
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **cluster.HDBSCAN._parameter_constraints,
        "prediction_data": ["boolean"],
    }
    labels_: Array
    probabilities_: Array
    _prediction_data: dict[str, Any]  # the arguments of `Predictor`
    prediction_data = False  # for a pickle that lacks it

    def __init__(
        self,
        min_cluster_size: int = 5,
        min_samples: int | None = None,
        cluster_selection_epsilon: float = 0.0,
        max_cluster_size: int | None = None,
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        alpha: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 40,
        n_jobs: int | None = None,
        cluster_selection_method: str = "eom",
        allow_single_cluster: bool = False,
        store_centers: str | None = None,
        copy: bool | str = "warn",
        *,
        prediction_data: bool = False,
    ) -> None:
        super().__init__(
            min_cluster_size=min_cluster_size,
            min_samples=min_samples,
            cluster_selection_epsilon=cluster_selection_epsilon,
            max_cluster_size=max_cluster_size,
            metric=metric,
            metric_params=metric_params,
            alpha=alpha,
            algorithm=algorithm,
            leaf_size=leaf_size,
            n_jobs=n_jobs,
            cluster_selection_method=cluster_selection_method,
            allow_single_cluster=allow_single_cluster,
            store_centers=store_centers,
            copy=copy,
        )
        self.prediction_data = prediction_data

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
        if self.prediction_data and self.metric == "precomputed":
            raise ValueError("prediction_data needs the rows, and a precomputed metric has none")
        metric = self._native_metric()
        if isinstance(metric, Fallback):
            return self._fit_in_sklearn(X, metric)
        data = validation.checked(self, X)
        rows = routing.native_rows(data, "data", metric)
        if isinstance(rows, Fallback):
            return self._fit_in_sklearn(X, rows)
        if self.copy == "warn":
            warnings.warn(
                "The default value of `copy` will change from False to True in 1.10. Set `copy` to "
                "either value to silence this warning.",
                FutureWarning,
                stacklevel=3,
            )
        finite = _are_finite(rows)
        kept = rows if finite.all() else rows[finite]
        if len(kept) == 0:
            return self._fit_in_sklearn(X, Fallback("no row is finite"))  # which is an error there
        core_distances = np.empty(len(kept)) if self.prediction_data else None
        with routing.threads(self.n_jobs):
            self._cluster(kept, metric, core_distances)
            if self.store_centers:
                self._store_centers(kept, metric)
        if kept is not rows:
            self._put_back(rows, finite)
        validation.remember_features(self, X, data.shape[1])
        self._prepare_to_predict(data, core_distances)
        return self

    @available_if(_keeps_rows)  # type: ignore[untyped-decorator]
    def predict(self, X: Any, *, return_probabilities: bool = False) -> Any:
        """Give new rows the clusters that they would join, while the clusters stay as they are.

        This is the `hdbscan` package's ``approximate_predict``. It needs ``prediction_data=True``.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (rows, columns)
        return_probabilities : bool

        Returns
        -------
        labels : ndarray of shape (rows,)
            -1 is noise. As in `fit`, a row with infinity gets -2, and one with NaN gets -3.
        probabilities : ndarray of shape (rows,)
            Only with `return_probabilities`. The strength of each row's membership.

        Examples
        --------
        >>> from halftile.cluster import HDBSCAN
        >>> model = HDBSCAN(min_cluster_size=2, copy=True, prediction_data=True)
        >>> model.fit([[0], [1], [5], [6], [20]]).predict([[0.5], [7], [12]])
        array([ 0,  1, -1])
        """
        check_is_fitted(self, "_prediction_data")
        rows = validation.checked(self, X)
        validation.compare_features(self, X)
        finite = np.ones(rows.shape[0], bool) if issparse(rows) else _are_finite(rows)
        found = hdbscan.Clusters(np.empty(0, np.int64), np.empty(0))
        if finite.any():
            with routing.threads(self.n_jobs):
                found = self._predictor.predict(rows if finite.all() else rows[finite])
        if not finite.all():
            found = _with_outliers(found, rows, finite)
        return tuple(found) if return_probabilities else found.labels

    @functools.cached_property
    def _predictor(self) -> Predictor:
        """After unpickling, it is built again when it is first needed."""
        return Predictor(**self._prediction_data)

    def _prepare_to_predict(self, X: Any, core_distances: Array | None = None) -> None:
        for name in ("_predictor", "_prediction_data"):
            self.__dict__.pop(name, None)
        if not self.prediction_data:
            return
        rows, (kept,) = validation.checked(self, X), np.nonzero(self.labels_ >= -1)
        facts: dict[str, Any] = {
            "rows": rows if len(kept) == rows.shape[0] else rows[kept],
            "core_distances": core_distances,
            "merges": _merges_among(kept, self._single_linkage_tree_),
            "metric": self.metric,
            "metric_params": self.metric_params,
            "min_samples": self._samples,
            "alpha": float(self.alpha),
            "is_brute": self._is_brute(rows),
            "selection": self._selection,
        }
        with routing.threads(self.n_jobs):
            self._predictor = built = Predictor(**facts)
        self._prediction_data = facts | {"rows": built.rows, "core_distances": built.core_distances}

    @property
    def _samples(self) -> int:
        return int(self.min_cluster_size if self.min_samples is None else self.min_samples)

    @property
    def _selection(self) -> dict[str, Any]:
        return {
            "min_cluster_size": int(self.min_cluster_size),
            "method": self.cluster_selection_method,
            "allow_single_cluster": bool(self.allow_single_cluster),
            "epsilon": float(self.cluster_selection_epsilon),
            "max_cluster_size": self.max_cluster_size,
        }

    def _is_brute(self, rows: Any) -> bool:
        """Whether scikit-learn would use no tree. It then divides core distances by alpha too."""
        has_tree = self.metric in BallTree.valid_metrics and not issparse(rows)
        return bool(self.algorithm == "brute" or (self.algorithm == "auto" and not has_tree))

    def _native_metric(self) -> str | Fallback:
        params = dict(self.metric_params or {})
        p = params.pop("p", 2) if self.metric == "minkowski" else 2
        metric = routing.native_metric(self.metric, p, params)
        if metric in ("cosine", "sqeuclidean") and self.algorithm.endswith("tree"):
            return Fallback(f"a {self.algorithm} has no {metric} metric")  # which is an error there
        if metric == "haversine" and (self.algorithm == "kd_tree" or self.store_centers):
            return Fallback("halftile has neither a kd_tree nor centres under haversine")
        return metric

    def _cluster(self, rows: Array, metric: str, core_distances: Array | None) -> None:
        samples = self._samples
        if len(rows) == 1:
            raise ValueError("n_samples=1 while HDBSCAN requires more than one sample")
        if samples > len(rows):
            raise ValueError(
                f"min_samples ({samples}) must be at most the number of samples in X ({len(rows)})"
            )
        alpha, is_brute = float(self.alpha), self._is_brute(rows)
        merges = hdbscan.single_linkage(
            rows,
            samples,
            metric=metric,
            alpha=1 if is_brute else alpha,
            core_distances=core_distances,
        )
        if is_brute:
            merges["value"] /= alpha
        self._single_linkage_tree_ = merges
        self.labels_, self.probabilities_ = hdbscan.CondensedTree(
            merges, **self._selection
        ).clusters()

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
        found = hdbscan.Clusters(self.labels_, self.probabilities_)
        labels, self.probabilities_ = _with_outliers(found, rows, finite)
        self.labels_ = labels.astype(np.int32)  # as scikit-learn has them in this case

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
        if self.metric != "precomputed":
            strongest = _strongest_copies(validation.checked(self, X), self.probabilities_)
            self.labels_ = self.labels_[strongest]
            self.probabilities_ = self.probabilities_[strongest]
        self._prepare_to_predict(X)
        return self


def _strongest_copies(rows: Any, probabilities: Array) -> Array:
    """For each row, the equal row that is most firmly in a cluster. scikit-learn may part them."""
    if issparse(rows):
        lists = (rows + 0 * rows).tolil()  # the sum has no stored zeros
        keys: list[Any] = [
            (*at, *values) for at, values in zip(lists.rows, lists.data, strict=True)
        ]
    else:
        keys = [(row + 0).tobytes() for row in rows]  # -0 + 0 is 0
    strongest = {keys[row]: row for row in np.argsort(probabilities, kind="stable")}
    return np.array([strongest[key] for key in keys])


def _are_finite(rows: Array) -> Array:
    return np.concatenate([np.isfinite(block).all(axis=1) for _, block in inputs.blocks(rows)])


def _with_outliers(found: hdbscan.Clusters, rows: Array, finite: Array) -> hdbscan.Clusters:
    """Extend the finite rows' clusters to all the rows."""
    labels, probabilities = np.empty(len(rows), np.int64), np.empty(len(rows))
    labels[finite], probabilities[finite] = found
    with np.errstate(all="ignore"):  # as in scikit-learn, both infinities together make NaN
        missing = np.isnan(rows[~finite].astype(F64).sum(axis=1))
    labels[~finite] = np.where(missing, _MISSING, _INFINITE)
    probabilities[~finite] = np.where(missing, np.nan, 0)
    return hdbscan.Clusters(labels, probabilities)


def _merges_among(kept: Array, merges: Array) -> Array:
    """The hierarchy of the finite rows alone, numbered among themselves. The others merge last."""
    count = len(merges) + 1
    if len(kept) == count:
        return merges
    early = merges[: len(kept) - 1].copy()
    nodes = np.concatenate([kept, count + np.arange(len(early))])
    for side in ("left_node", "right_node"):
        early[side] = np.searchsorted(nodes, early[side])
    return early


def _medoid(points: Array, weights: Array, metric: str) -> Array:
    """The point with the least weighted distance to the others, without their whole matrix."""
    step = max(_DISTANCES_AT_ONCE // len(points), 1)
    sums = [
        (pairwise_distances(points[at : at + step], points, metric=metric) * weights).sum(axis=1)
        for at in range(0, len(points), step)
    ]
    medoid: Array = points[np.concatenate(sums).argmin()]
    return medoid

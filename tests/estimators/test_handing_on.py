"""What halftile does not cover goes to scikit-learn, and the profile says why."""

import copy
import pickle

import numpy as np
import pytest
import sklearn.cluster
import sklearn.neighbors
from calls import traced
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn.neighbors import BallTree, KDTree

import halftile as ht
from halftile.cluster import DBSCAN
from halftile.neighbors import KNeighborsClassifier, NearestNeighbors

_rng = np.random.default_rng(1)
X, Y = _rng.normal(size=(60, 4)), _rng.integers(3, size=60)
HUGE = (X * 2**55).astype(np.int64) | 1

UNCOVERED = [
    ("sparse data", csr_array(X), {}),
    ("precomputed", cdist(X, X), {"metric": "precomputed"}),
    ("manhattan", X, {"metric": "manhattan"}),
    ("chebyshev", X, {"metric": "chebyshev", "algorithm": "brute"}),
    ("p=3", X, {"metric": "minkowski", "p": 3}),
    ("weights", X, {"metric": "minkowski", "p": 2, "metric_params": {"w": np.arange(1.0, 5)}}),
    ("callable", X, {"metric": lambda a, b: np.abs(a - b).sum()}),
    ("nan_euclidean", np.where(X > 2, np.nan, X), {"metric": "nan_euclidean"}),
    ("float64 cannot hold", HUGE, {}),
]
uncovered = pytest.mark.parametrize(
    ("reason", "rows", "parameters"), UNCOVERED, ids=[case[0] for case in UNCOVERED]
)


def handed_on(reason, function, *args):
    result, call = traced(function, *args)
    assert call.backend == "sklearn"
    assert reason in call.reason
    return result


@uncovered
def test_classifier(reason, rows, parameters):
    parameters = copy.deepcopy(parameters)  # scikit-learn's predict_proba writes to metric_params
    ours = handed_on(reason, KNeighborsClassifier(**parameters).fit, rows, Y)
    theirs = sklearn.neighbors.KNeighborsClassifier(**parameters).fit(copy.copy(rows), Y)
    for method in ("kneighbors", "predict", "predict_proba"):
        found = handed_on(reason, getattr(ours, method), rows)
        assert_array_equal(found, getattr(theirs, method)(rows))


@uncovered
def test_dbscan(reason, rows, parameters):
    rows = np.nan_to_num(rows)  # scikit-learn's DBSCAN refuses NaN under any metric
    ours = handed_on(reason, DBSCAN(1.2, **parameters).fit_predict, rows)
    assert_array_equal(ours, sklearn.cluster.DBSCAN(1.2, **parameters).fit_predict(rows))


def test_sparse_queries():
    model = KNeighborsClassifier(algorithm="brute").fit(X, Y)
    found, call = traced(model.predict, csr_array(X[:7]))
    assert (call.backend, call.shape) == ("sklearn", (7, 60, 4))
    assert "sparse queries" in call.reason
    assert_array_equal(found, model.predict(X[:7]))


def test_sparse_queries_on_bfloat16_rows():
    model = NearestNeighbors(algorithm="brute").fit(X.astype(ht.bfloat16))
    assert_allclose(handed_on("sparse", model.kneighbors, csr_array(X)), model.kneighbors(X))


def test_the_tree_is_built_for_the_queries_that_need_it():
    ours, theirs = NearestNeighbors().fit(X), sklearn.neighbors.NearestNeighbors().fit(X)
    assert_array_equal(handed_on("int64 queries", ours.kneighbors, HUGE), theirs.kneighbors(HUGE))
    radii = np.linspace(0, 2, len(X))
    found = handed_on("own radius", ours.radius_neighbors_graph, X, radii)
    assert_array_equal(found.toarray(), theirs.radius_neighbors_graph(X, radii).toarray())


def test_a_refit_forgets_the_last():
    model = NearestNeighbors().fit(X)
    assert model._tree.data.shape == X.shape
    assert model.fit(X[:30])._tree.data.shape == (30, 4)
    handed_on("sparse data", model.fit(csr_array(X)).kneighbors)
    assert traced(model.fit(X).kneighbors)[1].backend == "native"


def fitted(kind, **parameters):
    return lambda: kind(**parameters).fit(X)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(
    ("source", "backend"),
    [
        (lambda: KDTree(X), "native"),
        (lambda: BallTree(X, leaf_size=3), "native"),
        (lambda: KDTree(X, leaf_size=3, metric="manhattan"), "sklearn"),
        (lambda: BallTree(X, metric="minkowski", p=3), "sklearn"),
        *(
            (fitted(kind, **parameters), backend)
            for kind in (NearestNeighbors, sklearn.neighbors.NearestNeighbors)
            for parameters, backend in [
                ({}, "native"),
                ({"algorithm": "brute"}, "native"),
                ({"algorithm": "brute", "metric": "manhattan"}, "native"),
                ({"metric": "manhattan"}, "sklearn"),
            ]
        ),
    ],
)
def test_fitting_on_a_tree_or_an_estimator(source, backend, metric):
    ours = KNeighborsClassifier(metric=metric).fit(source(), Y)
    theirs = sklearn.neighbors.KNeighborsClassifier(metric=metric).fit(source(), Y)
    for model in (ours, pickle.loads(pickle.dumps(ours))):
        found, call = traced(model.kneighbors, X + 0.1)
        assert call.backend == backend
        assert_allclose(found, theirs.kneighbors(X + 0.1))


def test_a_given_tree_is_rebuilt_alike():
    tree = KDTree(X, leaf_size=3, metric="manhattan")
    rebuilt = pickle.loads(pickle.dumps(NearestNeighbors().fit(tree)))._tree
    for found, expected in zip(rebuilt.get_arrays(), tree.get_arrays(), strict=True):
        assert_array_equal(found, expected)

"""On halftile, the neighbours estimators answer as scikit-learn's do."""

import inspect

import numpy as np
import pandas as pd
import pytest
import sklearn.neighbors
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import halftile as ht
from halftile import neighbors
from halftile.neighbors import KNeighborsClassifier, LocalOutlierFactor, NearestNeighbors

_rng = np.random.default_rng(0)
X, QUERIES = _rng.normal(size=(300, 20)), _rng.normal(size=(40, 20))
Y = _rng.integers(4, size=(300, 2))

METRICS = ["minkowski", "l2", "sqeuclidean", "cosine"]


@pytest.fixture(autouse=True)
def on_halftile():
    with ht.profile() as profile:
        yield profile
    assert all(call.backend == "native" for call in profile.calls)


def both(name, **parameters):
    return [getattr(module, name)(**parameters) for module in (neighbors, sklearn.neighbors)]


@pytest.mark.parametrize("name", neighbors.__all__)
def test_signatures(name):
    def described(function):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()
        ]

    ours, theirs = getattr(neighbors, name), getattr(sklearn.neighbors, name)
    assert issubclass(ours, theirs)
    public = [method for method in dir(theirs) if not method.startswith("_")]
    assert [method for method in dir(ours) if not method.startswith("_")] == public
    for method in ["__init__", *public]:
        assert described(getattr(ours, method)) == described(getattr(theirs, method))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("queries", [QUERIES, None], ids=["new", "own"])
def test_searches_and_graphs(metric, queries):
    ours, theirs = (model.fit(X) for model in both("NearestNeighbors", metric=metric))
    distances, indices = theirs.kneighbors(queries)
    assert_array_equal(ours.kneighbors(queries, return_distance=False), indices)
    assert_allclose(ours.kneighbors(queries)[0], distances)

    radius = 1.001 * np.median(distances[:, 0])  # some queries get nothing
    for sort_results in (False, True):
        options = {"radius": radius, "mode": "distance", "sort_results": sort_results}
        found, expected = (m.radius_neighbors_graph(queries, **options) for m in (ours, theirs))
        if not sort_results:
            expected.sort_indices()
        assert type(found) is type(expected)
        assert_array_equal(found.indptr, expected.indptr)
        assert_array_equal(found.indices, expected.indices)
        assert_allclose(found.data, expected.data)


@pytest.mark.parametrize("name", ["KNeighborsClassifier", "KNeighborsRegressor"])
@pytest.mark.parametrize("weights", ["uniform", "distance", None, np.reciprocal])
@pytest.mark.parametrize("y", [Y[:, 0], Y], ids=["one", "two"])
@pytest.mark.parametrize("k", [1, 6])
def test_predictions(name, weights, y, k, on_halftile):
    ours, theirs = (model.fit(X, y) for model in both(name, n_neighbors=k, weights=weights))
    for method in {"predict", "predict_proba"} & set(dir(theirs)):
        for queries in (QUERIES, None):
            on_halftile.calls.clear()
            found, expected = getattr(ours, method)(queries), getattr(theirs, method)(queries)
            assert [call.op for call in on_halftile.calls] == ["Index.search"]
            assert type(found) is type(expected)
            assert_allclose(found, expected, strict=True)


@pytest.mark.parametrize("name", ["RadiusNeighborsClassifier", "RadiusNeighborsRegressor"])
@pytest.mark.parametrize("weights", ["uniform", "distance", None])
@pytest.mark.parametrize("y", [Y[:, 0], Y], ids=["one", "two"])
def test_predictions_within_a_radius(name, weights, y, on_halftile):
    ours, theirs = (model.fit(X, 1.0 * y) for model in both(name, radius=6.5, weights=weights))
    for method in {"predict", "predict_proba"} & set(dir(theirs)):
        for queries in (QUERIES, None):
            on_halftile.calls.clear()
            found, expected = getattr(ours, method)(queries), getattr(theirs, method)(queries)
            assert [call.op for call in on_halftile.calls] == ["Index.search_radius"]
            assert_allclose(found, expected, strict=True)
    assert ours.weights == weights


def test_a_query_with_no_neighbour():
    model = neighbors.RadiusNeighborsClassifier(1, algorithm="brute").fit([[0], [1]], [4, 5])
    with pytest.raises(ValueError, match=r"No neighbors found for test samples array\(\[1\]\)"):
        model.predict([[0], [9]])
    model.set_params(outlier_label=5).fit([[0], [1]], [4, 5])
    assert model.predict_proba([[-1], [9]]).tolist() == [[1, 0], [0, 1]]


def test_a_tied_vote_goes_to_the_first_class():
    model = KNeighborsClassifier(4).fit([[0], [1], [2], [3]], ["pear", "fig", "pear", "fig"])
    assert model.predict([[0], [3]]).tolist() == ["fig", "fig"]


@pytest.mark.parametrize("metric", METRICS)
def test_outlier_scores(metric):
    ours, theirs = (m.fit(X) for m in both("LocalOutlierFactor", novelty=True, metric=metric))
    assert_allclose(ours.negative_outlier_factor_, theirs.negative_outlier_factor_)
    assert_allclose(ours.score_samples(QUERIES), theirs.score_samples(QUERIES))
    assert not hasattr(LocalOutlierFactor(), "score_samples")


@pytest.mark.parametrize("dtype", [*"?bBhHiIlLefdg", ">f4", ">i4", object, ht.bfloat16])
@pytest.mark.parametrize("order", "CF")
def test_every_real_dtype(dtype, order):
    rows = np.abs(3 * X).round().astype(dtype, order=order)
    wide = rows.astype(np.float64)
    assert_array_equal(NearestNeighbors().fit(rows).kneighbors(rows[:9]), ht.knn(wide, wide[:9], 5))
    assert np.isfinite(LocalOutlierFactor(novelty=True).fit(rows).score_samples(rows[:9])).all()


@pytest.mark.parametrize("edge", [255, -128, 2**24, -(2**24), 2**53 - 1])
def test_integers_are_never_rounded(edge):
    beyond = edge + np.sign(edge)
    distances, _ = NearestNeighbors().fit(np.array([[edge], [beyond]])).kneighbors(None, 1)
    assert distances.tolist() == [[1], [1]]


def test_a_bfloat16_tensor():
    torch = pytest.importorskip("torch")
    rows = torch.from_numpy(X).bfloat16()
    assert_array_equal(NearestNeighbors().fit(rows).kneighbors(rows), ht.knn(rows, rows, 5))


@pytest.mark.parametrize("algorithm", ["auto", "brute", "kd_tree", "ball_tree"])
@pytest.mark.parametrize("columns", [3, 20])
def test_fit_keeps_one_copy_and_builds_no_tree(algorithm, columns):
    rows = X[:, :columns].copy()
    ours, theirs = (m.fit(rows, Y[:, 0]) for m in both("KNeighborsClassifier", algorithm=algorithm))
    assert_array_equal(ours.predict(rows), theirs.predict(rows))
    assert "_tree" not in vars(ours)
    assert np.shares_memory(ours._index._rows(), ours._fit_X)
    assert ours._fit_method == theirs._fit_method
    assert type(ours._tree) is type(theirs._tree)


def test_ties_go_to_the_lowest_rows():
    model = NearestNeighbors().fit(np.ones((500, 8), np.float32))
    assert model.kneighbors(np.ones((1, 8)))[1].tolist() == [[0, 1, 2, 3, 4]]
    own = model.kneighbors(return_distance=False)
    assert own[2].tolist() == [0, 1, 3, 4, 5]
    assert (own[5:] == np.arange(5)).all()


def test_far_from_the_origin():
    rows = np.full((128, 64), 4096, np.float32)
    rows[:, 0] += np.arange(128)
    distances, indices = NearestNeighbors(n_neighbors=1).fit(rows).kneighbors(rows + 0.25)
    assert_array_equal(indices[:, 0], np.arange(128))
    assert (distances == 2).all()


def test_a_radius_is_tested_on_the_sum():
    model = NearestNeighbors().fit([[1.0, 1.0, 1.0]])
    radius = np.sqrt(3)  # whose square is below 3
    assert len(model.radius_neighbors([[0, 0, 0]], radius)[1][0]) == 0
    assert len(model.radius_neighbors([[0, 0, 0]], np.nextafter(radius, 2))[1][0]) == 1


def test_parameters_set_after_fit():
    ours, theirs = (model.fit(X, Y[:, 0]) for model in both("KNeighborsClassifier"))
    for model in (ours, theirs):
        model.set_params(n_neighbors=9, weights="distance", metric="cosine")
    assert_allclose(ours.predict_proba(QUERIES), theirs.predict_proba(QUERIES))
    assert ours.effective_metric_ == "euclidean"
    assert_array_equal(ours.fit(X, Y).predict(QUERIES), theirs.fit(X, Y).predict(QUERIES))


def test_feature_names():
    frame = pd.DataFrame(X).add_prefix("x")
    model = KNeighborsClassifier().fit(frame, Y[:, 0])
    assert_array_equal(model.feature_names_in_, frame.columns)
    with pytest.warns(UserWarning, match="does not have valid feature names") as caught:
        assert_array_equal(model.predict(X), model.predict(frame))
    assert len(caught) == 1
    assert not hasattr(model.fit(X, Y), "feature_names_in_")


def test_grid_search_over_a_pipeline():
    grid = {
        "kneighborsclassifier__n_neighbors": [1, 4],
        "kneighborsclassifier__metric": ["euclidean", "cosine"],
    }
    ours, theirs = (
        GridSearchCV(make_pipeline(StandardScaler(), model), grid, cv=2).fit(X, Y[:, 0])
        for model in both("KNeighborsClassifier")
    )
    assert_array_equal(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])

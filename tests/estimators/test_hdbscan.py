"""HDBSCAN, against scikit-learn's."""

import itertools
import pickle

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import cluster, datasets
from sklearn.cluster._hdbscan._tree import tree_to_labels
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import halftile as ht
from halftile.cluster import HDBSCAN

X = datasets.make_blobs(400, 4, centers=9, cluster_std=1.5, random_state=0)[0]


def both(rows, **parameters):
    return (kind(copy=True, **parameters).fit(rows) for kind in (HDBSCAN, cluster.HDBSCAN))


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "sqeuclidean", "minkowski"])
@pytest.mark.parametrize("method", ["eom", "leaf"])
def test_without_ties_everything_is_as_in_sklearn(metric, method):
    params = {"p": 2} if metric == "minkowski" else None
    options = {"metric": metric, "metric_params": params, "cluster_selection_method": method}
    with ht.profile() as profile:
        ours, theirs = both(X, min_samples=1, store_centers="both", **options)
    assert (profile.calls[0].op, profile.calls[0].backend) == ("hdbscan", "native")
    assert_array_equal(ours.labels_, theirs.labels_, strict=True)
    for name in ("probabilities_", "centroids_", "medoids_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-8)
    cut = np.median(ours._single_linkage_tree_["value"]) * 1.5
    assert_array_equal(ours.dbscan_clustering(cut), theirs.dbscan_clustering(cut))


@pytest.mark.parametrize("algorithm", ["auto", "brute"])
@pytest.mark.parametrize("alpha", [0.5, 1, 2])
def test_the_weights_are_sklearns(algorithm, alpha):
    ours, theirs = (m._single_linkage_tree_ for m in both(X, alpha=alpha, algorithm=algorithm))
    assert_allclose(ours["value"], theirs["value"], rtol=1e-10)


@pytest.mark.parametrize("seed", range(6))
def test_a_hierarchy_gives_sklearns_clusters(seed):
    random = np.random.default_rng(seed)
    rows = np.round(random.permutation(X)[: random.choice([12, 200]), :2] * [1, 2, 1e3][seed % 3])
    cut = np.quantile(HDBSCAN(copy=True).fit(rows)._single_linkage_tree_["value"], 0.8) * 1.01
    for size, method, single, epsilon, most in itertools.product(
        [2, 7, 300], ["eom", "leaf"], [False, True], [0, cut, 1e9], [None, 30]
    ):
        model = HDBSCAN(size, 2, epsilon, most, copy=True)
        model.set_params(cluster_selection_method=method, allow_single_cluster=single).fit(rows)
        tree = model._single_linkage_tree_
        try:
            labels, probabilities = tree_to_labels(tree, size, method, single, epsilon, most)
        except TypeError:  # with an epsilon, it can mistake an array for a number
            assert epsilon
            continue
        assert_array_equal(model.labels_, labels)
        assert_array_equal(model.probabilities_, probabilities)


def test_rows_that_are_not_finite():
    rows = X.copy()
    rows[[0, 7], 1], rows[[7, 200], 2], rows[399, :2] = np.nan, -np.inf, [np.inf, -np.inf]
    with np.errstate(invalid="ignore"):
        ours, theirs = both(rows, min_samples=1)
    assert ours.labels_[[0, 7, 200, 399]].tolist() == [-3, -3, -2, -3]
    assert_array_equal(ours.labels_, theirs.labels_, strict=True)
    assert_allclose(ours.probabilities_, theirs.probabilities_)
    assert_array_equal(ours.dbscan_clustering(2), theirs.dbscan_clustering(2))
    centroids = HDBSCAN(min_samples=1, store_centers="centroid", copy=True).fit(rows).centroids_
    assert centroids.shape == (ours.labels_.max() + 1, 4)
    assert np.isfinite(centroids).all()


@pytest.mark.parametrize("single", [False, True])
def test_all_rows_equal(single):
    ours, theirs = both(np.ones((50, 3)), allow_single_cluster=single)
    assert_array_equal(ours.labels_, theirs.labels_)
    assert_array_equal(ours.probabilities_, theirs.probabilities_)


def test_copies_of_a_row_share_its_label():
    labels = HDBSCAN(3, copy=True).fit_predict(np.c_[[6, 0, 6, 12, 0, 15, 15]])
    assert labels.tolist() == [0, 0, 0, 1, 0, 1, 1]
    handed_on = HDBSCAN(3, copy=True).fit_predict(
        sparse.csr_array(np.c_[[6.0, 0, 6, 12, 0, 15, 15]])
    )
    assert (handed_on[[0, 1, 5]] == handed_on[[2, 4, 6]]).all()


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "haversine", "manhattan"])
@pytest.mark.parametrize("method", ["eom", "leaf"])
def test_equal_rows_are_never_parted(metric, method):
    random = np.random.default_rng(0)
    for _ in range(40):
        values = random.integers(-3, 4, (random.integers(8, 60), 2)) / 2
        rows = np.where(values == 0, random.choice([0.0, -0.0], values.shape), values)
        size, samples = random.integers(2, 7, 2)
        options = {"cluster_selection_method": method, "allow_single_cluster": size == 3}
        model = HDBSCAN(size, samples, metric=metric, copy=True, **options).fit(rows)
        first = (rows[:, None] == rows).all(axis=2).argmax(axis=1)
        assert_array_equal(model.labels_, model.labels_[first])
        assert_array_equal(model.probabilities_, model.probabilities_[first])


@pytest.mark.parametrize(
    ("rows", "parameters"),
    [
        (X[:1], {}),
        (X[:4], {}),
        (X[:0], {}),
        (X[0], {}),
        (np.full((9, 2), np.nan), {}),
        (X, {"metric": "cosine", "algorithm": "kd_tree"}),
    ],
)
def test_bad_input_gets_sklearns_error(rows, parameters):
    with pytest.raises(ValueError) as theirs:  # noqa: PT011
        cluster.HDBSCAN(copy=True, **parameters).fit(rows)
    with pytest.raises(ValueError) as ours:  # noqa: PT011
        HDBSCAN(copy=True, **parameters).fit(rows)
    assert str(ours.value) == str(theirs.value)


@pytest.mark.parametrize(
    ("rows", "metric", "reason"),
    [(X, "manhattan", "no manhattan metric"), (sparse.csr_array(X), "euclidean", "sparse")],
)
def test_the_rest_is_handed_on(rows, metric, reason):
    with ht.profile() as profile:
        ours, theirs = both(rows, metric=metric)
    assert_array_equal(ours.labels_, theirs.labels_)
    (call,) = profile.calls
    assert (call.op, call.backend) == ("HDBSCAN.fit", "sklearn")
    assert reason in call.reason


def test_narrow_rows_give_the_labels_of_their_values():
    rows, model = X.astype(ml_dtypes.bfloat16), HDBSCAN(copy=True)
    assert_array_equal(model.fit_predict(rows), model.fit_predict(rows.astype(float)))


def test_in_a_pipeline_and_pickled():
    pipeline = make_pipeline(StandardScaler(), HDBSCAN(copy=True)).fit(X)
    stored = pickle.dumps(pipeline)
    assert b"_integrations" not in stored
    loaded = pickle.loads(stored)
    assert_array_equal(loaded[-1].dbscan_clustering(0.5), pipeline[-1].dbscan_clustering(0.5))
    assert_array_equal(loaded.fit_predict(X), pipeline[-1].labels_)


@pytest.mark.parametrize(
    ("rows", "parameters"),
    [
        (X, {}),
        (X, {"min_samples": 1, "alpha": 2, "cluster_selection_method": "leaf"}),
        (X, {"metric": "cosine", "alpha": 2}),
        (X, {"allow_single_cluster": True, "min_cluster_size": 300, "min_samples": 5}),
        (X, {"cluster_selection_epsilon": 4}),
        (X, {"metric": "minkowski", "metric_params": {"p": 1}, "alpha": 2}),
        (sparse.csr_array(X), {"metric": "manhattan", "alpha": 2}),
    ],
)
def test_fitted_rows_are_predicted_as_they_were_labelled(rows, parameters):
    model = HDBSCAN(copy=True, prediction_data=True, **parameters).fit(rows)
    assert model.labels_.max() >= 0
    for each in (model, pickle.loads(pickle.dumps(model))):
        labels, probabilities = each.predict(rows, return_probabilities=True)
        assert_array_equal(labels, model.labels_)
        assert_allclose(probabilities, model.probabilities_, rtol=1e-12)


def test_a_new_row_joins_a_cluster_only_below_the_distance_at_which_it_split_off():
    # The clusters part at distance 8, and each loses its last row at distance 1.
    model = HDBSCAN(3, 1, copy=True, prediction_data=True).fit(np.c_[[0, 1, 2, 10, 11, 12]])
    queries = np.c_[[1.5, -2, 16, 20, 21, -50]]
    labels, probabilities = model.predict(queries, return_probabilities=True)
    assert labels.tolist() == [0, 0, 1, 1, -1, -1]
    assert probabilities.tolist() == [1, 1 / 2, 1 / 4, 1 / 8, 0, 0]


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_rows_that_are_not_finite_are_predicted_as_they_were_labelled(metric):
    rows = X.copy()
    rows[[0, 7], 1], rows[200, 2] = np.nan, np.inf
    model = HDBSCAN(copy=True, metric=metric, prediction_data=True).fit(rows)
    assert_array_equal(model.predict(rows), model.labels_)
    assert model.predict(rows[[200, 7]]).tolist() == [-2, -3]


def test_prediction_must_be_asked_for():
    model = HDBSCAN(copy=True).fit(X)
    assert not hasattr(model, "predict")
    with pytest.raises(NotFittedError):
        model.set_params(prediction_data=True).predict(X)
    assert b"_integrations" not in pickle.dumps(model.fit(X))
    with pytest.raises(ValueError, match="X has 2 features, but HDBSCAN is expecting 4"):
        model.predict(X[:, :2])
    with pytest.raises(ValueError, match="a precomputed metric has none"):
        model.set_params(metric="precomputed").fit(np.zeros((9, 9)))

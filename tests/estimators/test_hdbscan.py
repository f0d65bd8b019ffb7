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

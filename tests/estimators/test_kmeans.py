"""KMeans, against scikit-learn's."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import cluster, datasets
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import halftile as ht
from halftile.cluster import KMeans

X = datasets.make_blobs(600, 24, centers=6, cluster_std=6, random_state=0)[0]
WEIGHTS = np.random.default_rng(0).integers(4, size=len(X))


def both(rows, k, weights=None, **parameters):
    models = (kind(k, random_state=0, **parameters) for kind in (KMeans, cluster.KMeans))
    return [model.fit(rows, sample_weight=weights) for model in models]


def assert_same(ours, theirs):
    assert_array_equal(ours.labels_, theirs.labels_, strict=True)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-10, strict=True)
    assert ours.inertia_ == pytest.approx(theirs.inertia_, rel=1e-12)
    assert ours.n_iter_ == theirs.n_iter_


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"tol": 0},
        {"tol": 0.1},
        {"max_iter": 2},
        {"n_init": 3},
        {"init": "random", "n_init": 2},
        {"init": X[:20]},
        {"init": lambda rows, k, random_state: random_state.permutation(rows)[:k]},
    ],
)
def test_the_same_seed_gives_sklearns_clusters(parameters, weights):
    ours, theirs = both(X, 20, weights, **parameters)
    assert_same(ours, theirs)
    assert_array_equal(ours.predict(X + 1), theirs.predict(X + 1), strict=True)
    assert_allclose(ours.transform(X + 1), theirs.transform(X + 1), rtol=1e-10, strict=True)
    scores = [model.score(X + 1, sample_weight=weights) for model in (ours, theirs)]
    assert_allclose(*scores, rtol=1e-12)


@pytest.mark.parametrize("seed", range(8))
def test_a_later_start_wins_only_with_another_partition(seed):
    rows = datasets.make_blobs(1500, centers=3, cluster_std=2.5, random_state=3)[0]
    ours, theirs = (kind(3, init="random", random_state=seed) for kind in (KMeans, cluster.KMeans))
    assert_same(ours.fit(rows), theirs.fit(rows))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int64, np.int8])
def test_types_are_sklearns_and_labels_are_predictions(dtype):
    rows = (X * 3).astype(dtype)
    ours, theirs = both(rows, 6)
    assert ours.cluster_centers_.dtype == theirs.cluster_centers_.dtype
    assert ours.transform(rows).dtype == theirs.transform(rows).dtype
    assert_array_equal(ours.predict(rows), ours.labels_)


def test_an_emptied_cluster_takes_the_farthest_row():
    assert_same(*both(X, 5, init=np.vstack([X[:4], X[4] + 1000])))


@pytest.mark.parametrize("distinct", [1, 3])
def test_more_clusters_than_distinct_rows(distinct):
    rows = X[np.arange(60) % distinct]
    with pytest.warns(ConvergenceWarning, match=rf"distinct clusters \({distinct}\)"):
        model = KMeans(5, random_state=0).fit(rows)
    assert_array_equal(model.cluster_centers_[model.labels_], rows)
    assert model.inertia_ == 0


@pytest.mark.parametrize("method", ["fit", "predict", "transform", "score"])
def test_nan_is_named_with_its_row(method):
    rows = X.copy()
    rows[500, 3] = np.nan
    with pytest.raises(ValueError, match=r"Input X contains NaN.*row 500, column 3"):
        getattr(KMeans(3).fit(X), method)(rows)


def test_sparse_rows_are_handed_on():
    rows = sparse.csr_array(X)
    with ht.profile() as profile:
        ours, theirs = both(rows, 6)
        assert_array_equal(ours.predict(rows), theirs.labels_)
    assert [(call.op, call.backend) for call in profile.calls] == [
        ("KMeans.fit", "sklearn"),
        ("KMeans.predict", "sklearn"),
    ]
    assert_array_equal(ours.predict(X), theirs.labels_)
    assert_array_equal(KMeans(6, random_state=0).fit(X).predict(rows), theirs.labels_)


@pytest.mark.filterwarnings("error")
def test_in_a_pipeline_and_pickled():
    frame = pd.DataFrame(X).add_prefix("x")
    pipeline = make_pipeline(StandardScaler(), KMeans(3)).set_output(transform="pandas")
    distances = pipeline.fit_transform(frame)
    assert list(distances) == ["kmeans0", "kmeans1", "kmeans2"]
    stored = pickle.dumps(pipeline)
    assert b"_integrations" not in stored
    assert pickle.loads(stored).transform(frame).equals(distances)

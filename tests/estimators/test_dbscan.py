"""DBSCAN's labels, against scikit-learn's on a float64 matrix of distances."""

import numpy as np
import pytest
import sklearn.cluster
from calls import traced
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist

import halftile as ht
from halftile.cluster import DBSCAN

# Multiples of 1/8, whose sums are exact in any order.
WEIGHTS = {
    "none": None,
    "zero": [0, 0, 1, 2],
    "negative": [-2, -1, 1, 2, 3],
    "fractional": [0.125, 0.5, 0.875, 2.25],
}


def clustered(model, rows, weights=None):
    model, call = traced(model.fit, rows, sample_weight=weights)
    assert call.backend == "native"
    return model


def assert_same_clusters(found, expected):
    assert_array_equal(found.labels_, expected.labels_, strict=True)
    assert_array_equal(found.core_sample_indices_, expected.core_sample_indices_, strict=True)


def blobs_with_duplicates(rng):
    count, columns = rng.choice([150, 600, 1300]), rng.choice([2, 3, 17, 70])
    centres = 3 * rng.normal(size=(6, columns))
    rows = centres[rng.integers(6, size=count)] + rng.normal(size=(count, columns))
    rows[rng.integers(count, size=count // 4)] = rows[rng.integers(20, size=count // 4)]
    return rows.astype(rng.choice(["f2", "f4", "f8"]))


def eps_in_a_gap(distances, neighbours):
    """An eps that gives about half the rows so many neighbours, with no pair near it."""
    ranked = np.sort(distances, axis=1)[:, neighbours]
    eps = 1.0001 * np.median(ranked[ranked > 1e-9])
    while (np.abs(distances - eps) < 1e-10).any():
        eps += 1e-9
    return eps


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine"])
@pytest.mark.parametrize("weighting", WEIGHTS)
@pytest.mark.parametrize("min_samples", [1, 2, 5, 20, 120])
def test_random_data(metric, weighting, min_samples):
    rng = np.random.default_rng([min_samples, *(metric + weighting).encode()])
    rows = blobs_with_duplicates(rng)
    weights = WEIGHTS[weighting] and rng.choice(WEIGHTS[weighting], len(rows))
    distances = cdist(rows.astype(float), rows.astype(float), metric).clip(0)
    parameters = {"eps": eps_in_a_gap(distances, min_samples), "min_samples": min_samples}
    expected = sklearn.cluster.DBSCAN(metric="precomputed", **parameters)
    expected.fit(distances, sample_weight=weights)
    for threads in (1, 2, 5):
        with ht.config_context(threads=threads):
            found = clustered(DBSCAN(metric=metric, **parameters), rows, weights)
        assert_same_clusters(found, expected)
        assert_array_equal(found.components_, rows[expected.core_sample_indices_])


@pytest.mark.parametrize("dtype", [np.int64, np.uint8, np.float32, ht.bfloat16])
@pytest.mark.parametrize("eps", [1, 2, 3])
def test_many_pairs_on_the_boundary(dtype, eps):
    rows = np.random.default_rng(eps).integers(14 * eps, size=(900, 3))
    expected = sklearn.cluster.DBSCAN(eps, min_samples=3, metric="precomputed")
    found = clustered(DBSCAN(eps, min_samples=3), rows.astype(dtype), np.ones(900))
    assert_same_clusters(found, expected.fit(cdist(rows, rows)))


def test_a_grid():
    grid = np.indices((20, 20), np.float32).reshape(2, -1).T
    model = clustered(DBSCAN(1, min_samples=5), grid)
    inner = ((grid > 0) & (grid < 19)).all(axis=1)
    assert_array_equal(model.core_sample_indices_, np.flatnonzero(inner))
    assert len(model.components_) == 324
    assert np.flatnonzero(model.labels_ == -1).tolist() == [0, 19, 380, 399]


def test_a_border_point_joins_the_lowest_cluster():
    rows = np.float32([0, 1, 2, 3, 7, 11, 12, 13, 14])[:, np.newaxis]
    assert clustered(DBSCAN(4, min_samples=4), rows).labels_.tolist() == [0] * 5 + [1] * 4


def test_eps_is_tested_on_the_sum():
    rows, eps = [[0, 0, 0], [1, 1, 1]], np.sqrt(3)  # whose square is below 3
    assert DBSCAN(eps, min_samples=2).fit_predict(rows).tolist() == [-1, -1]
    assert DBSCAN(np.nextafter(eps, 2), min_samples=2).fit_predict(rows).tolist() == [0, 0]


def test_a_zero_row_counts_itself_under_cosine():
    rows = np.array([[0.0, 0], [0, 0], [1, 0], [2, 0]])
    for min_samples in (1, 2):
        parameters = {"eps": 0.5, "min_samples": min_samples, "metric": "cosine"}
        expected = sklearn.cluster.DBSCAN(**parameters).fit(rows)
        assert_same_clusters(clustered(DBSCAN(**parameters), rows), expected)


@pytest.mark.parametrize("min_samples", [11, 10**30])
def test_more_samples_than_rows(min_samples):
    model = clustered(DBSCAN(min_samples=min_samples), np.ones((10, 3)))
    assert (model.labels_ == -1).all()
    assert model.components_.shape == (0, 3)

"""Points on the globe, beside scikit-learn."""

import pickle

import numpy as np
import pytest
import sklearn.cluster
import sklearn.neighbors
from numpy.testing import assert_allclose, assert_array_equal
from search.test_globe import KM, clumps

import halftile as ht
from halftile.cluster import DBSCAN, HDBSCAN
from halftile.neighbors import NearestNeighbors

X, QUERIES = clumps(5 * KM, 3000), clumps(5 * KM, 50, seed=1)


def backends(profile):
    return {call.backend for call in profile.calls}


def test_dbscan():
    with ht.profile() as profile:
        ours = DBSCAN(1.5 * KM, metric="haversine").fit(X)
    theirs = sklearn.cluster.DBSCAN(1.5 * KM, metric="haversine").fit(X)
    assert backends(profile) == {"native"}
    assert ours.labels_.max() >= 5
    assert_array_equal(ours.labels_, theirs.labels_)
    assert_array_equal(ours.core_sample_indices_, theirs.core_sample_indices_)


def test_hdbscan():
    options = {"min_cluster_size": 30, "min_samples": 1, "metric": "haversine", "copy": True}
    with ht.profile() as profile:
        ours = HDBSCAN(**options).fit(X[:600])
    theirs = sklearn.cluster.HDBSCAN(**options).fit(X[:600])
    assert backends(profile) == {"native"}
    assert_allclose(*(model._single_linkage_tree_["value"] for model in (ours, theirs)), rtol=1e-14)


def test_neighbours():
    theirs = sklearn.neighbors.NearestNeighbors(radius=2 * KM, metric="haversine").fit(X)
    with ht.profile() as profile:
        ours = pickle.loads(pickle.dumps(NearestNeighbors(**theirs.get_params()).fit(X)))
        for method in ("kneighbors_graph", "radius_neighbors_graph"):
            found, expected = (getattr(m, method)(QUERIES, mode="distance") for m in (ours, theirs))
            assert_allclose(found.toarray(), expected.toarray(), rtol=1e-14)
    assert backends(profile) == {"native"}
    assert ours._fit_method == theirs._fit_method


@pytest.mark.parametrize(("rows", "queries"), [(np.degrees(X), X[:9]), (X, np.degrees(X[:9]))])
def test_angles_off_the_globe_go_to_scikit_learn(rows, queries):
    with ht.profile() as profile:
        found = NearestNeighbors(metric="haversine").fit(rows).kneighbors(queries)
    theirs = sklearn.neighbors.NearestNeighbors(metric="haversine").fit(rows)
    assert_array_equal(found, theirs.kneighbors(queries))
    assert "radians" in profile.calls[-1].reason


@pytest.mark.parametrize("kind", [DBSCAN, NearestNeighbors])
def test_three_columns_get_scikit_learns_error(kind):
    with pytest.raises(ValueError, match="only valid in 2 dimensions"):
        kind(metric="haversine").fit(np.zeros((40, 3)))

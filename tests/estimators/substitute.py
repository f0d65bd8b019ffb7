"""A pytest plugin that puts our estimators in scikit-learn's place, for its own tests to find.

It writes the back ends that each test used to the file that SUBSTITUTE_REPORT names.
"""

import json
import os
from pathlib import Path

import pytest
import sklearn.cluster
import sklearn.neighbors

import halftile as ht
from halftile import cluster, neighbors

EXPECTED_FAILURES = {
    "test_k_and_radius_neighbors_duplicates": (
        "among three equal rows it expects row 2's neighbour to be row 1, where we give the lowest"
    ),
}

_backends = {}


def pytest_configure():
    for name in neighbors.__all__:
        setattr(sklearn.neighbors, name, getattr(neighbors, name))
    for name in cluster.__all__:
        setattr(sklearn.cluster, name, getattr(cluster, name))
    # For the functions kneighbors_graph, radius_neighbors_graph, dbscan and k_means.
    sklearn.neighbors._graph.NearestNeighbors = neighbors.NearestNeighbors
    sklearn.cluster._dbscan.DBSCAN = cluster.DBSCAN
    sklearn.cluster._kmeans.KMeans = cluster.KMeans


def pytest_collection_modifyitems(items):
    for item in items:
        if reason := EXPECTED_FAILURES.get(item.originalname):
            item.add_marker(pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    with ht.profile() as profile:
        try:
            return (yield)
        finally:
            searches = {call.backend for call in profile.calls if call.shape[0]}
            _backends.setdefault(item.originalname, set()).update(searches)


def pytest_sessionfinish():
    report = {name: sorted(used) for name, used in _backends.items()}
    Path(os.environ["SUBSTITUTE_REPORT"]).write_text(json.dumps(report))

"""Int8 weights, the live index, haversine, data frames and the estimators that came later."""

import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn.cluster
import sklearn.neighbors
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import haversine_distances

import halftile as ht
import halftile.cluster
import halftile.neighbors


def test_int8_weights(rows):
    w, exact = ht.pack(np.tile(rows, 20), quantize="int8"), np.tile(rows, 20).astype(np.float64)
    x, norms = exact.astype(np.float32), np.linalg.norm(exact, axis=1)
    assert (w.shape, w.dtype, w.nbytes < x.nbytes / 2) == (x.shape, np.int8, True)
    y = ht.linear(x, w)
    assert (abs(y - exact @ exact.T) < 0.01 * np.outer(norms, norms)).all()
    assert_array_equal(ht.linear(x[:1], pickle.loads(pickle.dumps(w))), y[:1], strict=True)
    assert_allclose(ht.gated_linear(x, w, w, activation="relu"), y.clip(0) * y, rtol=1e-5)
    assert ht.linear(ht.to_bfloat16(x), w).dtype == ht.bfloat16


def test_an_index_changes_and_is_stored(rows, tmp_path):
    index = ht.Index(rows[:3], ids=[7, 5, 9])
    assert list(index.add(rows[3:5])) == [10, 11]
    assert list(index.add(rows=np.full(12, 0.1), ids=20, round=True)) == [20]
    assert index.upsert(rows=np.full((2, 12), 0.1), ids=[7, 2], round=True) is None
    assert index.remove(ids={20, 9, 99}) == 2
    assert (5 in index, 9 in index, index.ids.flags.writeable) == (True, False, False)
    index.save(path := tmp_path / "index")
    loaded = ht.Index.load(path, lazy=False), ht.Index.load(path, mmap=True, lazy=True)
    for each in *loaded, pickle.loads(pickle.dumps(index)), copy.copy(index), index:
        assert each.ids.tolist() == [7, 5, 10, 11, 2]
        assert_array_equal(each.get(ids=5), rows[1], strict=True)
        assert_array_equal(each.get([11, 10]), rows[[4, 3]])
        assert each.search(each.get(7), 2).indices.tolist() == [[2, 7]]
        assert each.search(None, 1).indices[[0, 4]].tolist() == [[2], [7]]
        assert_array_equal(each.pairs(0), [[2], [7], [0]])
        assert list(each.add(rows[0])) == [21]


@pytest.mark.parametrize(("metric", "sign"), [("euclidean", 1), ("dot", -1)])
def test_searching_some_rows(rows, distances, metric, sign):
    index = ht.Index(np.empty((0, 12), np.float32), metric=metric)
    assert_array_equal(index.search(rows[0], 1, pad=True), [[[sign * np.inf]], [[-1]]])
    index.add(rows, ids=range(100, 160))
    some = {"among": range(100, 106), "mask": index.ids % 2 == 0}
    every = distances(rows[9:10], rows[:6:2], metric)[0]
    order = np.argsort(sign * every)
    found = index.search(rows[9], 4, pad=True, **some)
    assert_array_equal(found.indices[0], [*(100 + 2 * order), -1])
    assert_allclose(found.distances[0], [*every[order], sign * np.inf], rtol=1e-12)
    near = index.search_radius(rows[9], found.distances[0, 1], **some)
    assert_array_equal(near.indices, found.indices[0, :2])


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (ValueError, lambda index: index.add([1], ids=0)),
        (ValueError, lambda index: index.add([[1], [2]], ids=[5, 5])),
        (ValueError, lambda index: index.add([1], ids=2**63)),
        (ValueError, lambda index: index.upsert([1], ids=[0, 5])),
        (ValueError, lambda index: index.add([0.1])),
        (ValueError, lambda index: index.add([1e300], round=True)),
        (ValueError, lambda index: index.search([1], 2, among=0)),
        (TypeError, lambda index: index.remove([0, 1.5])),
        (KeyError, lambda index: index.get(5)),
        (KeyError, lambda index: index.search([1], 1, among=[5])),
    ],
)
def test_a_refused_call_changes_nothing(error, call):
    index = ht.Index(np.float32([[3], [4]]))
    with pytest.raises(error):
        call(index)
    assert (index.ids.tolist(), index.get([0, 1]).tolist()) == ([0, 1], [[3], [4]])


def test_haversine(rows):
    places = rows[:, :2].astype(np.float64) / 3
    expected = np.sort(haversine_distances(places))[:, 1:4]
    model = halftile.neighbors.NearestNeighbors(n_neighbors=3, metric="haversine").fit(places)
    assert_allclose(model.kneighbors()[0], expected, rtol=1e-12)
    assert_allclose(ht.knn(places, None, 3, metric="haversine").distances, expected, rtol=1e-12)
    assert_allclose(ht.Index(places, metric="haversine").search(None, 3)[0], expected, rtol=1e-12)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_data_frames(rows, frame):
    x, y, expected = rows[:, 0], rows[:, 1], ht.knn(rows[:, :2], rows[:, :2], 3)
    index = pickle.loads(pickle.dumps(ht.Index(frame({"x": x, "y": y}))))
    assert_array_equal(index.search(frame({"x": x, "y": y}), 3), expected)
    assert_array_equal(ht.knn(frame({"v": rows[:, :2].tolist()})["v"], rows[:, :2], 3), expected)
    with pytest.raises(ValueError):  # noqa: PT011
        index.search(frame({"y": y, "x": x}), 3)


@pytest.mark.parametrize("kind", ["Classifier", "Regressor", "Transformer"])
def test_radius_neighbors(rows, kind):
    x, q, results = rows.astype(np.float64), rows.astype(np.float64) + 0.1, []
    for module in halftile.neighbors, sklearn.neighbors:
        model = getattr(module, f"RadiusNeighbors{kind}")(radius=4).fit(x, np.arange(60.0) % 3)
        results.append(model.transform(q).toarray() if kind == "Transformer" else model.predict(q))
    assert_allclose(*results)


@pytest.mark.parametrize(
    ("name", "parameters", "attributes"),
    [
        ("KMeans", {"n_clusters": 4, "random_state": 0}, "cluster_centers_ inertia_ n_iter_"),
        (
            "HDBSCAN",
            {"min_cluster_size": 3, "min_samples": 1, "store_centers": "both", "copy": True},
            "probabilities_ centroids_ medoids_",
        ),
    ],
)
def test_clustering(rows, name, parameters, attributes):
    x = rows[:, :3].astype(np.float64)
    ours, theirs = (
        getattr(module, name)(**parameters).fit(x) for module in (halftile.cluster, sklearn.cluster)
    )
    assert isinstance(ours, type(theirs))
    assert ours.get_params().items() >= theirs.get_params().items()
    assert ours.labels_.max() > 0
    for attribute in "labels_", *attributes.split():
        assert_allclose(getattr(ours, attribute), getattr(theirs, attribute))
    if name == "KMeans":
        assert_array_equal(ours.predict(x), ours.labels_)
        assert_allclose(ours.transform(x + 1), theirs.transform(x + 1))

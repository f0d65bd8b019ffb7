"""Files in the formats, and of the estimators, that came after version 0.1.0."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import sklearn.cluster
import sklearn.neighbors
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

import halftile as ht

SAVED = Path(__file__).parent / "saved"
X, Y = np.arange(72).reshape(24, 3) ** 3 % 101.0, np.arange(24) % 3


def unpickle(name):
    return pickle.loads((SAVED / f"{name}.pickle").read_bytes())


def test_quantized_weights():
    packed, weight = unpickle("packed-int8-format2"), (np.arange(35).reshape(5, 7) - 17) / 3
    assert (packed.shape, packed.dtype) == ((5, 7), np.int8)
    errors = ht.linear(np.eye(7, dtype=np.float32), packed).T - weight
    assert (np.linalg.norm(errors, axis=1) <= 0.01 * np.linalg.norm(weight, axis=1)).all()


@pytest.mark.parametrize("way", ["pickle", "read", "mmap"])
def test_an_index_with_ids(way):
    """Its two rows with the highest ids, 100 and 91, had been removed."""
    rows, ids = np.arange(60).reshape(12, 5) ** 2 % 17 / 4 - 2, 100 - 9 * np.arange(12) ** 2
    if way == "pickle":
        index = unpickle("index-format2")
    else:
        index = ht.Index.load(SAVED / "index-format2.safetensors", mmap=way == "mmap")
    assert (index.dtype, index.metric) == (np.float32, "euclidean")
    assert_array_equal(index.ids, ids[2:])
    assert_array_equal(index.get(ids[2:]), rows[2:])
    index.add(rows[0])
    assert index.search(rows[0], 1).indices.item() == 101


def test_an_index_with_names_and_a_carried_column(command):
    path = SAVED / "named-index-format2.safetensors"
    Path("new.csv").write_text("y,town,x\n4,Dal,3\n")
    header, *rows = command(f"index search '{path}' new.csv -k 3")
    table = dict(zip(header, zip(*rows, strict=True), strict=True))
    assert table["neighbor_id"] == ("007", "Cay, N", "Åby")
    assert table["neighbor_note"][1:] == ("", "north")
    assert table["distance"] == ("0.0", "1.0", "25.0")


def test_kmeans():
    model = unpickle("estimator-kmeans-format1")
    expected = sklearn.cluster.KMeans(3, init=X[:3], n_init=1).fit(X)
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, rtol=1e-12)
    assert_array_equal(model.predict(X + 0.5), expected.predict(X + 0.5))


def test_hdbscan():
    model = unpickle("estimator-hdbscan-format1")
    expected = sklearn.cluster.HDBSCAN(2, min_samples=1, copy=True).fit(X)
    assert adjusted_rand_score(model.labels_, expected.labels_) == 1
    assert (
        adjusted_rand_score(model.dbscan_clustering(30, 2), expected.dbscan_clustering(30, 2)) == 1
    )


def test_radius_neighbors():
    model = unpickle("estimator-radius-format1")
    expected = sklearn.neighbors.RadiusNeighborsClassifier(40).fit(X, Y)
    assert_allclose(model.predict_proba(X + 0.5), expected.predict_proba(X + 0.5), rtol=1e-12)


@pytest.mark.parametrize("way", ["pickle", "read", "mmap"])
def test_an_indexs_names_and_columns_are_its_metadata(way):
    """After the command had built it, Python removed the id 1 and added a row."""
    if way == "pickle":
        index = unpickle("typed-index-format2")
    else:
        index = ht.Index.load(SAVED / "typed-index-format2.safetensors", mmap=way == "mmap")
    assert index.ids.tolist() == [0, 2, 3]
    cells = index.metadata()
    assert_array_equal(cells.pop("score"), [np.float32(0.1), np.nan, np.nan])
    assert {title: column.tolist() for title, column in cells.items()} == {
        "id": [2**60 + 1, -3, None],
        "text": ["één", None, None],
        "year": [2023, 2024, None],
        "ok": [True, False, None],
        "day": ["2024-01-31", None, None],
        "hash": ["18446744073709551615", "2", None],
    }
    assert index.search([0, 0], 1, where={"year": 2024}).indices.item() == 2


@pytest.mark.parametrize("version", [1, 2])
def test_names_open_in_python(version):
    index = ht.Index.load(SAVED / f"named-index-format{version}.safetensors")
    assert index.metadata()["town"].tolist() == ["Åby", "007", "Cay, N"]


@pytest.mark.parametrize("way", ["pickle", "read", "mmap"])
def test_an_index_with_metadata(way):
    """The id 4 had been removed, and the id -2 replaced."""
    if way == "pickle":
        index = unpickle("index-format3")
    else:
        index = ht.Index.load(SAVED / "index-format3.safetensors", mmap=way == "mmap")
    assert index.ids.tolist() == [7, -2, 9]
    assert index.get([7, -2, 9]).tolist() == [[1, 0, 0, 0], [2, 2, 2, 2], [0, 0, 1, 0]]
    cells = index.metadata()
    assert_array_equal(cells.pop("score"), [0.1, np.nan, 2.5])
    assert {title: column.tolist() for title, column in cells.items()} == {
        "text": ["één", "", None],
        "year": [2023, None, 2**60 + 1],
        "ok": [True, None, None],
    }
    assert list(index.add(np.ones(4, np.float32))) == [10]


def test_hdbscan_that_predicts():
    model = unpickle("estimator-hdbscan-predicting-format1")
    assert model.predict([[0.5], [7], [12]]).tolist() == [0, 1, -1]

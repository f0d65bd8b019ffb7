"""Files that version 0.1.0 saved, in each of its formats."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import sklearn.cluster
import sklearn.neighbors
import torch
from numpy.testing import assert_allclose, assert_array_equal

import halftile as ht
import halftile.torch

SAVED = Path(__file__).parent / "saved"


def unpickle(name):
    return pickle.loads((SAVED / f"{name}-format1.pickle").read_bytes())


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_packed_weights(dtype):
    packed = unpickle(f"packed-{dtype}")
    assert packed.dtype == dtype
    expected = ((np.arange(35).reshape(5, 7) - 17) / 3).astype(dtype).astype(np.float32)
    assert_array_equal(ht.linear(np.eye(7, dtype=np.float32), packed).T, expected)


def test_indexes():
    rows = (np.arange(60).reshape(12, 5) ** 2 % 17 / 4 - 2).astype(ht.bfloat16)
    path = SAVED / "index-format1.safetensors"
    for index in unpickle("index"), ht.Index.load(path), ht.Index.load(path, mmap=True):
        assert (index.shape, index.dtype, index.metric) == ((12, 5), ht.bfloat16, "cosine")
        assert_array_equal(index.search(rows, 12), ht.knn(rows, rows, 12, metric="cosine"))


def test_an_index_with_names(command):
    """It was built from the rows `Åby,0,0`, `007,3,4` and `"Cay, N",3,5` under `town,x,y`."""
    path = SAVED / "named-index-format1.safetensors"
    Path("new.csv").write_text("y,town,x\n4,Dal,3\n")
    assert command(f"index search '{path}' new.csv -k 3") == [
        ["query", "query_id", "rank", "neighbor", "neighbor_id", "distance"],
        ["0", "Dal", "1", "1", "007", "0.0"],
        ["0", "Dal", "2", "2", "Cay, N", "1.0"],
        ["0", "Dal", "3", "0", "Åby", "25.0"],
    ]
    assert ht.Index.load(path).metric == "sqeuclidean"


@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("neighbors", lambda model, x: model.kneighbors(x)[0]),
        ("manhattan", lambda model, x: model.kneighbors(x)[0]),
        ("classifier", lambda model, x: model.predict_proba(x)),
        ("regressor", lambda model, x: model.predict(x)),
        ("transformer", lambda model, x: model.transform(x).toarray()),
        ("outliers", lambda model, x: model.score_samples(x)),
        ("dbscan", lambda model, x: model.labels_),
    ],
)
def test_estimators(name, use):
    x, y = np.arange(72).reshape(24, 3) ** 3 % 101.0, np.arange(24) % 3
    expected = {
        "neighbors": sklearn.neighbors.NearestNeighbors(),
        "manhattan": sklearn.neighbors.NearestNeighbors(metric="manhattan"),
        "classifier": sklearn.neighbors.KNeighborsClassifier(),
        "regressor": sklearn.neighbors.KNeighborsRegressor(weights="distance"),
        "transformer": sklearn.neighbors.KNeighborsTransformer(metric="cosine"),
        "outliers": sklearn.neighbors.LocalOutlierFactor(4, novelty=True),
        "dbscan": sklearn.cluster.DBSCAN(30, min_samples=2),
    }[name].fit(x, y)
    model = unpickle(f"estimator-{name}")
    assert model.get_params() == expected.get_params()
    with ht.profile() as profile:
        assert_allclose(use(model, x + 0.5), use(expected, x + 0.5), rtol=1e-6)
    assert all((call.backend == "sklearn") == (name == "manhattan") for call in profile.calls)


def test_accelerated_modules():
    layer = unpickle("accelerated")
    with torch.inference_mode(), ht.profile() as profile:
        assert layer(torch.ones(3)).tolist() == [3.5, 11.5]
    assert (profile.calls[-1].op, profile.calls[-1].backend) == ("linear", "native")
    assert halftile.torch.report(layer)[0].dtype == torch.bfloat16

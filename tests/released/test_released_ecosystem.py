import copy
import pickle

import dask
import dask.array as da
import numpy as np
import pytest
import sklearn.cluster
import sklearn.neighbors
import torch
from numpy.testing import assert_allclose, assert_array_equal

import halftile as ht
import halftile.cluster
import halftile.dask
import halftile.neighbors
import halftile.torch


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("NearestNeighbors", lambda model, x, y: model.fit(x).kneighbors()),
        ("NearestNeighbors", lambda m, x, y: m.fit(x).radius_neighbors_graph(x, 4).toarray()),
        ("KNeighborsClassifier", lambda model, x, y: model.fit(x, y).predict_proba(x + 1)),
        ("KNeighborsRegressor", lambda model, x, y: model.fit(x, y).predict(x + 1)),
        ("KNeighborsTransformer", lambda model, x, y: model.fit(x).transform(x + 1).toarray()),
        ("LocalOutlierFactor", lambda model, x, y: model.fit(x).negative_outlier_factor_),
    ],
)
def test_neighbors(rows, name, use, metric):
    ours, theirs = (
        getattr(module, name)(n_neighbors=3, metric=metric, leaf_size=9, n_jobs=1)
        for module in (halftile.neighbors, sklearn.neighbors)
    )
    assert isinstance(ours, type(theirs))
    assert ours.get_params() == theirs.get_params()
    x, y = rows.astype(np.float64), np.arange(60) % 3
    assert_allclose(use(ours, x, y), use(theirs, x, y))


def test_dbscan(rows):
    ours, theirs = (
        module.DBSCAN(eps=3, min_samples=4).fit(rows, sample_weight=np.arange(60) % 3)
        for module in (halftile.cluster, sklearn.cluster)
    )
    for name in ("labels_", "core_sample_indices_", "components_"):
        assert_array_equal(getattr(ours, name), getattr(theirs, name))


def test_dask(rows):
    data = da.from_array(rows, chunks=(25, 12))
    with dask.config.set({"halftile.max-pairs": 4, "scheduler": "synchronous"}):
        found = dask.compute(*halftile.dask.knn(data=data, queries=None, k=3, metric="cosine"))
        labels = halftile.dask.dbscan(data=data, eps=3, min_samples=3, metric="euclidean").compute()
    assert_array_equal(found, ht.knn(rows, None, 3, metric="cosine"))
    assert_array_equal(labels, sklearn.cluster.DBSCAN(3, min_samples=3).fit_predict(rows))


def test_tensors(rows):
    x = torch.from_numpy(rows)
    for y in ht.matmul(rows, x.T), ht.linear(x, ht.pack(x)):
        torch.testing.assert_close(y, x @ x.T)
    assert_array_equal(ht.knn(x, x, 2), ht.knn(rows, rows, 2))


@pytest.mark.parametrize("dtype", [None, torch.float32, torch.bfloat16])
def test_accelerate(rows, dtype):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(12, 8), torch.nn.Linear(8, 4)).bfloat16().float()
    x = torch.from_numpy(rows)
    expected = model(x).detach()
    options = {"dtype": dtype, "filter": lambda name, layer: name == "0", "fuse": False}
    assert halftile.torch.accelerate(model=model, **options) is model
    for each in model, copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        with torch.inference_mode(), ht.profile() as profile:
            torch.testing.assert_close(each(x), expected)
        assert (profile.calls[-1].op, profile.calls[-1].shape) == ("linear", (60, 8, 12))

    first, second = report = halftile.torch.report(model=model)
    assert isinstance(report, halftile.torch.Report)
    assert isinstance(first, halftile.torch.LayerReport)
    assert (first.name, first.shape, first.dtype) == ("0", (8, 12), dtype or torch.float32)
    assert (first.fused, first.reason, first.nbytes) == (False, None, report.nbytes)
    assert first.kernel in str(report)
    assert isinstance(second.reason, str)

    assert halftile.torch.restore(model=model) is model
    assert type(model[0]) is torch.nn.Linear

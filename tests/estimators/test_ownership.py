"""A fitted estimator answers for the rows as they were at `fit`."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn.neighbors
from numpy.testing import assert_array_equal
from samples import normal
from scipy import sparse

from halftile.cluster import HDBSCAN
from halftile.neighbors import KNeighborsRegressor, NearestNeighbors


def read_only_view(rows):
    view = rows.view()
    view.flags.writeable = False
    return view


FORMS = {
    "array": lambda rows: rows,
    "read-only view": read_only_view,
    "read-only buffer": lambda rows: np.asarray(memoryview(rows).toreadonly()),
    "frame": lambda rows: pd.DataFrame(rows, copy=False),
    "tree": lambda rows: sklearn.neighbors.KDTree(rows),
    "estimator": lambda rows: sklearn.neighbors.NearestNeighbors().fit(rows),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64])
@pytest.mark.parametrize(
    "options", [{}, {"metric": "manhattan"}, {"metric": "manhattan", "algorithm": "brute"}]
)
def test_rows_that_change_after_fit(form, dtype, options):
    rows, queries = (normal((60, 3)) * 99).astype(dtype), normal((9, 3), seed=1) * 99
    expected = NearestNeighbors(**options).fit(FORMS[form](rows.copy())).kneighbors(queries)
    model = NearestNeighbors(**options).fit(FORMS[form](rows))
    rows[:] = rows[::-1].copy()
    for each in (model, pickle.loads(pickle.dumps(model))):
        assert_array_equal(each.kneighbors(queries), expected)


def test_sparse_rows_and_targets_that_change_after_fit():
    for rows in (normal((60, 3)), sparse.csr_array(normal((60, 3)))):
        targets, queries = np.arange(60.0), normal((9, 3), seed=1)
        model = KNeighborsRegressor().fit(rows, targets)
        expected = model.predict(queries)
        rows *= -1
        targets[:] = 0
        assert_array_equal(model.predict(queries), expected)


def test_hdbscans_rows_that_change_after_fit():
    rows = np.c_[[0.0, 1, 2, 10, 11, 12]]
    model = HDBSCAN(3, 1, copy=True, prediction_data=True).fit(rows)
    rows[:] = rows[::-1].copy()
    assert model.predict([[1], [11]]).tolist() == [0, 1]


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("mode", ["r", "r+", "c"])
def test_only_a_file_that_is_mapped_for_reading_is_not_copied(mode, metric, tmp_path):
    np.save(tmp_path / "rows.npy", normal((60, 20)))
    rows = np.load(tmp_path / "rows.npy", mmap_mode=mode)[5:]
    model = NearestNeighbors(metric=metric).fit(rows)
    assert np.shares_memory(model._fit_X, rows) == (mode == "r")

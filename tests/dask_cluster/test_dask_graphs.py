"""What the graphs look like, and what bad input does to them."""

import collections
import importlib
import sys

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask_cluster.chunked import cut
from samples import normal

from halftile.dask import dbscan, knn

pytestmark = pytest.mark.usefixtures("in_process")

ROWS = da.ones((10, 3), chunks=4)

each_job = pytest.mark.parametrize(
    "job",
    [
        lambda data: knn(data, np.ones((9, 3)), 2),
        lambda data: knn(data, None, 2),
        lambda data: dbscan(data, 1),
    ],
    ids=["knn", "own rows", "dbscan"],
)


def steps(array):
    """halftile's own tasks, by what they do."""
    tasks = collections.defaultdict(list)
    for key, task in array.dask.layers[array.name].items():
        tasks[key[0].removeprefix("halftile-").rpartition("-")[0]].append(task)
    return tasks


def billion_rows():
    return da.empty((10**9, 128), dtype=np.float32, chunks=(1 << 18, 128))


def test_a_billion_rows_are_searched_a_chunk_at_a_time_and_merged_in_a_tree():
    tasks = steps(knn(billion_rows(), np.ones((10_000, 128)), 10).indices)
    assert {step: len(tasks[step]) for step in tasks} == {
        "search": 3815,
        "merge": 1273,
        "indices": 1,
    }
    assert max(len(task.dependencies) for task in tasks["merge"]) == 4
    assert not any(task.data_producer for task in tasks["search"])


def test_pairs_of_a_billion_rows_stay_within_the_budget():
    with dask.config.set({"halftile.max-pairs": 1024}):
        search = steps(knn(billion_rows(), None, 10).indices)["search"]
        tasks = steps(dbscan(billion_rows(), 1))
    assert len(search) == len(tasks["adopt"]) == 32 * 32
    assert len(tasks["count-across"]) == len(tasks["link-across"]) == 32 * 31 // 2
    assert all(task.data_producer for task in search + tasks["count-across"])


@pytest.mark.parametrize(("threads", "blocks"), [(1, 2), (2, 4), (10, 8), (100, 28)])
def test_dbscan_has_a_few_pairs_of_blocks_for_each_thread(threads, blocks):
    with dask.config.set(num_workers=threads):
        tasks = steps(dbscan(da.empty((28 * 20_000, 8), chunks=(10_000, 8)), 1))
    assert len(tasks["cluster-alone"]) == blocks


@pytest.mark.parametrize("dtype", [">f4", ">i2", bool])
def test_checking_the_arguments_converts_nothing(dtype):
    beyond_any_memory = da.empty((10**15, 128), dtype=dtype, chunks=(10**15, 128))
    assert knn(beyond_any_memory, beyond_any_memory, 2).indices.shape == (10**15, 2)


def test_tiny_chunks_are_joined():
    assert len(steps(knn(da.ones((8000, 3), chunks=(2, 3)), None, 1).indices)["search"]) == 8 * 8


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: knn(ROWS, None, 10), ValueError, "k is 10 but the data has only 9 rows besides"),
        (lambda: knn(ROWS, ROWS, 0), ValueError, "k is 0"),
        (lambda: knn(ROWS, ROWS, 1.5), TypeError, "k must be a whole number"),
        (lambda: knn(ROWS, ROWS, 1, metric="l1"), ValueError, "metric must be one of"),
        (lambda: knn(ROWS, ROWS[:, :2], 1), ValueError, "queries has 2 columns but the data has 3"),
        (lambda: knn(ROWS[:0], ROWS, 1), ValueError, "data has no rows"),
        (lambda: knn(ROWS[0], ROWS, 1), ValueError, r"data has shape \(3,\)"),
        (lambda: knn(ROWS, ROWS[None], 1), ValueError, r"queries has shape \(1, 10, 3\)"),
        (lambda: knn(ROWS * 1j, ROWS, 1), TypeError, "data is complex128"),
        (lambda: knn(ROWS.astype("U3"), ROWS, 1), TypeError, "data must be an array of numbers"),
        (lambda: knn(ROWS, ROWS[ROWS[:, 0] > 0], 1), ValueError, "queries.compute_chunk_sizes"),
        (lambda: dbscan(dd.from_pandas(pd.DataFrame({"x": [1]})), 1), TypeError, "to_dask_array"),
        (lambda: dbscan(ROWS, -1), ValueError, "eps is -1.0"),
        (lambda: dbscan(ROWS, 1, 0), ValueError, "min_samples is 0"),
        (lambda: dbscan(ROWS, 1, 2.5), TypeError, "min_samples must be a whole number"),
        (lambda: dbscan(ROWS, 1, metric="dot"), ValueError, "dot is not a distance"),
    ],
)
def test_bad_arguments_fail_at_the_call(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_bad_budget():
    with dask.config.set({"halftile.max-pairs": 0}), pytest.raises(ValueError, match="max-pairs"):
        dbscan(ROWS, 1)


@each_job
@pytest.mark.parametrize("row", [3, 25, 59])
@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (2**53 + 1, str(2**53 + 1))])
def test_a_bad_value_is_named_by_its_row_in_the_whole_array(job, row, value, name):
    rows = (normal((60, 3)) * 100).astype(type(value))
    rows[row, 2] = value
    with pytest.raises(ValueError, match=f"(knn|dbscan): data has {name} in row {row}, column 2"):
        dask.compute(job(cut(rows, 20, 2, 20)))


def test_a_bad_query_is_named():
    queries = np.ones((40_000, 3))
    queries[30_000, 1] = np.inf
    with pytest.raises(ValueError, match="queries has infinity in row 30000, column 1"):
        dask.compute(knn(cut(np.ones((10, 3))), cut(queries, 20_000), 1))


@each_job
@pytest.mark.parametrize("columns", [1, 3])
def test_masked_values_are_refused(job, columns):
    with pytest.raises(ValueError, match="data has masked values"):
        dask.compute(job(da.ma.masked_less(cut(normal((20, 3)), 9, columns=columns), 0)))


@each_job
def test_chunks_that_are_not_as_declared_are_refused(job):
    with pytest.raises(ValueError, match=r"came to shape \(1, 3\), but the array declares"):
        dask.compute(job(ROWS.map_blocks(lambda chunk: chunk[:1])))


@pytest.mark.parametrize("package", ["dask", "scipy"])
def test_the_import_names_the_extra(monkeypatch, package):
    for name in ("halftile.dask", "halftile._integrations.dask"):
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ModuleNotFoundError, match=rf"needs {package}; .* 'halftile\[dask\]'"):
        importlib.import_module("halftile.dask")

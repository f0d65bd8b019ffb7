"""`halftile.dask.knn` gives the bits of a plain float64 search, however the rows are chunked."""

import dask
import dask.array as da
import numpy as np
import pytest
from dask_cluster.chunked import at_random, cut, lattice
from processes import flush_to_zero, linux_only
from samples import normal
from search.hard_data import each_metric
from search.oracle import Oracle, assert_identical

import halftile as ht
from halftile._integrations.dask import blocks
from halftile.dask import knn

pytestmark = pytest.mark.usefixtures("in_process")


def check(data, queries, k, metric="euclidean"):
    lazy = knn(data, queries, k, metric=metric)
    rows, asked = dask.compute(data, queries)
    asked = None if asked is None else np.atleast_2d(asked)
    found = dask.compute(*lazy)
    assert_identical(found, Oracle(rows, asked, metric).nearest(k))
    assert [(a.shape, a.dtype) for a in lazy] == [(a.shape, a.dtype) for a in found]


@each_metric
@pytest.mark.parametrize("k", [1, 7, 149])
@pytest.mark.parametrize("rows", [lattice(150, 3), normal((150, 40))], ids=["ties", "normal"])
def test_uneven_chunks(rows, k, metric):
    check(at_random(rows, seed=k), at_random(rows[:30] + 1, seed=k), k, metric)
    check(at_random(rows, seed=k), None, k, metric)


@pytest.mark.parametrize("count", [2, 3, 8, 30])
def test_chunks_of_one_row(count):
    data = da.from_array(lattice(count, 2), chunks=(1, 2))
    check(data, None, count - 1)
    check(data, data, count)


def test_ties_go_to_the_lower_row():
    found = knn(da.ones((500, 4), chunks=(3, 4)), np.ones(4), 5)
    assert found.indices.compute().tolist() == [[0, 1, 2, 3, 4]]


def test_distances_that_overflow_are_tied():
    check(cut(lattice(40, 2).astype(float) * 1e200, 3, 9, 12), None, 20)


@linux_only
@pytest.mark.parametrize("metric", ["sqeuclidean", "dot"])
def test_flush_to_zero_changes_nothing(metric):
    rows = (lattice(40, 2, span=9).astype(float) - 4) * 1e-160
    with flush_to_zero():
        found = dask.compute(*knn(cut(rows, 9, 12), None, 30, metric=metric))
    assert_identical(found, Oracle(rows, None, metric).nearest(30))


@pytest.mark.parametrize(
    "dtype", [np.float64, np.float16, ht.bfloat16, np.int8, np.uint8, np.int64, bool, ">f4"]
)
def test_dtypes(dtype):
    check(at_random(lattice(60, 5).astype(dtype), seed=0), normal((9, 5)), 4)


def test_chunked_columns():
    rows = normal((60, 20))
    check(cut(rows, 7, 0, 30, columns=(3, 0, 17)), cut(rows[:9], 4, columns=6), 5)


def test_arguments_that_are_in_memory_or_one_row():
    rows = normal((50, 6))
    check(rows, cut(rows[:9], 4), 3)
    check(cut(rows, 20), rows[3].tolist(), 3)
    check(cut(rows, 20), da.from_array(rows[3], chunks=4), 3)


def test_no_queries():
    for queries in (np.empty((0, 3)), da.empty((0, 3))):
        distances, indices = dask.compute(*knn(da.ones((9, 3), chunks=4), queries, 2))
        assert_identical((distances, indices), ht.knn(np.ones((9, 3)), np.empty((0, 3)), 2))


@pytest.mark.parametrize("pairs", [1, 2, 7, 1000])
def test_many_blocks_of_queries_within_a_budget(monkeypatch, pairs):
    monkeypatch.setattr(blocks, "_WORTHWHILE_ROWS", 10)
    data, queries = at_random(lattice(90, 3), 0, cuts=12), at_random(lattice(70, 3, seed=1), 1)
    with dask.config.set({"halftile.max-pairs": pairs}):
        for asked in (queries, None):
            check(data, asked, 6)
            assert sum("-search-" in key[0] for key in knn(data, asked, 6).indices.dask) <= pairs


def test_results_have_the_chunks_of_the_queries():
    data, queries = at_random(normal((80, 3)), 0), at_random(normal((40, 3), seed=1), 1)
    for asked, rows in ((queries, queries), (None, data)):
        for array in knn(data, asked, 3):
            assert array.chunks == (rows.chunks[0], (3,))
            assert [len(block.compute()) for block in array.blocks] == list(rows.chunks[0])


def test_nothing_is_read_until_asked_and_then_once():
    read = []

    def note(chunk):
        read.append(len(chunk))
        return chunk

    found = knn(cut(normal((60, 3)), 10, 0, 20).map_blocks(note, meta=np.empty((0, 0))), None, 3)
    assert read == []
    with ht.profile() as profile:
        dask.compute(found)
    assert sorted(read) == [10, 20, 30]
    assert len(profile.calls) == 3 * 3


def test_searches_computed_together_keep_apart():
    rows = normal((40, 3))
    data = cut(rows, 9, 9)
    cases = [(None, 2, "euclidean"), (None, 3, "euclidean"), (None, 2, "dot"), (rows, 2, "dot")]
    found = dask.compute(*(knn(data, q, k, metric=metric) for q, k, metric in cases))
    for ours, (q, k, metric) in zip(found, cases, strict=True):
        assert_identical(ours, ht.knn(rows, q, k, metric=metric))

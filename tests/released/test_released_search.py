import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import halftile as ht

each_metric = pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine", "dot"])


@each_metric
def test_nearest_rows(rows, distances, metric):
    queries = rows[:7] + 0.25
    every = distances(queries, rows, metric)
    nearest = np.argsort(-every if metric == "dot" else every)[:, :4]
    for found in (
        ht.knn(data=rows, queries=queries, k=4, metric=metric),
        ht.Index(data=rows, metric=metric, copy=False).search(queries=queries, k=4),
    ):
        assert found._fields == ("distances", "indices")
        assert_array_equal(found.indices, nearest, strict=True)
        assert_allclose(found.distances, np.take_along_axis(every, nearest, 1), rtol=1e-12)


def test_the_data_as_queries_and_a_single_query(rows, distances):
    nearest = np.argsort(distances(rows, rows))
    assert_array_equal(ht.knn(rows, None, 3).indices, nearest[:, 1:4])
    assert_array_equal(ht.Index(rows).search(None, 3).indices, nearest[:, 1:4])
    assert_array_equal(ht.knn(rows, rows[0], 3).indices, nearest[:1, :3])


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16", "int8", "uint8"])
def test_an_index_describes_itself(rows, dtype):
    rows = np.abs(9 * rows).astype(dtype)
    index = ht.Index(rows[:50], metric="cosine", copy=True)
    assert index.add(rows=rows[50:]) == range(50, 60)
    assert (len(index), index.shape, index.dtype, index.metric) == (60, (60, 12), dtype, "cosine")
    assert index.nbytes >= rows.nbytes


def test_a_mask(rows, distances):
    found = ht.Index(rows).search(rows[:5], 3, mask=np.arange(60) % 2 == 0)
    assert_array_equal(found.indices, 2 * np.argsort(distances(rows[:5], rows[::2]))[:, :3])


def test_rows_within_a_radius(rows, distances):
    index, every = ht.Index(rows), distances(rows, rows)
    near = index.search_radius(queries=rows[:5], radius=4)
    assert near._fields == ("offsets", "distances", "indices")
    for query, span in enumerate(map(slice, near.offsets, near.offsets[1:])):
        expected = np.argsort(every[query])[: (every[query] <= 4).sum()]
        assert_array_equal(near.indices[span], expected)
        assert_allclose(near.distances[span], every[query, expected])
    pairs = index.pairs(radius=4)
    assert pairs._fields == ("i", "j", "distances")
    assert_array_equal([pairs.i, pairs.j], np.nonzero(np.triu(every <= 4, 1)))
    assert_allclose(pairs.distances, every[pairs.i, pairs.j])


def test_an_index_can_be_stored(rows, tmp_path):
    index = ht.Index(rows, metric="dot")
    index.save(path=tmp_path / "index")
    for copy in (
        ht.Index.load(path=tmp_path / "index"),
        ht.Index.load(str(tmp_path / "index"), mmap=True),
        pickle.loads(pickle.dumps(index)),
    ):
        assert_array_equal(copy.search(rows, 3), index.search(rows, 3))


@each_metric
def test_pairwise_distances(rows, distances, metric):
    found = ht.pairwise_distances(X=rows[:9], Y=rows, metric=metric)
    assert found.dtype == np.float32
    assert_allclose(found, distances(rows[:9], rows, metric), rtol=1e-4, atol=1e-4)
    found = ht.pairwise_distances(rows.astype(np.float64), metric=metric)
    assert_allclose(found, distances(rows, rows, metric), rtol=1e-11, atol=1e-11)


def test_bad_input_is_a_value_error(rows):
    with pytest.raises(ValueError, match="61"):
        ht.knn(rows, rows, 61)
    rows[17, 3] = np.nan
    with pytest.raises(ValueError, match="17"):
        ht.Index(rows)

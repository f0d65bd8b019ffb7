"""Small inputs on which other libraries have gone wrong, with answers known in advance."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from samples import normal
from search.hard_data import each_metric
from search.oracle import Oracle, assert_identical

import halftile as ht


def through_an_index(data, queries, k, metric="euclidean"):
    return ht.Index(data, metric=metric).search(queries, k)


each_way = pytest.mark.parametrize("search", [ht.knn, through_an_index])


@pytest.mark.kernels
def test_far_from_the_origin(kernel):
    data = np.full((128, 64), 4096, np.float32)
    data[:, 0] += np.arange(128)
    distances, indices = ht.knn(data, data + 0.25, 1)
    assert_array_equal(indices[:, 0], np.arange(128))
    assert (distances == 2).all()


def test_tight_clumps_far_apart(kernel):
    data = np.repeat(np.float32([1024, -1024]), 300)[:, None] * np.ones(64, np.float32)
    data[:, 0] += np.tile(np.arange(300), 2) / 256
    assert (ht.knn(data, data, 2).distances == [0, 1 / 256]).all()


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_a_row_is_at_zero_from_itself(kernel, metric):
    data = normal((100, 50)) * 100 + 1000
    assert_identical(ht.knn(data, data, 1, metric=metric), (np.zeros((100, 1)), np.c_[:100]))


@pytest.mark.parametrize("scale", [2.0**70, 2.0**-80])
@each_metric
def test_distances_scale_exactly(kernel, metric, scale):
    data, queries = normal((200, 40)), normal((20, 40), seed=1)
    distances, indices = ht.knn(data, queries, 5, metric=metric)
    factor = scale ** {"cosine": 0, "euclidean": 1}.get(metric, 2)
    found = ht.knn(data * scale, queries * scale, 5, metric=metric)
    assert_identical(found, (distances * factor, indices))


@each_way
@each_metric
def test_ties_go_to_the_lower_row(search, metric):
    data = np.tile(normal(30), (500, 1))
    assert (search(data, data[:9], 5, metric=metric).indices == np.arange(5)).all()
    others = [[j for j in range(6) if j != i][:5] for i in range(500)]
    assert_array_equal(search(data, None, 5, metric=metric).indices, others)


@each_way
def test_ties_are_of_the_returned_value(search):
    data, origin = np.array([[1, 2.0**-26], [1, 0]]), np.zeros((5, 2))
    assert (search(data, origin, 2).indices == [0, 1]).all()  # both roots round to 1
    assert (search(data, origin, 2, metric="sqeuclidean").indices == [1, 0]).all()


@each_way
def test_sums_that_overflow_are_infinite_and_tie(search):
    distances, indices = search([[1e308], [-1e308], [1e200], [0]], np.zeros((5, 1)), 4)
    assert (distances == [0, np.inf, np.inf, np.inf]).all()
    assert (indices == [3, 0, 1, 2]).all()


@each_way
def test_cosine_of_zero_parallel_and_opposite_rows(search):
    row = normal(33, float)
    data = np.array([0 * row, -7 * row, 3 * row, 1e-300 * row, 1e300 * row])
    distances, indices = search(data, np.array([row, 0 * row] * 3), 5, metric="cosine")
    assert ((distances[0, :3] >= 0) & (distances[0, :3] <= 1e-15)).all()
    assert_array_equal(indices[0, 3:], [0, 1])
    assert distances[0, 3] == 1
    assert 2 - 1e-15 <= distances[0, 4] <= 2
    assert (distances[1] == 1).all()


def test_the_radius_is_inside(kernel):
    grid = np.indices((20, 20), np.float32).reshape(2, -1).T
    index = ht.Index(grid)
    assert np.bincount(np.diff(index.search_radius(None, 1).offsets)).tolist() == [0, 0, 4, 72, 324]
    assert len(index.pairs(1).i) == 2 * 19 * 20
    assert len(index.pairs(np.nextafter(1, 0)).i) == 0


def test_a_radius_on_the_distance_differs_from_one_on_the_sum():
    index, origin = ht.Index([[1, 1, 1], [1, 1, 0]]), [0, 0, 0]
    assert index.search_radius(origin, 3**0.5).indices.tolist() == [1, 0]
    on_sum = index._search_radius(origin, 3**0.5, on_sum=True)
    assert (on_sum.indices.tolist(), on_sum.distances.tolist()) == ([1], [2**0.5])


@each_metric
@pytest.mark.parametrize("radius", [0, np.inf])
def test_the_extreme_radii(metric, radius):
    data = np.tile(normal((30, 20)), (2, 1))
    index, oracle = ht.Index(data, metric=metric), Oracle(data, None, metric)
    for value in (radius, -radius) if metric == "dot" else (radius,):
        assert_identical(index.search_radius(None, value), oracle.within(value))
        assert_identical(index.pairs(value), oracle.pairs(value))


@each_way
@each_metric
def test_a_query_does_not_depend_on_its_batch(search, metric):
    data, queries = normal((1500, 48)), normal((1000, 48), seed=1)
    among = [part[617:618] for part in search(data, queries, 10, metric=metric)]
    assert_identical(search(data, queries[617], 10, metric=metric), among)


@each_way
def test_k_may_be_every_row(search):
    data, queries = normal((700, 20)), normal((6, 20), seed=1)
    assert_identical(search(data, queries, 700), Oracle(data, queries, "euclidean").nearest(700))


def test_more_queries_than_are_routed_at_once():
    data, queries = np.c_[:100.0], np.c_[: 2**19 + 50] % 100 + 0.25
    index, nearest = ht.Index(data), np.arange(len(queries)) % 100
    assert_array_equal(index.search(queries, 1).indices[:, 0], nearest)
    assert_array_equal(index.search_radius(queries, 0.25).indices, nearest)


def test_no_queries():
    data, none = normal((9, 4)), np.empty((0, 4))
    empty = np.empty((0, 2)), np.empty((0, 2), np.int64)
    assert_identical(ht.knn(data, none, 2), empty)
    assert_identical(ht.Index(data).search(none.astype(int), 2), empty)
    nothing = np.zeros(1, np.int64), np.empty(0), np.empty(0, np.int64)
    assert_identical(ht.Index(data).search_radius(none, 1), nothing)

"""However the values arrive, the answers are those for a clean copy."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from samples import BF16, LAYOUTS, Foreign, each_layout, integers, normal
from search.oracle import Oracle, assert_identical

import halftile as ht
from halftile.search import inputs


def check(data, queries, form):
    """Every entry point, given `form(array)` in place of each array."""
    oracle, own = Oracle(data, queries, "euclidean"), Oracle(data, None, "euclidean")
    assert_identical(ht.knn(form(data), form(queries), 3), oracle.nearest(3))
    assert_identical(ht.knn(form(data), None, 3), own.nearest(3))
    assert_identical(ht.knn(form(data), form(queries[0]), 3), [a[:1] for a in oracle.nearest(3)])
    radius, mask = oracle.radius(3), np.arange(len(data)) % 3 == 0
    for copy in (True, False):
        index = ht.Index(form(data[:-9]), copy=copy)
        index.add(form(data[-9:]))
        assert_identical(index.search(form(queries), 3, mask=form(mask)), oracle.nearest(3, mask))
        assert_identical(index.search_radius(form(queries), radius), oracle.within(radius))
        assert_identical(index.pairs(radius), own.pairs(radius))
    found = ht.pairwise_distances(form(queries), form(data))
    np.testing.assert_allclose(found, oracle.values, rtol=1e-4)


@each_layout
@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "int8", "int32"])
@pytest.mark.parametrize("columns", [1, 37])
def test_layouts(layout, dtype, columns):
    check(integers((60, columns), dtype), integers((9, columns), dtype, seed=1), layout)


@pytest.mark.parametrize("name", ["transposed", "stepped", "unaligned", "reversed rows"])
def test_bfloat16_layouts(name):
    check(normal((60, 37), BF16), normal((9, 37), BF16, seed=1), LAYOUTS[name])


@pytest.mark.parametrize("shape", [(1, 20), (60, 1)])
def test_broadcast_rows_and_columns(shape):
    data = np.broadcast_to(normal(shape), (60, 20))
    check(data, data[:9], lambda array: array)


def test_lists():
    check(normal((60, 5)), normal((9, 5), seed=1), np.ndarray.tolist)


def test_queries_converted_in_blocks(monkeypatch):
    monkeypatch.setattr(inputs, "_CONVERTED_BYTES", 300)
    check(normal((60, 20)), normal((9, 20), seed=1), np.asfortranarray)


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16", "uint8"])
@pytest.mark.parametrize("wrap", [lambda tensor: tensor, Foreign], ids=["torch", "dlpack"])
def test_tensors(dtype, wrap):
    torch = pytest.importorskip("torch")

    def as_tensor(array):
        if array.dtype == bool:
            return wrap(torch.from_numpy(array))
        return wrap(torch.from_numpy(array.astype(float)).to(getattr(torch, dtype)))

    data, queries = np.split(np.abs(integers((69, 20))).astype(dtype), [60])
    check(data, queries, as_tensor)
    assert ht.Index(as_tensor(data)).dtype == data.dtype


def test_a_tensor_that_requires_grad():
    torch = pytest.importorskip("torch")
    data = normal((30, 8))
    found = ht.knn(torch.nn.Parameter(torch.from_numpy(data)), data, 1)
    assert_array_equal(found.indices[:, 0], np.arange(30))

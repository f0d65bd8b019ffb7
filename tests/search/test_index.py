"""What an Index owns, how it grows, and what it costs."""

import gc
import math

import numpy as np
import pytest
from calls import traced
from samples import BF16, normal
from search.hard_data import each_stored_dtype
from search.oracle import Oracle, assert_identical

import halftile as ht


@each_stored_dtype
def test_rows_keep_their_dtype(dtype):
    index = ht.Index(np.ones((3, 2), dtype), metric="dot")
    assert (len(index), index.shape, index.dtype, index.metric) == (3, (3, 2), dtype, "dot")
    assert repr(index) == f"Index(shape=(3, 2), dtype={dtype}, metric='dot')"


@pytest.mark.parametrize(
    ("given", "kept"),
    [(bool, "uint8"), ("int16", "float32"), ("uint32", "float64"), (np.longdouble, "float64")],
)
def test_other_dtypes_become_one_that_holds_them(given, kept):
    assert ht.Index(np.ones((3, 2), given)).dtype == kept


def test_later_writes_to_the_source_do_not_reach_it():
    data = normal((60, 20))
    expected = Oracle(data, None, "euclidean").nearest(3)
    index = ht.Index(data[:50])
    index.add(data[50:])
    data[...] = 0
    assert_identical(index.search(None, 3), expected)


def test_borrowed_rows_are_kept_alive():
    index = ht.Index(normal((3000, 20)), copy=False)
    gc.collect()
    data = normal((3000, 20))
    assert_identical(index.search(data[:5], 3), Oracle(data, data[:5], "euclidean").nearest(3))


def test_add_returns_the_new_row_numbers():
    index = ht.Index(normal((5, 3)))
    assert index.add(normal((4, 3))) == range(5, 9)
    assert index.add(normal(3)) == range(9, 10)
    assert index.add(np.empty((0, 3))) == range(10, 10)
    assert len(index) == 10


def test_adding_one_row_at_a_time_leaves_few_parts():
    data = normal((400, 20)) + np.c_[:400].astype(np.float32) ** 2  # drifting from the first centre
    index = ht.Index(data[:1])
    for row in data[1:]:
        index.add(row)
        assert len(index._contents.parts) <= 1 + math.log2(len(index))
    assert_identical(index.search(None, 4), Oracle(data, None, "euclidean").nearest(4))


@pytest.mark.parametrize(
    ("dtype", "held", "refused"),
    [
        (np.float32, 0.5, 0.1),
        (np.float32, 2**24, 2**24 + 1),
        (np.float32, 2.0**127, 1e39),
        (np.float16, BF16.type(2**15), BF16.type(2**16)),
        (BF16, np.float16(256), np.float16(257)),
        (np.uint8, np.int8(127), np.int8(-1)),
        (np.int8, np.uint8(127), np.uint8(128)),
        (np.int8, -128.0, 0.5),
    ],
)
def test_add_refuses_values_that_the_dtype_cannot_hold(dtype, held, refused):
    index = ht.Index(np.zeros((1, 1), dtype))
    index.add([[held]])
    with pytest.raises(ValueError, match=f"row 1, column 0, which {index.dtype} cannot hold"):
        index.add([[held], [refused]])
    assert len(index) == 2
    assert index.search([0], 2).distances[0, 1] == abs(float(held))


def test_a_failed_add_changes_nothing():
    data = normal((20, 4))
    index = ht.Index(data)
    with pytest.raises(ValueError, match="NaN in row 20"):
        index.add(np.vstack([data, np.full(4, np.nan, np.float32)]))
    assert_identical(index.search(None, 3), Oracle(data, None, "euclidean").nearest(3))


def test_nbytes_is_the_rows_and_the_filters_copy(kernel):
    data = normal((5000, 128))
    codes = data.size * kernel.b_bits / 8
    assert 0 < ht.Index(data).nbytes - data.nbytes - codes <= 0.1 * data.nbytes


def test_searching_builds_nothing_more():
    index = ht.Index(normal((2000, 40)))
    before = index.nbytes
    ht.set_config(threads=3, progress=False)
    assert "build" not in traced(index.search, None, 1)[1].zones
    assert index.nbytes == before

"""Bad input gets an error that names the cause."""

import numpy as np
import pytest
from samples import normal
from search.hard_data import DTYPES, each_metric

import halftile as ht
from halftile.search import inputs

DATA = normal((50, 20))

SEARCHES = {
    "knn": lambda data, queries, k=1, **options: ht.knn(data, queries, k, **options),
    "search": lambda data, queries, k=1, **options: ht.Index(data, **options).search(queries, k),
}
CALLS = SEARCHES | {
    "search_radius": lambda data, rows, **options: ht.Index(data, **options).search_radius(rows, 1),
    "add": lambda data, rows, **options: ht.Index(data, **options).add(rows),
    "pairwise_distances": ht.pairwise_distances,
}
each_search = pytest.mark.parametrize("search", SEARCHES.values(), ids=SEARCHES)
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


def spoiled(value, dtype=np.float32, row=37, column=11):
    rows = DATA.astype(dtype)
    rows[row, column] = value
    return rows


@each_search
@pytest.mark.parametrize(
    ("queries", "k", "error", "message"),
    [
        (DATA, 51, ValueError, "k is 51 but the data has only 50 rows"),
        (None, 50, ValueError, "only 49 rows besides each query's own"),
        (DATA, 0, ValueError, "k is 0; it must be at least 1"),
        (DATA, -1, ValueError, "k is -1"),
        (DATA, 2.0, TypeError, "k must be a whole number, got 2.0"),
        (DATA, True, TypeError, "whole number"),
    ],
)
def test_k(search, queries, k, error, message):
    with pytest.raises(error, match=message):
        search(DATA, queries, k)


@each_call
@pytest.mark.parametrize(
    ("data", "other", "error", "message"),
    [
        (DATA[:, :0], DATA, ValueError, "has no columns"),
        (DATA[0], DATA, ValueError, r"reshape\(-1, 1\)"),
        (DATA, DATA[None], ValueError, r"has shape \(1, 50, 20\)"),
        (DATA, DATA[:, :19], ValueError, "has 19 columns but the data has 20"),
        (DATA * 1j, DATA, TypeError, "must be real"),
        (DATA, [["a"] * 20], TypeError, "array of numbers"),
        ([[1, 2], [3]], DATA, ValueError, "not a rectangular array"),
    ],
)
def test_shapes_and_types(call, data, other, error, message):
    with pytest.raises(error, match=message):
        call(data, other)


@pytest.mark.parametrize("call", [*SEARCHES.values(), ht.pairwise_distances])
def test_no_rows(call):
    with pytest.raises(ValueError, match="has no rows"):
        call(DATA[:0], DATA)


@each_call
def test_an_unknown_metric_lists_the_known_ones(call):
    with pytest.raises(
        ValueError, match=r"'euclidean', 'sqeuclidean', 'cosine', 'dot', .*; got 'l2'"
    ):
        call(DATA, DATA, metric="l2")


@each_call
@each_metric
def test_values_that_are_not_finite_are_located(call, metric):
    for dtype in DTYPES[:4]:
        for value, name, column in [(np.nan, "NaN", 3), (-np.inf, "infinity", 19)]:
            bad, place = spoiled(value, dtype, column=column), f"{name} in row 37, column {column}"
            for other in (DATA, DATA[:1]):
                with pytest.raises(ValueError, match=f"(data|X) has {place}"):
                    call(bad, other, metric=metric)
            with pytest.raises(ValueError, match=f"(queries|rows|Y) has {place}"):
                call(DATA.astype(dtype), bad, metric=metric)


@each_call
def test_values_whose_products_could_overflow(call):
    with pytest.raises(ValueError, match=r"1e\+200 in row 37, column 11; under dot"):
        call(spoiled(1e200, float), DATA, metric="dot")


@each_call
def test_integers_that_float64_would_round(call, monkeypatch, override):
    override(piece_bytes=20_000)
    monkeypatch.setattr(inputs, "_CONVERTED_BYTES", 1000)
    good, bad = np.ones((2, 1000, 3), np.int64)
    bad[600, 2] = 2**53 + 1
    for arguments in [(bad, good), (good, bad)]:
        with pytest.raises(ValueError, match="9007199254740993 in row 600, column 2"):
            call(*arguments)


@pytest.mark.parametrize(
    ("radius", "error", "message"),
    [
        (-1, ValueError, "radius is -1.0; it must be zero or more"),
        (np.nan, ValueError, "radius is nan"),
        ([1, 2], TypeError, "radius must be one number"),
        ("1", TypeError, "radius must be a real number, got '1'"),
        (None, TypeError, "radius must be a real number, got None"),
    ],
)
def test_radius(radius, error, message):
    index = ht.Index(DATA)
    with pytest.raises(error, match=message):
        index.search_radius(DATA, radius)
    with pytest.raises(error, match=message):
        index.pairs(radius)


@pytest.mark.parametrize(
    ("mask", "error", "message"),
    [
        (np.arange(50), TypeError, "mask is int64; it must be bool"),
        (np.ones(49, bool), ValueError, r"it must be \(50,\)"),
        (np.arange(50) < 2, ValueError, "k is 3 but the mask allows only 2 rows"),
    ],
)
def test_mask(mask, error, message):
    with pytest.raises(error, match=message):
        ht.Index(DATA).search(DATA, 3, mask=mask)


def test_borrowed_rows_that_were_overwritten():
    data = DATA.copy()
    index = ht.Index(data, copy=False)
    data[...] = np.nan
    assert (index.search(DATA, 3).distances == np.inf).all()
    with pytest.raises(ValueError, match="borrowed were overwritten"):
        index.search(None, 3)

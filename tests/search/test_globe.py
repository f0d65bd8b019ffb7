"""The haversine metric: the filter sees chords, and the arc decides."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from search import oracle
from search.oracle import Oracle, assert_identical
from sklearn.cluster import DBSCAN

import halftile as ht
from halftile.search.dbscan import dbscan

KM = 1 / 6371
METRIC = "haversine"


def clumps(spread, count=500, seed=0):
    """Around both poles, the date line, the origin, a town and its antipode."""
    rng = np.random.default_rng(seed)
    centres = np.radians([[90, 0], [-90, 50], [10, 180], [0, 0], [48, 2], [-48, -178]])
    rows = centres[rng.integers(6, size=count)] + spread * rng.normal(size=(count, 2))
    rows[:, 0] = np.arcsin(np.sin(rows[:, 0])) if spread > 1e-6 else rows[:, 0]
    rows[:, 1] = (rows[:, 1] + np.pi) % (2 * np.pi) - np.pi
    return rows


def grid():
    """Ties, the poles at every longitude, and meridians under two names."""
    return np.radians(np.mgrid[-90:91:15, -180:361:15].reshape(2, -1).T)


CASES = {
    "wide": clumps(0.5),
    "towns": clumps(KM),
    "within rounding": clumps(1e-15),
    "duplicates": clumps(KM, 9)[np.arange(500) % 9],
    "grid": grid(),
    "float32 grid": grid().astype(np.float32),
}


@pytest.mark.parametrize("case", CASES)
def test_searches_equal_the_formula(case):
    rows = CASES[case]
    index, expected = ht.Index(rows, metric=METRIC), Oracle(rows, None, METRIC)
    for k in (7, len(rows) - 1):
        assert_identical(index.search(None, k), expected.nearest(k))
    for radius in (0, expected.radius(7), np.pi, np.inf):
        assert_identical(index.search_radius(None, radius), expected.within(radius))
    assert_identical(index.pairs(expected.radius(7)), expected.pairs(expected.radius(7)))
    for queries in (clumps(0.1, 2), clumps(0.1, 40)):  # measured directly, and filtered
        found = ht.knn(rows, queries, 3, metric=METRIC)
        assert_identical(found, Oracle(rows, queries, METRIC).nearest(3))

    eps = expected.radius(4)
    apart = 1.0 * (expected.values > eps)
    labels = DBSCAN(0.5, metric="precomputed").fit_predict(apart)
    assert_array_equal(dbscan(rows, eps, 5, metric=METRIC).labels, labels)


def test_the_formula_gives_known_arcs():
    rows = np.radians([[0, 179.5], [0, -179.5], [90, 7], [89, 100], [0, -0.5]])
    found = oracle.distances(rows, rows, METRIC)[[0, 2, 0, 0], [1, 3, 2, 4]]
    assert_allclose(found, np.radians([1, 1, 90, 180]), rtol=1e-12)


def test_an_index_that_grows_and_is_saved(tmp_path):
    rows = clumps(KM, 3000)
    index = ht.Index(rows[:2990], metric=METRIC)
    index.add(rows[2990:])
    index.save(tmp_path / "index")
    found = ht.Index.load(tmp_path / "index").search(rows[-30:], 5)
    assert_identical(found, Oracle(rows, rows[-30:], METRIC).nearest(5))


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ([48.9, 2.3], r"48.9 in row 1, column 0; .* radians"),
        ([0, -74], r"-74 in row 1, column 1; .* radians"),
        ([0, math.nan], "NaN in row 1, column 1"),
    ],
)
def test_values_off_the_globe(row, words):
    bad = np.array([[0, 0], row])
    with pytest.raises(ValueError, match=f"data has {words}"):
        ht.Index(bad, metric=METRIC)
    with pytest.raises(ValueError, match=f"queries has {words}"):
        ht.knn(grid(), bad, 1, metric=METRIC)


@pytest.mark.parametrize("shape", [(5, 1), (5, 3), (0, 3)])
def test_other_widths(shape):
    with pytest.raises(ValueError, match="haversine takes two columns"):
        ht.Index(np.zeros(shape), metric=METRIC).search_radius(np.zeros(shape[1]), 1)


def test_pairwise_distances_has_no_haversine():
    with pytest.raises(ValueError, match="haversine is for searches"):
        ht.pairwise_distances(grid(), metric=METRIC)

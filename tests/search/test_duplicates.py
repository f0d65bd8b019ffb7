"""`duplicates`, against a loop over the rows of the whole float64 matrix."""

import math
import re
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from calls import traced
from samples import each_layout, normal
from search import hard_data, oracle
from search.checks import naming
from search.oracle import assert_identical

import halftile as ht
from halftile.search import duplicates


def greedy(data, radius, metric="euclidean", against=None):
    matrix = oracle.distances(data, data if against is None else against, metric)
    matches, distances = np.full(len(data), -1), np.full(len(data), np.nan)
    for row, values in enumerate(matrix):
        others = np.flatnonzero(matches[:row] < 0) if against is None else np.arange(len(against))
        if len(others) and values[others].min() <= radius:
            matches[row], distances[row] = others[values[others].argmin()], values[others].min()
    return matches, distances


@pytest.fixture
def short_runs(monkeypatch):
    monkeypatch.setattr(duplicates, "_LONGEST_RUN", 24)
    monkeypatch.setattr(duplicates, "_GATHERED_BYTES", 2000)


def test_a_chain_keeps_every_other_row():
    found = ht.duplicates(np.arange(5)[:, None], 1)
    assert_identical(found, [np.array([-1, 0, -1, 2, -1]), np.array([np.nan, 1] * 3)[:5]])
    long = ht.duplicates(np.arange(5000)[:, None], 1).duplicate_of
    assert long.tolist() == [row - 1 if row % 2 else -1 for row in range(5000)]


def test_the_match_is_the_nearest_earlier_kept_row_and_the_lower_on_a_tie():
    found = ht.duplicates([[0], [6], [4], [3], [-4], [-5]], 4)
    assert found.duplicate_of.tolist() == [-1, -1, 1, 0, 0, -1]


@pytest.mark.parametrize("seed", range(3))
def test_hard_data(seed, short_runs, override):
    override(screen=seed == 1)
    ht.set_config(threads=1 + seed)
    for case in hard_data.distance_cases(range(24 * seed, 24 * seed + 24), (1, 3, 17, 48), 200):
        on_a_pair = case.own_oracle.radius(case.k)
        with naming(case):
            for radius in (0, np.nextafter(on_a_pair, 0), on_a_pair, np.inf):
                for against in (None, case.queries):
                    found = ht.duplicates(case.data, radius, metric=case.metric, against=against)
                    assert_identical(found, greedy(case.data, radius, case.metric, against))


def test_every_kernel_gives_the_same_bits(kernel, short_runs):
    rows = hard_data.blobs(np.random.default_rng(0), (300, 40), 60, 0.1).astype(np.float32)
    assert_identical(ht.duplicates(rows, 0.85), greedy(rows, 0.85))


def test_a_pair_whose_distance_is_the_radius_counts():
    assert math.sqrt(3) ** 2 < 3
    assert ht.duplicates([[0, 0, 0], [1, 1, 1]], math.sqrt(3)).duplicate_of.tolist() == [-1, 0]


def test_places_on_the_globe(short_runs):
    places = np.random.default_rng(0).uniform(-1, 1, (150, 2)) * [1.5, 3.1]
    found = ht.duplicates(places, 0.3, metric="haversine")
    assert_identical(found, greedy(places, 0.3, "haversine"))


@each_layout
def test_any_layout(layout):
    rows = normal((60, 3))
    assert_identical(ht.duplicates(layout(rows), 1), greedy(rows, 1))
    found = ht.duplicates(layout(rows), 1, against=layout(rows[:9] + 1))
    assert_identical(found, greedy(rows, 1, against=rows[:9] + 1))


def test_equal_rows_take_linear_work_and_memory():
    rows = np.ones((100_000, 2), np.float32)
    tracemalloc.start()
    found, call = traced(ht.duplicates, rows, 0.5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (found.duplicate_of[0], found.duplicate_of[1:].any()) == (-1, False)
    assert call.counts["pairs"] < 2000 * len(rows)
    assert peak < 200 * len(rows) + 32 * duplicates._LONGEST_RUN**2


def test_a_small_radius_gets_a_narrow_screen(override):
    override(screen=True)
    rows = hard_data.low_rank(np.random.default_rng(0), (600, 512), 128, 0.01)
    reasons = [traced(ht.duplicates, rows, r, metric="cosine")[1].reason for r in (0.05, 0.8)]
    narrow, wide = (int(re.search(r"screened on (\d+)", reason)[1]) for reason in reasons)
    assert narrow < wide


def test_no_rows():
    assert ht.duplicates(np.empty((0, 3)), 1).duplicate_of.shape == (0,)
    assert ht.duplicates([[1, 2]], 1).duplicate_of.tolist() == [-1]
    assert ht.duplicates([[1], [1]], 1, against=np.empty((0, 1))).duplicate_of.tolist() == [-1, -1]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([[0], [np.nan]], {}, "duplicates: data has NaN in row 1"),
        ([[0], [np.inf]], {"against": [[0]]}, "data has infinity in row 1"),
        ([[0], [np.nan]], {"against": np.empty((0, 1))}, "data has NaN in row 1"),
        ([[0]], {"against": [[0], [0], [np.nan]]}, "against has NaN in row 2"),
        ([[0]], {"against": [[0, 1]]}, "against has 2 columns but the data has 1"),
        ([[0]], {"radius": -1}, "radius is -1.0; it must be zero or more"),
        ([[0]], {"metric": "dot"}, "dot is not a distance"),
        (
            pd.DataFrame({"a": [0], "b": [1]}),
            {"against": pd.DataFrame({"b": [1], "a": [0]})},
            "put them in the data's order",
        ),
    ],
)
def test_bad_input(data, options, message):
    with pytest.raises(ValueError, match=message):
        ht.duplicates(data, **{"radius": 1} | options)

"""Searches, against neighbours from exact sums."""

import itertools

import numpy as np

import halftile as ht
from halftile import _core
from halftile.arrays import Array
from halftile.cli.check.common import DEPTHS, WrongResult, edge_heights
from halftile.search import planner
from halftile.search.results import Neighbors

_ROWS, _NEIGHBOURS = 600, 5


def check_filter(kernel: _core.FilterKernel) -> str:
    """Search through one filter kernel."""
    random = np.random.default_rng(0)
    heights, count = edge_heights(kernel), 0
    for columns, metric in itertools.product((3, *DEPTHS[1:]), ("sqeuclidean", "dot")):
        # Small integers make every order of summation exact, and give ties as well.
        data, queries = (random.integers(-99, 100, (n, columns)) for n in (_ROWS, heights[-1]))
        data, queries = data.astype(float), queries.astype(float)
        expected = _nearest(data, queries, metric)
        with planner.overriding(filter=kernel, always_sweep=True):
            index = ht.Index(data, metric=metric)
            for m in heights:
                _check_search(index, queries[:m], expected, kernel)
        count += len(heights)
    return f"{count} searches, exact"


def _check_search(
    index: ht.Index, queries: Array, expected: Neighbors, kernel: _core.FilterKernel
) -> None:
    m, columns = queries.shape
    where = f"{m} queries of {columns} columns under {index.metric}"
    with ht.profile() as profile:
        found = index.search(queries, _NEIGHBOURS)
    if not all(np.array_equal(a, b[:m]) for a, b in zip(found, expected, strict=True)):
        raise WrongResult(f"other neighbours for {where}")
    # Among random rows of many columns, distances differ too little for four bits to tell.
    can_tell = kernel.b_bits > 4 or columns < 100
    if can_tell and profile.calls[0].counts["survivors"] > m * _ROWS // 2:
        raise WrongResult(f"it rules too few rows out for {where}")


def _nearest(data: Array, queries: Array, metric: str) -> Neighbors:
    values = queries @ data.T
    if metric != "dot":
        values = np.square(queries).sum(axis=1)[:, None] + np.square(data).sum(axis=1) - 2 * values
    order = np.argsort(-values if metric == "dot" else values, axis=1, kind="stable")
    best = order[:, :_NEIGHBOURS]
    return Neighbors(np.take_along_axis(values, best, axis=1), best)

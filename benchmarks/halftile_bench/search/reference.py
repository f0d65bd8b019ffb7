"""Searches in plain float64 NumPy, against which every contender's answers are checked.

A matrix product narrows each query down to candidates, with a margin wider than its rounding
error. The candidates' distances then come from their differences, which do not cancel.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from halftile_bench.search.datasets import Rows

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

TIE = 1e-12
"""Squared distances this close, relatively, may swap places with the order of summation."""

_CHUNK = 2**23  # Distances held at once.


def squared_distances(rows: Rows, query: Rows) -> Floats:
    """Return the squared distance from one query to each row."""
    differences = rows.astype(np.float64) - query
    squares: Floats = np.einsum("ij,ij->i", differences, differences)
    return squares


def nearest(rows: Rows, queries: Rows, k: int) -> tuple[Floats, Indices]:
    """Return the squared distances and indices of each query's `k` nearest rows, in order."""
    squares, indices = np.empty((len(queries), k)), np.empty((len(queries), k), np.intp)
    for i, (estimates, margin) in enumerate(_estimates(rows, queries)):
        candidates = np.flatnonzero(estimates <= np.partition(estimates, k - 1)[k - 1] + 2 * margin)
        exact = squared_distances(rows[candidates], queries[i])
        best = np.argsort(exact, kind="stable")[:k]
        squares[i], indices[i] = exact[best], candidates[best]
    return squares, indices


def within(rows: Rows, queries: Rows, radius: float) -> list[Indices]:
    """Return the indices of the rows within `radius` of each query."""
    found = []
    for query, (estimates, margin) in zip(queries, _estimates(rows, queries), strict=True):
        inside = estimates <= radius**2 + margin
        doubtful = np.flatnonzero(inside & (estimates >= radius**2 - margin))
        inside[doubtful] = squared_distances(rows[doubtful], query) <= radius**2
        found.append(np.flatnonzero(inside))
    return found


def sample(count: int, rows: int) -> Indices:
    """Choose which of `count` queries to check, so that a reference takes about a second."""
    size = min(count, max(100, min(1000, 50_000_000 // rows)))
    return np.linspace(0, count - 1, size).astype(np.intp)


def _estimates(rows: Rows, queries: Rows) -> Iterator[tuple[Floats, float]]:
    """Yield each query's approximate squared distances, and a bound on their error."""
    wide = rows.astype(np.float64)
    norms = np.einsum("ij,ij->i", wide, wide)
    largest, unit = norms.max(), 4 * (rows.shape[1] + 4) * np.finfo(np.float64).eps
    step = max(1, _CHUNK // len(rows))
    for start in range(0, len(queries), step):
        chunk = queries[start : start + step].astype(np.float64)
        for query, products in zip(chunk, -2 * chunk @ wide.T, strict=True):
            norm = query @ query
            yield products + norms + norm, unit * (norm + largest)

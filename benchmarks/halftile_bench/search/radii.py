"""Choose DBSCAN's ``eps`` from the data."""

import numpy as np

from halftile_bench.search import reference
from halftile_bench.search.datasets import Rows


def quantile_radius(rows: Rows) -> float:
    """Return the 1% quantile of the non-zero distances among 1,000 rows."""
    some = rows[:1000]
    squares = [reference.squared_distances(some[:i], some[i]) for i in range(1, len(some))]
    distances = np.sqrt(np.concatenate(squares))
    return _between_distances(np.quantile(distances[distances > 0], 0.01))


def neighbour_radius(rows: Rows) -> float:
    """Return the radius within which a typical row has ten others."""
    squares, _ = reference.nearest(rows, rows[:100], 11)
    return _between_distances(np.sqrt(np.median(squares[:, -1])))


def _between_distances(radius: float) -> float:
    """Move a radius off the distance it came from, to a value that float32 holds exactly.

    Among duplicates many pairs are at that very distance, and rounding would decide them all.
    """
    return float(np.float32(radius * (1 + 1e-4)))

"""What searches return. Distances are float64 and ids int64."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Neighbors(NamedTuple):
    """Both of shape (queries, k), nearest first. Among equals, the lower id comes first."""

    distances: NDArray[np.float64]
    indices: NDArray[np.int64]


class RadiusNeighbors(NamedTuple):
    """Query i has the entries from ``offsets[i]`` up to ``offsets[i + 1]``, nearest first."""

    offsets: NDArray[np.int64]
    distances: NDArray[np.float64]
    indices: NDArray[np.int64]


class Pairs(NamedTuple):
    """Pairs of rows with i < j, ordered by i and then by j."""

    i: NDArray[np.int64]
    j: NDArray[np.int64]
    distances: NDArray[np.float64]


class Duplicates(NamedTuple):
    """For each row, the row that it repeats and their distance. A kept row has -1 and NaN."""

    duplicate_of: NDArray[np.int64]
    distances: NDArray[np.float64]


def empty_neighbors(queries: int, k: int) -> Neighbors:
    return Neighbors(np.empty((queries, k)), np.empty((queries, k), np.int64))

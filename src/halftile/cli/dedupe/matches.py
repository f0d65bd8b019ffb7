"""Decide which rows go: first those near another file's, and then those that repeat a kept row."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

import halftile as ht
from halftile.arrays import Array
from halftile.io.errors import CommandError
from halftile.io.readers.vectors import Labels


class Part(NamedTuple):
    """One file's vectors. Given some rows' numbers, `labels` returns what the file says of them."""

    path: Path
    vectors: Array
    labels: Callable[[Array], Labels]


class Matches(NamedTuple):
    """For each row of the first part: the part and the row that it repeats, and the distance.

    A row that is kept has the row -1.
    """

    parts: Array
    rows: Array
    distances: Array

    @property
    def is_dropped(self) -> Array:
        return self.rows >= 0


def find_matches(parts: Sequence[Part], radius: float, metric: str) -> Matches:
    """Compare the first part with the others, and then what is left of it with itself."""
    data = parts[0].vectors
    found = Matches(np.zeros(len(data), int), np.full(len(data), -1), np.full(len(data), np.inf))
    try:
        for at, part in enumerate(parts[1:], 1):
            rows, distances = ht.duplicates(data, radius, metric=metric, against=part.vectors)
            nearer = distances < found.distances
            found.parts[nearer], found.rows[nearer] = at, rows[nearer]
            found.distances[nearer] = distances[nearer]
        left = np.flatnonzero(~found.is_dropped)
        remaining = data if len(left) == len(data) else data[left]
        rows, distances = ht.duplicates(remaining, radius, metric=metric)
    except ValueError as error:
        raise CommandError(str(error)) from error
    repeats = rows >= 0
    found.rows[left[repeats]] = left[rows[repeats]]
    found.distances[left[repeats]] = distances[repeats]
    return found

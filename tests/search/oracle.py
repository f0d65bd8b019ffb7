"""A plain float64 search, written from the definition of "exact". It never calls the library."""

import math

import numpy as np
from numpy.testing import assert_array_equal

LANES = 16


def _sum(term, *arrays):
    """Term i goes to lane i % 16, and then the lanes are added from left to right."""
    *shape, columns = np.broadcast_shapes(*(array.shape for array in arrays))
    lanes = np.zeros((*shape, min(LANES, columns)))
    for start in range(0, columns, LANES):
        terms = term(*(array[..., start : start + LANES] for array in arrays))
        lanes[..., : terms.shape[-1]] += terms
    total = np.zeros(shape)
    for lane in range(lanes.shape[-1]):
        total += lanes[..., lane]
    return total


def _near_one(rows):
    return np.ldexp(rows, -np.frexp(np.abs(rows).max(axis=-1, keepdims=True))[1])


def _arcs(a, b):
    """By the C library's functions, from which NumPy's own may differ in the last bit."""
    sin, cos, asin = (np.vectorize(function) for function in (math.sin, math.cos, math.asin))
    north, east = np.moveaxis(sin((a - b) / 2), -1, 0)
    haversine = north * north + cos(a[..., 0]) * cos(b[..., 0]) * east * east
    return 2 * asin(np.sqrt(np.clip(haversine, 0, 1)))


def distances(queries, data, metric):
    """The value that a search returns, for every pair."""
    q, x = np.asarray(queries).astype(float)[:, None], np.asarray(data).astype(float)[None]
    with np.errstate(all="ignore"):
        if metric == "haversine":
            return _arcs(q, x)
        if metric == "dot":
            return _sum(np.multiply, q, x)
        if metric == "cosine":
            q, x = _near_one(q), _near_one(x)
            squares = _sum(np.square, q) * _sum(np.square, x)
            value = np.clip(1 - _sum(np.multiply, q, x) / np.sqrt(squares), 0, 2)
            return np.where(squares == 0, 1.0, value)
        total = _sum(lambda a, b: np.square(a - b), q, x)
    return np.sqrt(total) if metric == "euclidean" else total


class Oracle:
    """Answers for some queries, or for the rows numbered `own`, each leaving itself out."""

    def __init__(self, data, queries, metric, *, own=None):
        if queries is None:
            own = np.arange(len(data)) if own is None else own
            queries = data[own]
        self.values, self._own = distances(queries, data, metric), own
        self._sign = -1 if metric == "dot" else 1
        self._order = np.argsort(self._sign * self.values, axis=1, kind="stable")
        if own is not None:
            self._order = self._order[self._order != own[:, None]].reshape(len(own), -1)

    def nearest(self, k, mask=None):
        order = self._order if mask is None else [row[mask[row]] for row in self._order]
        ids = np.array([row[:k] for row in order])
        return np.take_along_axis(self.values, ids, axis=1), ids

    def within(self, radius):
        values = np.take_along_axis(self.values, self._order, axis=1)
        inside = self._sign * values <= self._sign * radius
        return np.append(0, inside.sum(axis=1).cumsum()), values[inside], self._order[inside]

    def pairs(self, radius):
        later = np.arange(self.values.shape[1]) > self._own[:, None]
        i, j = np.nonzero(later & (self._sign * self.values <= self._sign * radius))
        return self._own[i], j, self.values[i, j]

    def radius(self, k):
        """A radius that holds about k rows a query, and has some pair exactly on it."""
        values = np.sort(self.nearest(k)[0][:, -1])
        return values[len(values) // 2]


def assert_identical(found, expected):
    """Two results have the same types, shapes and bits."""
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.dtype == theirs.dtype
        if ours.shape != theirs.shape or ours.tobytes() != theirs.tobytes():
            assert_array_equal(ours, theirs, strict=True)
            raise AssertionError("the values are equal, but a zero has the wrong sign")

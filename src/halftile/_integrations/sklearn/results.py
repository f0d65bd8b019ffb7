"""halftile's results in the forms that scikit-learn's methods return."""

import itertools

import numpy as np
from scipy.sparse import csr_array

from halftile.arrays import Array
from halftile.search.results import RadiusNeighbors


def in_row_order(found: RadiusNeighbors, rows: int) -> RadiusNeighbors:
    """Each query's neighbours by row number. This may reorder `found` in place."""
    shape = (len(found.offsets) - 1, rows)
    graph = csr_array((found.distances, found.indices, found.offsets), shape=shape)
    graph.sort_indices()
    return RadiusNeighbors(found.offsets, graph.data, graph.indices.astype(np.int64, copy=False))


def ragged(values: Array, offsets: Array) -> Array:
    """An object array that holds one array for each query."""
    pieces = (values[start:stop] for start, stop in itertools.pairwise(offsets.tolist()))
    return np.fromiter(pieces, object, len(offsets) - 1)


def majority(votes: Array) -> Array:
    """The commonest value in each row, and the lowest of those that tie.

    It sorts the votes, since a table of counts would grow with the number of classes.
    """
    votes = np.sort(votes, axis=1)
    places = np.arange(votes.shape[1])
    opens_a_run = np.diff(votes, axis=1, prepend=-1) != 0
    run_so_far = places - np.maximum.accumulate(places * opens_a_run, axis=1)
    winners: Array = votes[np.arange(len(votes)), run_so_far.argmax(axis=1)]
    return winners


def shares(votes: Array, classes: int) -> Array:
    """The share of each row's votes that each class has."""
    queries, k = votes.shape
    cells = (votes + classes * np.arange(queries)[:, np.newaxis]).ravel()
    table: Array = np.bincount(cells, np.ones(len(cells)), queries * classes)
    table /= k
    return table.reshape(queries, classes)

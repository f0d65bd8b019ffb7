"""Connected components of rows, put together from those of some of the rows at a time."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array, csgraph

Ids = NDArray[np.int64]


class Forest(NamedTuple):
    """Row numbers in rising order, and the lowest row that each is known to be connected to."""

    rows: Ids
    roots: Ids


def lowest(rows: Ids, labels: Ids) -> Ids:
    """For each row, the first that has its label. The labels are all of 0, 1, ... up to some n."""
    return rows[np.unique(labels, return_index=True)[1][labels]]


def distinct(rows: Ids, roots: Ids) -> Forest:
    """A forest from rows that may repeat, always with the same root."""
    rows, first = np.unique(rows, return_index=True)
    return Forest(rows, roots[first])


def connect(*forests: Forest) -> Forest:
    """The forest that has the links of them all."""
    rows, ends = np.unique(np.hstack(forests), return_inverse=True)
    links = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), shape=(len(rows), len(rows)))
    return Forest(rows, lowest(rows, csgraph.connected_components(links, directed=False)[1]))


class Numbering(NamedTuple):
    """Row numbers in rising order, and the number of each one's component."""

    rows: Ids
    numbers: Ids


def number(forest: Forest) -> Numbering:
    """Number the components from 0, in the order of their lowest rows."""
    return Numbering(forest.rows, np.unique(forest.roots, return_inverse=True)[1])


def look_up(numbering: Numbering, rows: Ids) -> Ids:
    return numbering.numbers[np.searchsorted(numbering.rows, rows)]

"""Connected components of rows, put together from those of some of the rows at a time."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array, csgraph

Ids = NDArray[np.int64]


class Groups(NamedTuple):
    """Some rows in connected groups: each row's group, and each group's lowest row."""

    members: Ids
    roots: Ids


class Forest(NamedTuple):
    """Row numbers, and a row that each is known to be connected to."""

    rows: Ids
    roots: Ids


def grouped(rows: Ids, labels: Ids) -> Groups:
    """Group row numbers, which are in rising order, by their labels."""
    _, first, members = np.unique(labels, return_index=True, return_inverse=True)
    return Groups(members, rows[first])


def unlinked(groups: Groups) -> Forest:
    return Forest(groups.roots, groups.roots)


def connect(*forests: Forest) -> Forest:
    """The forest that has the links of them all, with each row linked to the lowest possible."""
    rows, ends = np.unique(np.hstack(forests), return_inverse=True)
    links = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), shape=(len(rows), len(rows)))
    members, roots = grouped(rows, csgraph.connected_components(links, directed=False)[1])
    return Forest(rows, roots[members])


class Numbering(NamedTuple):
    """Row numbers in rising order, and the number of each one's component."""

    rows: Ids
    numbers: Ids


def number(forest: Forest) -> Numbering:
    """Number the components from 0, in the order of their lowest rows."""
    forest = connect(forest)
    return Numbering(forest.rows, np.unique(forest.roots, return_inverse=True)[1])


def look_up(numbering: Numbering, groups: Groups) -> Ids:
    """The number of each row's component."""
    return numbering.numbers[np.searchsorted(numbering.rows, groups.roots)][groups.members]

"""``halftile pairs``: a file's rows that lie close together, as pairs or as groups."""

import argparse
import math

import numpy as np

import halftile as ht
from halftile.cli.search import inputs, results, sizes
from halftile.io.errors import CommandError
from halftile.io.messages import counted, say
from halftile.io.readers.vectors import Vectors
from halftile.io.writers import Destination, Result
from halftile.search.dbscan import dbscan


def run(args: argparse.Namespace) -> int:
    """Search, and write the result."""
    inputs.check_radius("--radius", args.radius, args.metric)
    if args.groups and args.metric == "dot":
        raise CommandError("--groups needs a distance, and dot is not one; use --metric cosine")
    destination = Destination(args.output, [args.data])
    data = inputs.read_data(args)
    sizes.check_filter(data)
    with inputs.naming_files(args.metric, data):
        result = (_groups if args.groups else _pairs)(data, args.radius, args.metric)
    destination.write(result)
    return 0


def _pairs(data: Vectors, radius: float, metric: str) -> Result:
    index = ht.Index(data.rows, metric=metric, copy=False)
    sizes.check_matches(index, data.rows, radius, pairs=True)
    found = index.pairs(radius)
    say(f"Found {counted(len(found.i), 'pair')}")
    return results.of_pairs(found, data.labels)


def _groups(data: Vectors, radius: float, metric: str) -> Result:
    """The rows that pairs connect. DBSCAN finds them without listing the pairs of a large group."""
    if metric == "euclidean":
        metric, radius = "sqeuclidean", _largest_square(radius)
    labels = dbscan(data.rows, radius, 2, metric=metric).labels
    rows = np.argsort(labels, kind="stable")[np.count_nonzero(labels < 0) :]
    keep = np.diff(labels[rows], prepend=-1) > 0
    count = int(keep.sum())
    say(
        f"Found {counted(count, 'group')} with {counted(len(rows), 'row')} in all; keeping one of "
        f"each leaves {len(labels) - len(rows) + count:,} of the {counted(len(labels), 'row')}"
    )
    return results.of_groups(rows, labels[rows], keep, data.labels)


def _largest_square(radius: float) -> float:
    """Return the largest sum of squares that is a pair. DBSCAN's own ``radius**2`` may be less.

    Examples
    --------
    >>> math.sqrt(3) ** 2, _largest_square(math.sqrt(3))
    (2.9999999999999996, 3.0)
    """
    square = radius * radius
    while math.sqrt(square) > radius:
        square = math.nextafter(square, 0)
    while math.sqrt(above := math.nextafter(square, math.inf)) <= radius:
        square = above
    return square

"""``halftile pairs``: a file's rows that lie close together, as pairs or as groups."""

import argparse

import numpy as np

import halftile as ht
from halftile.cli.search import inputs, results, sizes
from halftile.io.errors import CommandError
from halftile.io.messages import counted, say
from halftile.io.readers.vectors import Vectors
from halftile.io.writers import Destination, Result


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
    """A group is a row that `halftile.duplicates` keeps, and those that it drops for that row."""
    duplicate_of = ht.duplicates(data.rows, radius, metric=metric).duplicate_of
    is_kept, total = duplicate_of < 0, len(duplicate_of)
    leaders = np.where(is_kept, np.arange(total), duplicate_of)
    rows = np.flatnonzero(np.bincount(leaders)[leaders] > 1)
    rows = rows[np.argsort(leaders[rows], kind="stable")]
    keep = is_kept[rows]
    say(
        f"Found {counted(int(keep.sum()), 'group')} with {counted(len(rows), 'row')} in all; "
        f"keeping one of each leaves {is_kept.sum():,} of the {counted(total, 'row')}"
    )
    return results.of_groups(rows, np.cumsum(keep, dtype=np.int64) - 1, keep, data.labels)

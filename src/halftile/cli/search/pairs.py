"""``halftile pairs``: every pair of a file's rows that lie close together."""

import argparse

import halftile as ht
from halftile.cli.messages import counted, say
from halftile.cli.search import inputs, results, sizes
from halftile.cli.writers import Destination


def run(args: argparse.Namespace) -> int:
    """Search, and write the result."""
    inputs.check_radius("--radius", args.radius, args.metric)
    destination = Destination(args.output, [args.data])
    data = inputs.read_data(args)
    sizes.check_filter(data)
    with inputs.naming_files(data):
        index = ht.Index(data.rows, metric=args.metric, copy=False)
        sizes.check_matches(index, data.rows, args.radius, pairs=True)
        found = index.pairs(args.radius)
    say(f"Found {counted(len(found.i), 'pair')}")
    destination.write(results.of_pairs(found, data.names))
    return 0

"""``halftile pairs``: every pair of a file's rows that lie close together."""

import argparse

import halftile as ht
from halftile.cli.messages import counted, say
from halftile.cli.search import options, results, sizes
from halftile.cli.writers import Destination


def configure(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the ``pairs`` command."""
    parser.description = (
        "Find every pair of rows within a radius of each other, exactly. The result has the\n"
        "columns i, j and distance, with i < j. Rows count from 0."
    )
    parser.epilog = """examples:
  halftile pairs rows.csv --radius 0                    # exact duplicates
  halftile pairs docs.parquet --id-column url --metric cosine --radius 0.02 -o near.csv"""
    parser.set_defaults(run=run)
    options.add_data(parser)
    parser.add_argument(
        "--radius",
        type=options.finite,
        required=True,
        metavar="R",
        help="the greatest distance to keep, or under dot the least product",
    )
    options.add_output(parser)


def run(args: argparse.Namespace) -> int:
    """Search, and write the result."""
    options.check_radius("--radius", args.radius, args.metric)
    destination = Destination(args.output, [args.data])
    data = options.read_data(args)
    sizes.check_filter(data)
    with options.naming_files(data):
        index = ht.Index(data.rows, metric=args.metric, copy=False)
        sizes.check_matches(index, data.rows, args.radius, pairs=True)
        found = index.pairs(args.radius)
    say(f"Found {counted(len(found.i), 'pair')}")
    destination.write(results.of_pairs(found, data.names))
    return 0

"""``halftile index``: save a file's rows once, and search them many times."""

import argparse
from pathlib import Path

import halftile as ht
from halftile.cli import outputs
from halftile.cli.commands import LazyParser, positive
from halftile.cli.errors import CommandError
from halftile.cli.messages import counted, say
from halftile.cli.search import index_files, options, results, sizes
from halftile.cli.writers import Destination
from halftile.search.results import Neighbors, RadiusNeighbors

_BUILD_EXAMPLES = """
  halftile index build items.npy -o items.index
  halftile index build docs.parquet --id-column url --metric cosine -o docs.index"""
_SEARCH_EXAMPLES = """
  halftile index search items.index queries.npy -k 10
  halftile index search docs.index new.parquet --radius 0.05 -o matches.csv"""


def configure(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the ``index`` command."""
    parser.description = "Save rows with their names and metric, and search them later."
    parser.epilog = f"examples:{_BUILD_EXAMPLES}{_SEARCH_EXAMPLES}"
    actions = parser.add_subparsers(
        title="actions", metavar="ACTION", required=True, parser_class=LazyParser
    )

    parser = actions.add_parser("build", help="save a file's rows as an index")
    parser.description = "Save DATA as an index, which `halftile.Index.load` opens too."
    parser.epilog = f"examples:{_BUILD_EXAMPLES}"
    parser.set_defaults(run=build)
    options.add_data(parser)
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="INDEX", help="the file to write"
    )

    parser = actions.add_parser("search", help="find an index's rows that are near each query")
    parser.description = (
        "Search an index, exactly and under its own metric. The result is that of `halftile knn`.\n"
        "The options for reading apply to QUERIES, whose columns follow the index's by default."
    )
    parser.epilog = f"examples:{_SEARCH_EXAMPLES}"
    parser.set_defaults(run=search)
    parser.add_argument("index", type=Path, metavar="INDEX", help="a saved index")
    options.add_queries(parser)
    either = parser.add_mutually_exclusive_group()
    either.add_argument("-k", type=positive, help="neighbours a query (default: 10)")
    either.add_argument(
        "--radius", type=options.finite, metavar="R", help="find every row within R instead"
    )
    options.add_output(parser)
    options.add_reading(parser)


def build(args: argparse.Namespace) -> int:
    """Check the rows, and save them."""
    if str(args.output) in ("-", "/dev/stdout") or outputs.is_stream(args.output):
        raise CommandError(f"an index cannot be written to {args.output}; name a file")
    outputs.check_writable(args.output, [args.data])
    data = options.read_data(args)
    sizes.check_filter(data)
    with options.naming_files(data):
        index = ht.Index(data.rows, metric=args.metric, copy=False)
    index_files.save(args.output, index, data)
    say(f"Wrote {args.output}")
    return 0


def search(args: argparse.Namespace) -> int:
    """Search, and write the result."""
    options.check_no_queries(args, "--id-column", "--columns", "--key")
    destination = Destination(args.output, [args.index, args.queries])
    saved = index_files.load(args.index)
    index, (count, width) = saved.index, saved.index.shape
    shape = f"{counted(count, 'row')} of {counted(width, 'column')}"
    say(f"{args.index}: {shape}, {index.metric}{'' if saved.names is None else ', with names'}")
    queries = None if args.queries is None else options.read_queries(args, saved.choice, width)
    asked = None if queries is None else queries.rows

    found: Neighbors | RadiusNeighbors
    with options.naming_files(None, queries):
        if args.radius is None:
            k = args.k or 10
            sizes.check_neighbors(k, count, None if asked is None else len(asked), args.index)
            found = index.search(asked, k)
        else:
            options.check_radius("--radius", args.radius, index.metric)
            sizes.check_matches(index, saved.rows if asked is None else asked, args.radius)
            found = index.search_radius(asked, args.radius)
    destination.write(results.of_neighbors(found, (queries or saved).names, saved.names))
    return 0

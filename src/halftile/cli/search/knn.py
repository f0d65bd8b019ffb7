"""``halftile knn``: the nearest rows of a file to each query."""

import argparse

import halftile as ht
from halftile.cli.commands import positive
from halftile.cli.search import options, results, sizes
from halftile.cli.writers import Destination


def configure(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the ``knn`` command."""
    parser.description = (
        "Find the k nearest rows of DATA to each query, exactly. The result has the columns\n"
        "query, rank, neighbor and distance. Rows count from 0, and ranks from 1."
    )
    parser.epilog = """examples:
  halftile knn items.npy queries.npy -k 10 -o neighbors.npz
  halftile knn cities.csv --id-column city --columns x,y -k 3
  halftile knn glove.hdf5 glove.hdf5 --metric cosine    # its train and test sets"""
    parser.set_defaults(run=run)
    options.add_data(parser)
    options.add_queries(parser)
    parser.add_argument("-k", type=positive, default=10, help="neighbours a query (default: 10)")
    options.add_output(parser)
    options.add_query_reading(parser)


def run(args: argparse.Namespace) -> int:
    """Search, and write the result."""
    options.check_no_queries(args, "--query-id-column", "--query-columns", "--query-key")
    destination = Destination(args.output, [args.data, args.queries])
    data, queries = options.read_data(args), None
    if args.queries is not None:
        queries = options.read_queries(args, data.choice, data.rows.shape[1], "--query-")
    asked = None if queries is None else queries.rows
    sizes.check_neighbors(args.k, len(data.rows), None if asked is None else len(asked), data.path)
    with options.naming_files(data, queries):
        found = ht.knn(data.rows, asked, args.k, metric=args.metric)
    destination.write(results.of_neighbors(found, (queries or data).names, data.names))
    return 0

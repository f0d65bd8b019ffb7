"""``halftile knn``: the nearest rows of a file to each query."""

import argparse

import halftile as ht
from halftile.cli.search import inputs, results, sizes
from halftile.io.writers import Destination


def run(args: argparse.Namespace) -> int:
    """Search, and write the result."""
    inputs.check_no_queries(
        args, "--query-id-column", "--query-columns", "--query-key", "--query-carry"
    )
    destination = Destination(args.output, [args.data, args.queries])
    data, queries = inputs.read_data(args), None
    if args.queries is not None:
        width, model = data.rows.shape[1], (data.path, data.model)
        queries = inputs.read_queries(args, data.choice, width, "--query-", model=model)
    asked = None if queries is None else queries.rows
    sizes.check_neighbors(args.k, len(data.rows), None if asked is None else len(asked), data.path)
    with inputs.naming_files(args.metric, data, queries):
        found = ht.knn(data.rows, asked, args.k, metric=args.metric)
    destination.write(results.of_neighbors(found, (queries or data).labels, data.labels))
    return 0

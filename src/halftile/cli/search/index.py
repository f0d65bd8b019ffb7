"""``halftile index``: save a file's rows once, and search them many times."""

import argparse
from dataclasses import replace

import numpy as np

import halftile as ht
from halftile.cli.search import index_files, inputs, results, sizes
from halftile.io import outputs
from halftile.io.errors import CommandError
from halftile.io.messages import say
from halftile.io.readers.vectors import Vectors
from halftile.io.writers import Destination, Result
from halftile.search.ids import places_in
from halftile.search.inputs import readable
from halftile.search.results import Neighbors, RadiusNeighbors


def build(args: argparse.Namespace) -> int:
    """Check the rows, and save them."""
    if str(args.output) in ("-", "/dev/stdout") or outputs.is_stream(args.output):
        raise CommandError(f"an index cannot be written to {args.output}; name a file")
    outputs.check_writable(args.output, [args.data])
    data = inputs.read_data(args)
    sizes.check_filter(data, dense=True)
    with inputs.naming_files(args.metric, data):
        data = replace(data, rows=readable("index build", "data", data.rows))
        index = ht.Index(data.rows, metric=args.metric, copy=False)
    with outputs.changing(args.output):
        index_files.save(args.output, index_files.SavedIndex(index, data.choice, data.labels))
    say(f"Wrote {args.output}")
    return 0


def search(args: argparse.Namespace) -> int:
    """Search, and write the result."""
    inputs.check_no_queries(args, "--id-column", "--columns", "--key", "--carry")
    destination = Destination(args.output, [args.index, args.queries])
    saved = index_files.load(args.index)
    index, (count, width) = saved.index, saved.index.shape
    say(f"{args.index}: {saved.description()}")
    inputs.check_degrees(args, index.metric)
    if not count:
        raise CommandError(f"{args.index} has no rows; `halftile index add` gives it some")
    queries = None if args.queries is None else inputs.read_queries(args, saved.choice, width)
    asked = None if queries is None else queries.rows

    found: Neighbors | RadiusNeighbors
    with inputs.naming_files(index.metric, queries):
        if args.radius is None:
            k = args.k or 10
            sizes.check_neighbors(k, count, None if asked is None else len(asked), args.index)
            found = index.search(asked, k)
        else:
            inputs.check_radius("--radius", args.radius, index.metric)
            sizes.check_matches(index, index._rows() if asked is None else asked, args.radius)
            found = index.search_radius(asked, args.radius)
    destination.write(_result(found, queries, saved))
    return 0


def _result(
    found: Neighbors | RadiusNeighbors, queries: Vectors | None, saved: index_files.SavedIndex
) -> Result:
    """A row goes by its id, which is no longer its place once an earlier row has been removed."""
    ids, labels = saved.index.ids, ((queries or saved).labels, saved.labels)
    if np.array_equal(ids, np.arange(len(ids))):
        return results.of_neighbors(found, *labels)
    result = results.of_neighbors(found._replace(indices=places_in(ids, found.indices)), *labels)
    numbered = {"neighbor"} if queries else {"neighbor", "query"}
    fields = [
        replace(field, labels=ids) if field.title in numbered and not field.is_carried else field
        for field in result.fields
    ]
    arrays = [*found._asdict().items(), ("numbers", ids), *result.arrays[len(found) :]]
    return replace(result, fields=fields, arrays=arrays)

"""``halftile index``: save a file's rows once, and search them many times."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from halftile.cli.search import index_files, inputs, results, sizes
from halftile.cli.search.index_files import SavedIndex
from halftile.io import outputs
from halftile.io.errors import CommandError
from halftile.io.messages import counted, say
from halftile.io.readers.vectors import Labels, Vectors, check_same_model
from halftile.io.writers import Destination, Result
from halftile.search.ids import places_in
from halftile.search.inputs import readable
from halftile.search.limits import Where
from halftile.search.results import Neighbors, RadiusNeighbors

_TEXT_OPTIONS = (
    "model",
    "dtype",
    "quantize",
    "revision",
    "prompt",
    "prompt_name",
    "normalize",
    "truncate_dim",
)


def build(args: argparse.Namespace) -> int:
    """Check the rows, and save them."""
    if str(args.output) in ("-", "/dev/stdout") or outputs.is_stream(args.output):
        raise CommandError(f"an index cannot be written to {args.output}; name a file")
    outputs.check_writable(args.output, [args.data])
    data = inputs.read_data(args)
    sizes.check_filter(data, dense=True)
    with inputs.naming_files(args.metric, data):
        data = replace(data, rows=readable("index build", "data", data.rows))
        saved = SavedIndex.of(data, args.metric)
    with outputs.changing(args.output):
        index_files.save(args.output, saved)
    say(f"Wrote {args.output}")
    return 0


def search(args: argparse.Namespace) -> int:
    """Search, and write the result."""
    inputs.check_no_queries(args, "--id-column", "--columns", "--key", "--carry")
    if args.text and args.queries is not None:
        raise CommandError(f"give either {args.queries} or --text as the queries, not both")
    for option in () if args.text else _TEXT_OPTIONS:
        if getattr(args, option) is not None:
            raise CommandError(f"--{option.replace('_', '-')} is for --text, and none was given")
    destination = Destination(args.output, [args.index, args.queries])
    saved = index_files.load(args.index)
    index, count = saved.index, len(saved.index)
    say(f"{args.index}: {saved.description()}")
    inputs.check_degrees(args, index.metric)
    if not count:
        raise CommandError(f"{args.index} has no rows; `halftile index add` gives it some")
    where = saved.where(args.where)
    queries = _embedded(args, saved) if args.text else _read_queries(args, saved)
    asked = None if queries is None else queries.rows

    found: Neighbors | RadiusNeighbors
    with inputs.naming_files(index.metric, queries):
        if args.radius is None:
            k = args.k or 10
            if where is not None:
                k = min(k, _neighbors_where(saved, where, own=asked is None))
            sizes.check_neighbors(k, count, None if asked is None else len(asked), args.index)
            found = index.search(asked, k, where=where)
        else:
            inputs.check_radius("--radius", args.radius, index.metric)
            rows = index._rows() if asked is None else asked
            sizes.check_matches(index, rows, args.radius, where=where)
            found = index.search_radius(asked, args.radius, where=where)
    destination.write(_result(found, queries, saved))
    return 0


def _read_queries(args: argparse.Namespace, saved: SavedIndex) -> Vectors | None:
    if args.queries is None:
        return None
    model = args.index, saved.model
    return inputs.read_queries(args, saved.choice, saved.index.shape[1], model=model)


def _embedded(args: argparse.Namespace, saved: SavedIndex) -> Vectors:
    """The vectors of ``--text``, by the index's own model unless ``--model`` says where that is."""
    from halftile.cli.embedding import Embedding  # which the other searches need not import

    name, width = args.model or (saved.model and saved.model.name), saved.index.shape[1]
    if not name:
        raise CommandError(f"{args.index} does not record its model; name that with --model")
    embedding = Embedding(name, args)
    check_same_model(args.index, saved.model, "--text", embedding.record)
    if embedding.width != width:
        remedy = f"; if it was cut, pass --truncate-dim {width}" * (embedding.width > width)
        raise CommandError(
            f"{name} gives {embedding.width:,} values for a text, and a row of {args.index} has "
            f"{width:,}{remedy}"
        )
    labels = Labels(carried={"text": np.array(args.text, object)})
    return Vectors(Path("--text"), embedding.of(args.text), saved.choice, labels)


def _neighbors_where(saved: SavedIndex, where: Where, *, own: bool) -> int:
    """How many every query can have."""
    allowed = f"--where allows {counted(count := len(saved.index._ids_where(where)), 'row')}"
    if count <= own:
        raise CommandError(allowed + ", and each leaves itself out" * bool(count))
    say(allowed)
    return count - own


def _result(
    found: Neighbors | RadiusNeighbors, queries: Vectors | None, saved: SavedIndex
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

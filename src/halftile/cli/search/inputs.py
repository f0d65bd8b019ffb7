"""Read the files that a search command names, and check its options against them."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from halftile.io.errors import CommandError
from halftile.io.messages import listed
from halftile.io.readers import read_vectors
from halftile.io.readers.vectors import (
    Choice,
    Dialect,
    ModelRecord,
    Request,
    Vectors,
    check_same_model,
)


def check_radius(option: str, radius: float, metric: str) -> None:
    """Refuse a negative distance before any file is read."""
    if radius < 0 and metric != "dot":
        raise CommandError(f"{option} is {radius:g}; a distance is zero or more")


def read_data(args: argparse.Namespace) -> Vectors:
    """Read the file of data."""
    check_degrees(args, args.metric)
    return in_radians(read_vectors(args.data, request_of(args)), args)


def request_of(args: argparse.Namespace) -> Request:
    """Return what the options ask of the file of data."""
    return Request(args.id_column, args.columns, args.key, args.carry, dialect_of(args))


def read_queries(
    args: argparse.Namespace,
    like: Choice,
    width: int,
    prefix: str = "--",
    *,
    model: tuple[object, ModelRecord | None] = (None, None),
    path: Path | None = None,
) -> Vectors:
    """Read a file of queries by the options that begin with `prefix`, and else like the data.

    `model` is the data's name and its record. `path` is ``args.queries`` by default.
    """
    stem = prefix.removeprefix("--").replace("-", "_")
    id_column, columns, key, carry = (
        getattr(args, stem + name) for name in ("id_column", "columns", "key", "carry")
    )
    request = Request(id_column, columns, key, carry, dialect_of(args), True, like, prefix)
    queries = in_radians(read_vectors(path or args.queries, request), args)
    check_same_model(*model, queries.path, queries.model)
    check_width(queries, like, width, prefix)
    return queries


def in_radians(vectors: Vectors, args: argparse.Namespace) -> Vectors:
    """Convert the rows if ``--degrees`` asks for it."""
    if not args.degrees:
        return vectors
    return replace(vectors, rows=np.radians(vectors.rows.astype(np.float64)))


def check_degrees(args: argparse.Namespace, metric: str) -> None:
    """Refuse ``--degrees`` for rows that are not points on the globe."""
    if args.degrees and metric != "haversine":
        raise CommandError(
            f"--degrees is for latitudes and longitudes, and this has the metric {metric}; leave "
            "it out, or add --metric haversine to knn, pairs, dbscan, hdbscan or index build"
        )


def check_width(vectors: Vectors, like: Choice, width: int, prefix: str = "--") -> None:
    """Refuse rows of another width than the data's."""
    if vectors.rows.shape[1] != width:
        titles = listed([like.titles[place] for place in like.features if like.titles[place]])
        raise CommandError(
            f"{vectors.path} has {vectors.rows.shape[1]:,} columns of numbers, but the data has "
            f"{width:,}{f' ({titles})' if titles else ''}; choose with {prefix}columns"
        )


def check_no_queries(args: argparse.Namespace, *options: str) -> None:
    """Refuse options that describe a file of queries when there is none."""
    for option in options:
        if args.queries is None and getattr(args, option[2:].replace("-", "_")) is not None:
            raise CommandError(f"{option} describes the file of queries, and none was given")


@contextmanager
def naming_files(metric: str, *files: Vectors | None) -> Iterator[None]:
    """If a search refuses a value, say where in its file that is."""
    try:
        yield
    except ValueError as error:
        for vectors in filter(None, files):
            vectors.check_values(metric)
        raise CommandError(str(error)) from error


def dialect_of(args: argparse.Namespace) -> Dialect:
    """Return what the options say about a text file."""
    return Dialect(
        args.separator, args.decimal, args.header, args.skip_lines, args.encoding, args.quotes
    )

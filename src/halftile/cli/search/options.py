"""The options that the search commands share, and reading the files that they name."""

import argparse
import io
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from halftile.cli.errors import CommandError
from halftile.cli.messages import listed
from halftile.cli.readers import FORMATS, read_vectors
from halftile.cli.readers.vectors import Choice, Dialect, Request, Vectors
from halftile.search.inputs import METRICS


def add_data(parser: argparse.ArgumentParser, metrics: Sequence[str] = METRICS) -> None:
    """Add the file of data, the metric, and the options that say how to read the file."""
    parser.add_argument("data", type=Path, metavar="DATA", help=f"{FORMATS}; - is standard input")
    parser.add_argument("--metric", choices=metrics, default="euclidean", help="default: euclidean")
    add_reading(parser)


def add_queries(parser: argparse.ArgumentParser) -> None:
    """Add the optional file of queries."""
    queries = parser.add_argument(
        "queries",
        type=Path,
        metavar="[QUERIES]",
        help="a file of queries; without it, each row is a query that leaves itself out",
    )
    queries.required = False  # With nargs="?", argparse would not find it after an option.


def add_query_reading(parser: argparse.ArgumentParser) -> None:
    """Add the options for a file of queries that is laid out differently from the data."""
    group = parser.add_argument_group("if the queries differ from the data")
    group.add_argument("--query-id-column", metavar="COLUMN", help="their column of names")
    group.add_argument(
        "--query-columns", nargs="+", action="extend", metavar="COLUMN", help="their features"
    )
    group.add_argument("--query-key", metavar="NAME", help="their array")


def add_reading(parser: argparse.ArgumentParser) -> None:
    """Add the options that choose columns, and those that settle an ambiguous text file."""
    group = parser.add_argument_group("what to read")
    group.add_argument(
        "--id-column", metavar="COLUMN", help="carry this column's names into the result"
    )
    group.add_argument(
        "--columns",
        nargs="+",
        action="extend",
        metavar="COLUMN",
        help="the features, as in x,y or 2-5 or 'dim_*' (default: all that hold numbers)",
    )
    group.add_argument("--key", metavar="NAME", help="the array, in a file that has several")

    group = parser.add_argument_group("CSV and TSV, where the file does not show it")
    group.add_argument("--separator", type=_separator, metavar="C", help="a character, or tab")
    group.add_argument("--decimal", choices=(".", ","), metavar="MARK", help=". or ,")
    group.add_argument(
        "--header", action=argparse.BooleanOptionalAction, help="whether the first row has titles"
    )
    group.add_argument(
        "--skip-lines", type=_count, default=0, metavar="N", help="ignore the first N lines"
    )
    group.add_argument("--encoding", type=_encoding, metavar="NAME", help="default: UTF-8")


def add_output(parser: argparse.ArgumentParser) -> None:
    """Add the option that names the result's file."""
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help="write .csv, .tsv, .parquet or .npz (default: CSV on standard output)",
    )


def finite(text: str) -> float:
    """Parse a finite number."""
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number such as 0.5, got {text!r}")


def check_radius(option: str, radius: float, metric: str) -> None:
    """Refuse a negative distance before any file is read."""
    if radius < 0 and metric != "dot":
        raise CommandError(f"{option} is {radius:g}; a distance is zero or more")


def read_data(args: argparse.Namespace) -> Vectors:
    """Read the file of data."""
    return read_vectors(args.data, Request(args.id_column, args.columns, args.key, _dialect(args)))


def read_queries(args: argparse.Namespace, like: Choice, width: int, prefix: str = "--") -> Vectors:
    """Read the file of queries by the options that begin with `prefix`, and else like the data."""
    stem = prefix.removeprefix("--").replace("-", "_")
    id_column, columns, key = (getattr(args, stem + n) for n in ("id_column", "columns", "key"))
    request = Request(id_column, columns, key, _dialect(args), True, like, prefix)
    queries = read_vectors(args.queries, request)
    if queries.rows.shape[1] != width:
        titles = listed([like.titles[place] for place in like.features if like.titles[place]])
        raise CommandError(
            f"{args.queries} has {queries.rows.shape[1]:,} columns of numbers, but the data has "
            f"{width:,}{f' ({titles})' if titles else ''}; choose with {prefix}columns"
        )
    return queries


def check_no_queries(args: argparse.Namespace, *options: str) -> None:
    """Refuse options that describe a file of queries when there is none."""
    for option in options:
        if args.queries is None and getattr(args, option[2:].replace("-", "_")) is not None:
            raise CommandError(f"{option} describes the file of queries, and none was given")


@contextmanager
def naming_files(data: Vectors | None, queries: Vectors | None = None) -> Iterator[None]:
    """Restate a search's complaint about its arguments in terms of the files they came from."""
    try:
        yield
    except ValueError as error:
        message = re.sub(r"^[\w.]+: |; to round it.*", "", str(error))
        for name, vectors in (("data", data), ("queries", queries)):
            if vectors is not None and message.startswith(f"{name} has "):
                vectors.check_finite()
                message = f"{vectors.path}{message.removeprefix(name)}"
        raise CommandError(message) from error


def _dialect(args: argparse.Namespace) -> Dialect:
    return Dialect(args.separator, args.decimal, args.header, args.skip_lines, args.encoding)


def _separator(text: str) -> str:
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(text.lower(), text)
    if len(separator) != 1 or separator in '"\r\n':
        raise argparse.ArgumentTypeError(f"expected one character, tab or space, got {text!r}")
    return separator


def _count(text: str) -> int:
    if not text.isdecimal() or len(text) > 18:
        raise argparse.ArgumentTypeError(f"expected a whole number, got {text!r}")
    return int(text)


def _encoding(text: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), text)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{text!r} is not an encoding, as cp1252 is") from None
    return text

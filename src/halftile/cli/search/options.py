"""The options that the search commands share."""

import argparse
import io
import math
from collections.abc import Sequence
from pathlib import Path

from halftile.io.arguments import OnOrOff
from halftile.search.inputs import METRICS

FORMATS = ".npy, .npz, .safetensors, .parquet, .jsonl, .fvecs, .fbin, .hdf5, .vec, .csv or .tsv"


def add_data(parser: argparse.ArgumentParser, metrics: Sequence[str] = METRICS) -> None:
    """Add the file of data, the metric, and the options that say how to read the file."""
    parser.add_argument(
        "data",
        type=Path,
        metavar="DATA",
        help=f"a {FORMATS} file, a folder of .parquet or .npy files, or - for standard input",
    )
    parser.add_argument("--metric", choices=metrics, default="euclidean", help="default: euclidean")
    add_reading(parser, degrees="haversine" in metrics)


def add_queries(parser: argparse.ArgumentParser) -> None:
    """Add the optional file of queries."""
    queries = parser.add_argument(
        "queries",
        type=Path,
        metavar="[QUERIES]",
        help="a file of queries; without it, each row is a query that leaves itself out",
    )
    queries.required = False  # With nargs="?", argparse would not find it after an option.


def add_query_reading(
    parser: argparse.ArgumentParser, prefix: str = "--query-", what: str = "the queries"
) -> argparse._ArgumentGroup:
    """Add the options for a second file that is laid out differently from the data."""
    group = parser.add_argument_group(f"if {what} differ from the data")
    group.add_argument(f"{prefix}id-column", metavar="COLUMN", help="their column of names")
    _add_columns(group, f"{prefix}columns", "their features")
    group.add_argument(f"{prefix}key", metavar="NAME", help="their array")
    _add_columns(group, f"{prefix}carry", "their further columns")
    return group


def add_reading(parser: argparse.ArgumentParser, *, degrees: bool = True) -> None:
    """Add the options that choose columns, and those that settle an ambiguous text file."""
    group = parser.add_argument_group("what to read")
    add_labels(group)
    features = "the features, as in x,y or 2-5 or 'dim_*' (default: all that hold numbers)"
    _add_columns(group, "--columns", features)
    group.add_argument("--key", metavar="NAME", help="the array, in a file that has several")
    parser.set_defaults(degrees=False)
    if degrees:
        conversion = "turn degrees into the radians that haversine takes"
        group.add_argument("--degrees", action="store_true", help=conversion)
    text = add_dialect(parser)
    text.add_argument("--decimal", choices=(".", ","), metavar="MARK", help=". or ,")


def add_labels(group: argparse._ArgumentGroup) -> None:
    """Add the options that take columns of the input into the result."""
    group.add_argument("--id-column", metavar="COLUMN", help="the column that names the rows")
    _add_columns(group, "--carry", "further columns to copy into the result")


def _add_columns(group: argparse._ArgumentGroup, option: str, help: str) -> None:
    group.add_argument(option, nargs="+", action="extend", metavar="COLUMN", help=help)


def add_dialect(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """Add the options that say how a text file is written, and return their group."""
    group = parser.add_argument_group("CSV and TSV, where the file does not show it")
    group.add_argument("--separator", type=_separator, metavar="C", help="a character, or tab")
    group.add_argument("--header", action=OnOrOff, help="whether the first row has titles")
    group.add_argument(
        "--skip-lines", type=_count, default=0, metavar="N", help="ignore the first N lines"
    )
    group.add_argument("--encoding", type=_encoding, metavar="NAME", help="default: UTF-8")
    group.add_argument(
        "--no-quotes",
        dest="quotes",
        action="store_false",
        help="a quotation mark is ordinary text, as in many TSV files",
    )
    return group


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

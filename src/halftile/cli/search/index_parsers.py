"""The arguments and help of ``halftile index``. The work is imported only when it runs."""

import argparse
from pathlib import Path

from halftile.cli import model_options
from halftile.cli.search import options
from halftile.io.arguments import LazyParser, deferred, positive

_BUILD_EXAMPLES = """
  halftile index build items.npy -o items.index
  halftile index build docs.parquet --id-column url --metric cosine -o docs.index"""
_SEARCH_EXAMPLES = """
  halftile index search items.index queries.npy -k 10
  halftile index search docs.index new.parquet --radius 0.05 -o matches.csv
  halftile index search docs.index new.parquet --where year=2023 --where year=2024
  halftile index search docs.index --text "How do I log in?" -k 3"""
_ADD_EXAMPLES = """
  halftile index add docs.index new.parquet
  halftile index add docs.index changed.csv --replace --round"""
_REMOVE_EXAMPLES = """
  halftile index remove docs.index /about.html /old.html
  halftile index remove docs.index --from gone.txt
  halftile index remove docs.index --where lang=de"""


def index(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the ``index`` command."""
    parser.description = "Save rows with their names and metric, and search or change them later."
    parser.epilog = f"examples:{_BUILD_EXAMPLES}{_SEARCH_EXAMPLES}{_ADD_EXAMPLES}{_REMOVE_EXAMPLES}"
    actions = parser.add_subparsers(
        title="actions", metavar="ACTION", required=True, parser_class=LazyParser
    )

    parser = actions.add_parser("build", help="save a file's rows as an index")
    parser.description = "Save DATA as an index, which `halftile.Index.load` opens too."
    parser.epilog = f"examples:{_BUILD_EXAMPLES}"
    parser.set_defaults(run=deferred("halftile.cli.search.index:build"))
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
    parser.set_defaults(run=deferred("halftile.cli.search.index:search"))
    parser.add_argument("index", type=Path, metavar="INDEX", help="a saved index")
    options.add_queries(parser)
    either = parser.add_mutually_exclusive_group()
    either.add_argument("-k", type=positive, help="neighbours a query (default: 10)")
    either.add_argument(
        "--radius", type=options.finite, metavar="R", help="find every row within R instead"
    )
    _add_where(parser, "search")
    options.add_output(parser)
    texts = parser.add_argument_group("texts in place of QUERIES")
    texts.add_argument("--text", action="append", help="a query to embed; it may be repeated")
    texts.add_argument(
        "--model", help="a name or a folder (default: the one that the index records)"
    )
    model_options.add_loading(texts)
    model_options.add_prompting(texts)
    options.add_reading(parser)

    _index_add(actions.add_parser("add", help="add a file's rows to an index"))
    _index_remove(actions.add_parser("remove", help="remove rows from an index"))


def _index_add(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Add the rows of DATA to an index, in place. Its columns, names and carried columns\n"
        "follow the index's by default."
    )
    parser.epilog = f"examples:{_ADD_EXAMPLES}"
    parser.set_defaults(run=deferred("halftile.cli.search.index_changes:add"))
    parser.add_argument("index", type=Path, metavar="INDEX", help="a saved index")
    parser.add_argument("data", type=Path, metavar="DATA", help="a file of new rows")
    parser.add_argument(
        "--replace", action="store_true", help="remove any rows that have the new rows' names"
    )
    parser.add_argument(
        "--round", action="store_true", help="round values that the index's type cannot hold"
    )
    options.add_reading(parser)


def _index_remove(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Remove rows from an index, in place. If it has no names, give the numbers in a search's\n"
        "neighbor column. The other rows keep their numbers."
    )
    parser.epilog = f"examples:{_REMOVE_EXAMPLES}"
    parser.set_defaults(run=deferred("halftile.cli.search.index_changes:remove"))
    parser.add_argument("index", type=Path, metavar="INDEX", help="a saved index")
    names = parser.add_argument(
        "names", nargs="+", default=[], metavar="[NAME]", help="the rows to remove"
    )
    names.required = False  # With nargs="*", argparse would not find them after an option.
    parser.add_argument(
        "--from",
        dest="names_from",
        type=Path,
        metavar="FILE",
        help="a text file with one name a line, or - for standard input",
    )
    parser.add_argument(
        "--ignore-missing", action="store_true", help="pass over names that the index lacks"
    )
    _add_where(parser, "remove")


def _add_where(parser: argparse.ArgumentParser, verb: str) -> None:
    parser.add_argument(
        "--where",
        type=_condition,
        action="append",
        metavar="COLUMN=VALUE",
        help=f"{verb} only the rows with this cell; repeat it for other values or columns",
    )


def _condition(text: str) -> tuple[str, str]:
    title, sign, value = text.partition("=")
    if not sign:
        raise argparse.ArgumentTypeError(f"expected COLUMN=VALUE, as in lang=en, got {text!r}")
    return title, value

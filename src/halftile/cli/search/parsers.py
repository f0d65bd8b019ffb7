"""The search commands' arguments and help. The work is imported only when a command runs."""

import argparse
from pathlib import Path

from halftile.cli.search import options
from halftile.io.arguments import LazyParser, deferred, positive
from halftile.search.inputs import METRICS

_BUILD_EXAMPLES = """
  halftile index build items.npy -o items.index
  halftile index build docs.parquet --id-column url --metric cosine -o docs.index"""
_SEARCH_EXAMPLES = """
  halftile index search items.index queries.npy -k 10
  halftile index search docs.index new.parquet --radius 0.05 -o matches.csv
  halftile index search docs.index new.parquet --where year=2023 --where year=2024"""
_ADD_EXAMPLES = """
  halftile index add docs.index new.parquet
  halftile index add docs.index changed.csv --replace --round"""
_REMOVE_EXAMPLES = """
  halftile index remove docs.index /about.html /old.html
  halftile index remove docs.index --from gone.txt
  halftile index remove docs.index --where lang=de"""


def knn(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the ``knn`` command."""
    parser.description = (
        "Find the k nearest rows of DATA to each query, exactly. The result has the columns\n"
        "query, rank, neighbor and distance. Rows count from 0, and ranks from 1."
    )
    parser.epilog = """examples:
  halftile knn items.npy queries.npy -k 10 -o neighbors.npz
  halftile knn cities.csv --id-column city --columns x,y -k 3
  halftile knn glove.hdf5 glove.hdf5 --metric cosine    # its train and test sets"""
    parser.set_defaults(run=deferred("halftile.cli.search.knn:run"))
    options.add_data(parser)
    options.add_queries(parser)
    parser.add_argument("-k", type=positive, default=10, help="neighbours a query (default: 10)")
    options.add_output(parser)
    options.add_query_reading(parser)


def dbscan(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the ``dbscan`` command."""
    parser.description = (
        "Cluster rows by density, with scikit-learn's labels. The result has the columns row,\n"
        "cluster (-1 is noise) and core. Without --eps, draw the k-distance curve and print a\n"
        "suggested value."
    )
    parser.epilog = """examples:
  halftile dbscan points.csv --plot curve.png           # suggest an eps
  halftile dbscan points.csv --eps 0.3 --plot clusters.png -o clusters.csv
  halftile dbscan docs.parquet --id-column url --metric cosine --eps 0.1 --min-samples 10"""
    parser.set_defaults(run=deferred("halftile.cli.search.dbscan:run"))
    options.add_data(parser, [metric for metric in METRICS if metric != "dot"])
    parser.add_argument(
        "--eps", type=options.finite, metavar="E", help="the radius of a neighbourhood"
    )
    core = "the rows within eps that make a core row, itself included"
    _add_count(parser, "--min-samples", 5, core)
    options.add_output(parser)
    _add_plot(parser, "NAME-clusters.png, or without --eps NAME-k-distance.png")


def hdbscan(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the ``hdbscan`` command."""
    parser.description = (
        "Cluster rows by density, at every radius at once. The result has the columns row,\n"
        "cluster (-1 is noise) and probability, which is the strength of the row's membership."
    )
    parser.epilog = """examples:
  halftile hdbscan points.csv --plot clusters.png -o clusters.csv
  halftile hdbscan docs.parquet --id-column url --metric cosine --min-cluster-size 20"""
    parser.set_defaults(run=deferred("halftile.cli.search.hdbscan:run"))
    options.add_data(parser, [metric for metric in METRICS if metric != "dot"])
    _add_count(parser, "--min-cluster-size", 5, "the fewest rows in a cluster")
    parser.add_argument(
        "--min-samples",
        type=positive,
        metavar="N",
        help="the nearest rows that set a row's density, itself included (default: "
        "--min-cluster-size)",
    )
    parser.add_argument(
        "--selection",
        choices=("eom", "leaf"),
        default="eom",
        help="keep the most stable clusters, or the smallest (default: eom)",
    )
    parser.add_argument(
        "--epsilon",
        type=options.finite,
        default=0.0,
        metavar="E",
        help="merge clusters that are closer than this (default: 0)",
    )
    parser.add_argument(
        "--allow-single-cluster", action="store_true", help="let all the rows be one cluster"
    )
    options.add_output(parser)
    _add_plot(parser)


def kmeans(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the ``kmeans`` command."""
    parser.description = (
        "Share rows among k centres, giving each row exactly its nearest. The result has the\n"
        "columns row, cluster and distance, and an .npz file has the centres too. Under cosine,\n"
        "the rows are first scaled to length 1."
    )
    parser.epilog = """examples:
  halftile kmeans points.csv -k 8 --plot clusters.png -o clusters.csv
  halftile kmeans docs.parquet --id-column url --metric cosine -k 1000 -o clusters.npz"""
    parser.set_defaults(run=deferred("halftile.cli.search.kmeans:run"))
    options.add_data(parser, ["euclidean", "cosine"])
    parser.add_argument("-k", type=positive, default=8, help="clusters (default: 8)")
    parser.add_argument(
        "--n-init", type=positive, default=1, metavar="N", help="keep the best of N runs"
    )
    _add_count(parser, "--max-iter", 300, "the most iterations in a run")
    parser.add_argument(
        "--seed", type=int, default=0, metavar="N", help="for the first centres (default: 0)"
    )
    options.add_output(parser)
    _add_plot(parser)


def _add_count(parser: argparse.ArgumentParser, option: str, default: int, meaning: str) -> None:
    help = f"{meaning} (default: {default})"
    parser.add_argument(option, type=positive, default=default, metavar="N", help=help)


def _add_plot(parser: argparse.ArgumentParser, default: str = "NAME-clusters.png") -> None:
    parser.add_argument(
        "--plot",
        nargs="?",
        const="",
        metavar="FILE",
        help=f"draw to a .png, .svg or .pdf file (default: {default})",
    )


def pairs(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the ``pairs`` command."""
    parser.description = (
        "Find every pair of rows within a radius of each other, exactly. The result has the\n"
        "columns i, j and distance, with i < j. Rows count from 0."
    )
    parser.epilog = """examples:
  halftile pairs rows.csv --radius 0                    # exact duplicates
  halftile pairs docs.parquet --id-column url --metric cosine --radius 0.02 -o near.csv
  halftile pairs docs.parquet --metric cosine --radius 0.05 --groups --carry text"""
    parser.set_defaults(run=deferred("halftile.cli.search.pairs:run"))
    options.add_data(parser)
    parser.add_argument(
        "--radius",
        type=options.finite,
        required=True,
        metavar="R",
        help="the greatest distance to keep, or under dot the least product",
    )
    parser.add_argument(
        "--groups",
        action="store_true",
        help="list each row that dedupe would keep with those it would drop for it, in the columns "
        "row, group and keep",
    )
    options.add_output(parser)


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

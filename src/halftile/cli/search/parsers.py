"""The search commands' arguments and help. The work is imported only when a command runs."""

import argparse

from halftile.cli.search import options
from halftile.io.arguments import deferred, positive
from halftile.search.inputs import METRICS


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

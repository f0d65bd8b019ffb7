"""``halftile bench``: halftile beside its peers, on this machine.

A *job* is one piece of work with a way to check its answer, and a *contender* is a library with
one or more ways to do it. `race` times the contenders in turns, each in a `worker` process that
runs the functions of `turns`. The packages `matmul` and `search` supply jobs, contenders and
tables.
"""

import argparse

from halftile.cli.bench import matmul
from halftile.cli.bench.search import dbscan, knn


def configure(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the ``bench`` command."""
    parser.description = "Time halftile beside every installed peer, and check all their answers."
    commands = parser.add_subparsers(title="benchmarks", metavar="BENCHMARK", required=True)
    matmul.configure(commands.add_parser("matmul", help="matrix multiplication"))
    knn.configure(commands.add_parser("knn", help="nearest neighbours and pairwise distances"))
    dbscan.configure(commands.add_parser("dbscan", help="DBSCAN clustering"))

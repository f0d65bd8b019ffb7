"""``halftile bench``: halftile beside its peers, on this machine.

A *job* is one piece of work with a way to check its answer, and a *contender* is a library with
one or more ways to do it. `race` times the contenders in turns, each in a `worker` process that
runs the functions of `turns`. A *suite* is a function that prints one table, and adds its rows and
its summary to the `run`.

A new benchmark is a module with a ``configure``, and a line in the table below. A new suite is a
function, and a line in its benchmark's table of suites.
"""

import argparse

from halftile.io.arguments import add_commands

_BENCHMARKS = {
    "matmul": ("halftile_bench.matmul", "matrix multiplication"),
    "model": ("halftile_bench.model", "a language model's prompts and generation"),
    "generate": ("halftile_bench.generate", "halftile.models beside llama.cpp and OpenVINO"),
    "serve": ("halftile_bench.serve", "halftile serve, with many clients"),
    "embed": ("halftile_bench.embed", "text embeddings, from strings to vectors"),
    "rerank": ("halftile_bench.embed.rerank", "scoring passages for a query"),
    "scaling": ("halftile_bench.scaling", "how evenly a model would keep many cores busy"),
    "knn": ("halftile_bench.search.knn", "nearest neighbours and pairwise distances"),
    "index": ("halftile_bench.index", "changing, filtering and opening an index"),
    "duplicates": ("halftile_bench.search.duplicates", "the rows that repeat earlier ones"),
    "dbscan": ("halftile_bench.search.dbscan", "DBSCAN clustering"),
    "hdbscan": ("halftile_bench.search.hdbscan", "HDBSCAN clustering"),
    "kmeans": ("halftile_bench.search.kmeans", "k-means clustering"),
    "dask": ("halftile_bench.dask", "a search on Dask workers, beside one process"),
    "plot": ("halftile_bench.plot", "draw results that --json saved"),
}


def configure(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the ``bench`` command."""
    parser.description = "Time halftile beside every installed peer, and check all their answers."
    parser.epilog = """examples:
  halftile bench matmul --quick --plot matmul.png
  halftile bench knn --suite k10 --json knn.json
  halftile bench plot matmul.json knn.json -o speed.png"""
    add_commands(parser, "benchmark", _BENCHMARKS)

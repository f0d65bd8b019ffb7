"""``halftile bench dbscan``: its workloads."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial

from halftile_bench.search import memory, shortcuts
from halftile_bench.search.command import Benchmark
from halftile_bench.search.contenders import CONTENDERS
from halftile_bench.search.datasets import Data, Rows, Source
from halftile_bench.search.jobs import Clustering
from halftile_bench.search.radii import neighbour_radius, quantile_radius
from halftile_bench.search.speed import Case, Suite


def configure(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the ``bench dbscan`` command."""
    parser.description = "Time DBSCAN beside the peers, and check every answer."
    contenders = [contender for contender in CONTENDERS if Clustering in contender.ways]
    solo_suites = {
        "screen": shortcuts.screen_in_clustering,
        "memory": memory.clustering_memory,
        "scale": memory.clustering_scale,
    }
    Benchmark("dbscan", contenders, _suites, solo_suites).configure(parser)


def _suites(quick: bool) -> dict[str, Suite]:
    return {"main": _main(quick), "few-columns": _few_columns(quick), "hard": _hard(quick)}


def _case(source: Source, radius: Callable[[Rows], float], *algorithms: str) -> Case:
    return Case(source, partial(_job, radius, algorithms))


def _job(radius: Callable[[Rows], float], algorithms: Sequence[str], data: Data) -> Clustering:
    return Clustering(data, radius(data.rows), algorithms)


def _main(quick: bool) -> Suite:
    rows = 4000 if quick else 50_000
    cases = [
        _case(Source("blobs", rows, 8), quantile_radius, "kd_tree", "brute"),
        _case(Source("blobs", rows, 64), quantile_radius, "brute"),
    ]
    if not quick:
        cases.append(_case(Source("blobs", rows, 512), quantile_radius, "brute"))
        cases.append(_case(Source("fashion", 40_000, 784), quantile_radius, "brute"))
    caption = (
        "`min_samples=5`, and `eps` at the 1% quantile of the distances among 1,000 rows. The ten "
        "blobs have spread 2. An answer differs if a row's role or label contradicts its float64 "
        "neighbourhood."
    )
    return Suite("DBSCAN", caption, Clustering, ("intelex", "aocl", "sklearn"), cases)


def _few_columns(quick: bool) -> Suite:
    rows = 5000 if quick else 500_000
    cases = [_case(Source("uniform", rows, n), neighbour_radius, "kd_tree") for n in (2, 3, 8)]
    caption = (
        "Against k-d trees, with an `eps` that gives a typical row ten neighbours. SciPy has no "
        "DBSCAN, so `cKDTree` stands for `query_pairs` followed by `connected_components`."
    )
    return Suite("Few columns", caption, Clustering, ("scipy", "sklearn"), cases)


def _hard(quick: bool) -> Suite:
    rows = 1000 if quick else 20_000
    cases = [
        _case(Source(name, rows, 64), quantile_radius, "brute", "kd_tree")
        for name in ("tight-blobs", "duplicates", "scales")
    ]
    caption = (
        "Ten blobs of spread 0.02; copies of 100 distinct rows; columns whose scales run from "
        "0.001 to 1,000. `eps` is at the 1% quantile of the non-zero distances."
    )
    return Suite("Data that is hard to filter", caption, Clustering, ("sklearn",), cases)

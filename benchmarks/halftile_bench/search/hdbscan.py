"""``halftile bench hdbscan``: its job, its contenders and its workloads."""

import argparse
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import halftile as ht
from halftile.io.tables import Column, figure
from halftile_bench.contender import Call, Contender, Ways
from halftile_bench.footprint import measure, megabytes
from halftile_bench.run import Run
from halftile_bench.search import reference, topics
from halftile_bench.search.command import Benchmark
from halftile_bench.search.datasets import Data, Source
from halftile_bench.search.jobs import SearchJob
from halftile_bench.search.speed import Case, Suite

_MIN_SAMPLES = 5
_CHECKED = 40
_TOLERANCE = 1e-5  # Some peers work in float32.


class Hierarchy(SearchJob):
    """Run HDBSCAN. The answer is the single-linkage tree, as rows of left, right and distance."""

    def __init__(self, data: Data, algorithms: Sequence[str]) -> None:
        super().__init__(data, algorithms)
        sample = np.linspace(0, len(self.rows) - 1, _CHECKED).astype(np.intp)
        squares, near = reference.nearest(self.rows, self.rows[sample], 2 * _MIN_SAMPLES)
        theirs, _ = reference.nearest(self.rows, self.rows[near.ravel()], _MIN_SAMPLES)
        cores = theirs[:, -1].reshape(near.shape)
        cheapest = np.maximum(squares, np.maximum(cores, cores[:, :1]))[:, 1:].min(axis=1)
        is_proved = cheapest <= squares[:, -1]
        self.checked, self._heights = sample[is_proved], np.sqrt(cheapest[is_proved])

    def check(self, answer: Any, call: Call) -> dict[str, float]:
        """Count the rows that do not first merge at the weight of their cheapest edge."""
        heights = np.empty(2 * len(self.rows))
        heights[answer[:, :2].astype(np.intp)] = answer[:, 2:3]
        agrees = np.isclose(heights[self.checked], self._heights, rtol=_TOLERANCE, atol=0)
        return {"differ": int(np.count_nonzero(~agrees))}


def _estimator(package: str, job: Hierarchy) -> Ways:
    estimator = import_module(f"{package}.cluster").HDBSCAN

    def fit(**settings: Any) -> Any:
        tree = estimator(_MIN_SAMPLES, copy=False, **settings).fit(job.rows)._single_linkage_tree_
        return np.column_stack([tree["left_node"], tree["right_node"], tree["value"]])

    if package == "halftile":
        return {"defaults": fit}
    # Its matrix is fastest through BLAS's own threads.
    jobs = {"brute": None, "kd_tree": ht.machine().threads}
    return {name: partial(fit, algorithm=name, n_jobs=jobs[name]) for name in job.algorithms}


# In the next two libraries, min_samples leaves out the row itself.
def _hdbscan(job: Hierarchy) -> Ways:
    import hdbscan

    rows = job.rows.astype(np.float64)  # Its whole matrix takes no other type.

    def fit(algorithm: str) -> Any:
        options = {"algorithm": algorithm, "core_dist_n_jobs": ht.machine().threads}
        return hdbscan.HDBSCAN(5, _MIN_SAMPLES - 1, **options).fit(rows)._single_linkage_tree

    names = {"brute": "generic", "kd_tree": "best"}
    return {names[name]: partial(fit, names[name]) for name in job.algorithms}


def _fast_hdbscan(job: Hierarchy) -> Ways:
    import fast_hdbscan

    def fit(rows: Any) -> Any:
        # Past 30 columns it gives up exactness, unless there are weights.
        weights = np.ones(len(rows), np.float32) if rows.shape[1] > 30 else None
        model = fast_hdbscan.HDBSCAN(min_cluster_size=5, min_samples=_MIN_SAMPLES - 1)
        return model.fit(rows, sample_weight=weights)._single_linkage_tree

    fit(job.rows[:500])  # Numba compiles it now.
    return {"boruvka": partial(fit, job.rows)}


_CONTENDERS = [
    Contender(name, name, name, package, {Hierarchy: ways})
    for name, package, ways in (
        ("halftile", "halftile", partial(_estimator, "halftile")),
        ("sklearn", "scikit-learn", partial(_estimator, "sklearn")),
        ("hdbscan", "hdbscan", _hdbscan),
        ("fast_hdbscan", "fast_hdbscan", _fast_hdbscan),
    )
]


def configure(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the ``bench hdbscan`` command."""
    parser.description = "Time HDBSCAN beside the peers, and check a sample of every tree."
    solo_suites = {"cost": _cost, "scale": _scale, "topics": topics.suite}
    Benchmark("hdbscan", _CONTENDERS, _suites, solo_suites).configure(parser)


def _suites(quick: bool) -> dict[str, Suite]:
    def cases(sources: Sequence[Source], *algorithms: str) -> list[Case]:
        return [Case(source, partial(Hierarchy, algorithms=algorithms)) for source in sources]

    rows = 1000 if quick else 20_000
    wide = [Source("blobs", rows, 128), Source("wordnet", rows, 384), Source("fashion", rows, 784)]
    narrow = [
        Source(name, 2000 if quick else count, columns)
        for name, count, columns in (
            ("blobs", 100_000, 2),
            ("blobs", 30_000, 5),
            ("uniform", 100_000, 5),
            ("blobs", 30_000, 16),
        )
    ]
    caption = (
        "`min_cluster_size=5`. An answer differs if a row does not first merge at the float64 "
        "weight of its cheapest edge."
    )
    peers = ("sklearn", "hdbscan", "fast_hdbscan")
    return {
        "main": Suite(
            "HDBSCAN",
            f"{caption} scikit-learn and hdbscan run their fastest way, on the whole matrix.",
            Hierarchy,
            peers,
            cases(wide[:1] if quick else wide, "brute"),
        ),
        "few-columns": Suite(
            "Few columns", caption, Hierarchy, peers[::-1], cases(narrow, "kd_tree")
        ),
    }


def _cost(run: Run, quick: bool, folder: Path) -> None:
    real = [Source("wordnet", 80_000, 384), Source("fashion", 60_000, 784)]
    blobs = [Source("blobs", 2000 if quick else 100_000, 128)]
    _beside_a_search(run, "cost", blobs if quick else blobs + real, folder, rounds=3)


def _scale(run: Run, quick: bool, folder: Path) -> None:
    _beside_a_search(run, "scale", [Source("blobs", 4000 if quick else 500_000, 128)], folder, 1)


def _beside_a_search(
    run: Run, suite: str, sources: Sequence[Source], folder: Path, rounds: int
) -> None:
    caption = (
        "Milliseconds for HDBSCAN, and for the search of the data against itself that gives the "
        "core distances. Memory is HDBSCAN's peak beyond the data, and the bytes a row are those "
        "beyond an index."
    )
    titles = ("HDBSCAN", "Search", "Ratio", "MB", "Bytes a row")
    columns = [Column("Data", 20, text=True), *(Column(title, 7) for title in titles)]
    ratios = []
    with run.table(f"HDBSCAN's {suite}", caption, columns) as table:
        for source in sources:
            if (cost := run.alone(_measure, source, folder, rounds)) is None:
                continue
            seconds, search, peak, index = cost
            ratios.append(seconds / search)
            extra = "n/a" if peak is None else f"{(peak - index) / source.rows:,.0f}"
            times = [figure(1e3 * seconds), figure(1e3 * search), f"{ratios[-1]:.2f}×"]
            table.add([source.label, *times, megabytes(peak), extra])
            facts: Any = {"seconds": seconds, "search_seconds": search, "index_bytes": index}
            run.record(suite, work=source.label, peak_bytes=peak, **facts)
    run.summarise(f"HDBSCAN's {suite}: most self-searches", max, ratios)


def _measure(source: Source, folder: Path, rounds: int) -> tuple[float, float, int | None, int]:
    from halftile.cluster import HDBSCAN

    rows = source.load(folder).rows
    fits, searches = [], []
    for _ in range(rounds):
        fits.append(measure(lambda: HDBSCAN(_MIN_SAMPLES, copy=False).fit(rows))[1:])
        searches.append(measure(lambda: ht.knn(rows, None, _MIN_SAMPLES - 1))[1])
    index = ht.Index(rows, copy=False).nbytes - rows.nbytes
    return median(seconds for seconds, _ in fits), median(searches), fits[0][1], index

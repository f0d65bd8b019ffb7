"""``halftile bench kmeans``: its jobs, its contenders and its workloads."""

import argparse
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

import halftile as ht
from halftile_bench.contender import Call, Contender, Ways
from halftile_bench.search import reference
from halftile_bench.search.command import Benchmark
from halftile_bench.search.datasets import Data, Source
from halftile_bench.search.jobs import SearchJob
from halftile_bench.search.speed import Case, Suite

_CHECKED = 300
_MOST_FOR_ELKAN = 256  # It keeps a bound for each row and centre.


class Lloyd(SearchJob):
    """Iterate from `k` given rows. The answer is the labels and the centres."""

    iterations = 10

    def __init__(self, data: Data, k: int) -> None:
        super().__init__(data)
        self.k = k
        self.checked = np.linspace(0, len(self.rows) - 1, _CHECKED).astype(np.intp)
        self.start: Any = self.rows[np.random.default_rng(0).choice(len(self.rows), k, False)]

    def check(self, answer: Any, call: Call) -> dict[str, float]:
        """Count the rows whose label is not that of a nearest centre."""
        labels, centres = answer
        rows = self.rows[self.checked]
        least = reference.nearest(centres, rows, 1)[0][:, 0]
        own = reference.squared_distances(centres[np.ravel(labels)[self.checked]], rows)
        return {"differ": int(np.count_nonzero(own > least * (1 + reference.TIE)))}


class Seeding(Lloyd):
    """Choose the centres by k-means++, and iterate once."""

    iterations = 1

    def __init__(self, data: Data, k: int) -> None:
        super().__init__(data, k)
        self.start = "k-means++"


def _estimator(package: str, job: Lloyd) -> Ways:
    estimator = import_module(f"{package}.cluster").KMeans

    def fit(**settings: Any) -> Any:
        options = {"init": job.start, "n_init": 1, "max_iter": job.iterations, "tol": 0}
        model = estimator(job.k, random_state=0, **options, **settings).fit(job.rows)
        return model.labels_, model.cluster_centers_

    ways: Ways = {"lloyd": fit}
    if package == "sklearn" and job.k <= _MOST_FOR_ELKAN and job.iterations > 1:
        ways["elkan"] = partial(fit, algorithm="elkan")
    return ways


def _faiss(job: Lloyd) -> Ways:
    import faiss

    def fit() -> Any:
        count, columns = job.rows.shape
        limits = {"min_points_per_centroid": 1, "max_points_per_centroid": count}
        model = faiss.Kmeans(columns, job.k, niter=job.iterations, **limits)
        model.train(job.rows, init_centroids=job.start)
        return model.assign(job.rows)[1], model.centroids

    return {"Kmeans": fit}


def _superkmeans(job: Lloyd) -> Ways:
    from superkmeans import SuperKMeans

    def fit(**settings: Any) -> Any:
        # It draws its own first rows. Left to itself, it would iterate on only a sample.
        count, columns = job.rows.shape
        whole = {"sampling_fraction": 1.0, "max_points_per_cluster": count, "hierarchical": False}
        options = {"iters": job.iterations, "early_termination": False, **whole, **settings}
        model = SuperKMeans(job.k, columns, n_threads=ht.machine().threads, **options)
        centres = model.train(job.rows)
        return model.assign_training_points(job.rows, centres), centres

    return {
        "pruning": fit,
        "8-bit": partial(fit, quantizer="sq8"),
        "BLAS": partial(fit, use_blas_only=True),
    }


def _contender(name: str, module: str, package: str) -> Contender:
    ways = partial(_estimator, module)
    return Contender(name, name, module, package, {Lloyd: ways, Seeding: ways})


_CONTENDERS = (
    _contender("halftile", "halftile", "halftile"),
    _contender("intelex", "sklearnex", "scikit-learn-intelex"),
    _contender("sklearn", "sklearn", "scikit-learn"),
    Contender("faiss", "faiss", "faiss", "faiss-cpu", {Lloyd: _faiss}),
    Contender("superkmeans", "SuperKMeans", "superkmeans", "superkmeans", {Lloyd: _superkmeans}),
)


def configure(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the ``bench kmeans`` command."""
    parser.description = "Time k-means beside the peers, and check a sample of the labels."
    Benchmark("kmeans", _CONTENDERS, _suites, {}).configure(parser)


def _suites(quick: bool) -> dict[str, Suite]:
    real = [Source("wordnet", 40_000, 384), Source("fashion", 20_000, 784)]
    sources = [Source("blobs", 5000, 128)] if quick else [Source("blobs", 100_000, 128), *real]
    differs = "An answer differs if a row's label is not that of its nearest centre in float64."
    suites = {
        f"k{k}": Suite(
            f"k-means, k = {k:,}",
            f"Ten iterations from the same rows, and a last assignment. {differs}",
            Lloyd,
            ("intelex", "superkmeans", "sklearn", "faiss"),
            [Case(source, partial(Lloyd, k=k)) for source in sources],
        )
        for k in (256, 8, 4096)
    }
    suites["seeding"] = Suite(
        "k-means++, k = 256",
        f"The choice of the first centres, and one iteration. {differs}",
        Seeding,
        ("intelex", "sklearn"),
        [Case(source, partial(Seeding, k=256)) for source in sources[:2]],
    )
    return suites

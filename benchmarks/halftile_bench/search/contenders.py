"""How halftile and each peer search. Only a one-query job builds its index outside the calls."""

from functools import partial
from itertools import cycle
from typing import Any

import numpy as np

import halftile as ht
from halftile_bench.contender import Contender, Ways
from halftile_bench.search import estimators
from halftile_bench.search.jobs import Clustering, Neighbours, OneQuery, Pairwise, Prediction

# SciPy's default tree is the slower to build, and at times the faster to search.
_SCIPY_TREES: dict[str, dict[str, Any]] = {
    "midpoint splits": {"balanced_tree": False, "leafsize": 32},
    "median splits": {},
}


def _halftile_neighbours(job: Neighbours) -> Ways:
    queries = None if job.is_self_search else job.queries
    return {"knn": lambda: ht.knn(job.rows, queries, job.k)[1]}


def _halftile_one_query(job: OneQuery) -> Ways:
    index, queries = ht.Index(job.rows), cycle(job.queries)
    return {"Index": lambda: index.search(next(queries), job.k)[1]}


def _halftile_pairwise(job: Pairwise) -> Ways:
    return {job.precision: lambda: ht.pairwise_distances(job.queries, job.rows)}


def _sklearn_pairwise(job: Pairwise) -> Ways:
    from sklearn.metrics import pairwise_distances

    call = partial(pairwise_distances, job.queries, job.rows)
    return {"BLAS threads": call, "joblib threads": partial(call, n_jobs=ht.machine().threads)}


def _faiss_neighbours(job: Neighbours) -> Ways:
    import faiss

    def search(block: int) -> Any:
        faiss.cvar.distance_compute_blas_query_bs = block
        return faiss.knn(job.queries, job.rows, job.k_with_self)[1]

    # The default block of distances outgrows the cache, which matters when the columns are few.
    default = faiss.cvar.distance_compute_blas_query_bs
    blocks = (default, 512) if job.rows.shape[1] <= 128 else (default,)
    return {f"knn, blocks of {block} queries": partial(search, block) for block in blocks}


def _faiss_one_query(job: OneQuery) -> Ways:
    import faiss

    index = faiss.IndexFlatL2(job.rows.shape[1])
    index.add(job.rows)

    def search(queries: Any, threshold: int) -> Any:
        faiss.cvar.distance_compute_blas_threshold = threshold
        return index.search(next(queries)[None], job.k)[1]

    default = faiss.cvar.distance_compute_blas_threshold
    return {
        "IndexFlatL2": partial(search, cycle(job.queries), default),
        "IndexFlatL2 through BLAS": partial(search, cycle(job.queries), 0),
    }


def _numpy_one_query(job: OneQuery) -> Ways:
    rows, queries = job.rows.copy(), cycle(job.queries)  # NumPy's own memory has huge pages.
    half_norms = np.einsum("ij,ij->i", rows, rows) / 2

    def search() -> Any:
        scores = half_norms - rows @ next(queries)
        best = np.argpartition(scores, job.k)[: job.k]
        return best[np.argsort(scores[best])]

    return {"stored norms, argpartition": search}


def _aocl_neighbours(job: Neighbours) -> Ways:
    from aoclda.neighbors import nearest_neighbors

    def search(algorithm: str) -> Any:
        model = nearest_neighbors(job.k_with_self, algorithm=algorithm)
        return model.fit(job.rows).kneighbors(job.queries)[1]

    return {algorithm: partial(search, algorithm) for algorithm in job.algorithms}


def _aocl_prediction(job: Prediction) -> Ways:
    from aoclda.neighbors import nearest_neighbors

    def predict() -> Any:
        model = nearest_neighbors(job.k, algorithm="brute").fit(job.rows, job.targets)
        method = model.regressor_predict if job.regression else model.classifier_predict
        return method(job.queries)

    return {"brute": predict}


def _aocl_pairwise(job: Pairwise) -> Ways:
    from aoclda.metrics import pairwise_distances

    return {"euclidean_gemm": lambda: pairwise_distances(job.queries, job.rows, "euclidean_gemm")}


def _aocl_clustering(job: Clustering) -> Ways:
    from aoclda.clustering import DBSCAN

    def cluster(algorithm: str) -> Any:
        model = DBSCAN(min_samples=job.min_samples, eps=job.eps, algorithm=algorithm)
        model.fit(job.rows)
        return model.labels, model.core_sample_indices

    return {algorithm: partial(cluster, algorithm) for algorithm in job.algorithms}


def _scipy_neighbours(job: Neighbours) -> Ways:
    from scipy.spatial import cKDTree

    def search(**settings: Any) -> Any:
        tree = cKDTree(job.rows, **settings)
        return tree.query(job.queries, job.k_with_self, workers=ht.machine().threads)[1]

    return {name: partial(search, **settings) for name, settings in _SCIPY_TREES.items()}


def _scipy_clustering(job: Clustering) -> Ways:
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import cKDTree

    def cluster(**settings: Any) -> Any:
        count = len(job.rows)
        pairs = cKDTree(job.rows, **settings).query_pairs(job.eps, output_type="ndarray")
        is_core = np.bincount(pairs.ravel(), minlength=count) + 1 >= job.min_samples
        core_ends = is_core[pairs]
        links = pairs[core_ends.all(axis=1)]
        graph = coo_array((np.ones(len(links), bool), tuple(links.T)), shape=(count, count))
        labels = np.where(is_core, connected_components(graph, directed=False)[1], -1)
        for core, border in ((0, 1), (1, 0)):
            edges = pairs[core_ends[:, core] & ~core_ends[:, border]]
            labels[edges[:, border]] = labels[edges[:, core]]
        return labels, np.flatnonzero(is_core)

    return {name: partial(cluster, **settings) for name, settings in _SCIPY_TREES.items()}


def _estimators(package: str) -> dict[type, Any]:
    return {
        Neighbours: partial(estimators.neighbours, package),
        Prediction: partial(estimators.prediction, package),
        Clustering: partial(estimators.clustering, package),
    }


CONTENDERS = (
    Contender(
        "halftile",
        "halftile",
        "halftile",
        "halftile",
        _estimators("halftile")
        | {
            Neighbours: _halftile_neighbours,
            OneQuery: _halftile_one_query,
            Pairwise: _halftile_pairwise,
        },
    ),
    Contender(
        "sklearn",
        "sklearn",
        "sklearn",
        "scikit-learn",
        _estimators("sklearn") | {Pairwise: _sklearn_pairwise},
    ),
    Contender("intelex", "intelex", "sklearnex", "scikit-learn-intelex", _estimators("sklearnex")),
    Contender(
        "intelex-bf16",
        "intelex BF16",
        "sklearnex",
        "scikit-learn-intelex",
        _estimators("sklearnex"),
        {"ONEDAL_FLOAT32_MATMUL_PRECISION": "ALLOW_BF16"},
    ),
    Contender(
        "faiss",
        "faiss",
        "faiss",
        "faiss-cpu",
        {Neighbours: _faiss_neighbours, OneQuery: _faiss_one_query},
    ),
    Contender(
        "aocl",
        "AOCL-DA",
        "aoclda",
        "aoclda",
        {
            Neighbours: _aocl_neighbours,
            Prediction: _aocl_prediction,
            Pairwise: _aocl_pairwise,
            Clustering: _aocl_clustering,
        },
    ),
    Contender(
        "scipy",
        "cKDTree",
        "scipy",
        "scipy",
        {Neighbours: _scipy_neighbours, Clustering: _scipy_clustering},
    ),
    Contender("numpy", "NumPy", "numpy", "numpy", {OneQuery: _numpy_one_query}),
)

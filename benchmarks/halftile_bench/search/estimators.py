"""The libraries that have scikit-learn's interface: halftile, scikit-learn and its Intel extension.

Each function takes the name of the library's package first, and returns calls that fit and predict.
"""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import halftile as ht
from halftile_bench.contender import Ways
from halftile_bench.search.jobs import Clustering, Neighbours, Prediction, SearchJob


def neighbours(package: str, job: Neighbours) -> Ways:
    """Prepare ``NearestNeighbors``."""
    estimator = import_module(f"{package}.neighbors").NearestNeighbors
    queries = None if job.is_self_search else job.queries

    def search(**settings: Any) -> Any:
        return estimator(n_neighbors=job.k, **settings).fit(job.rows).kneighbors(queries)[1]

    return _ways(package, job, search)


def prediction(package: str, job: Prediction) -> Ways:
    """Prepare ``KNeighborsClassifier`` or ``KNeighborsRegressor``."""
    module = import_module(f"{package}.neighbors")
    estimator = module.KNeighborsRegressor if job.regression else module.KNeighborsClassifier

    def predict(**settings: Any) -> Any:
        model = estimator(n_neighbors=job.k, **settings)
        return model.fit(job.rows, job.targets).predict(job.queries)

    return _ways(package, job, predict)


def clustering(package: str, job: Clustering) -> Ways:
    """Prepare ``DBSCAN``."""
    estimator = import_module(f"{package}.cluster").DBSCAN

    def cluster(**settings: Any) -> Any:
        model = estimator(eps=job.eps, min_samples=job.min_samples, **settings).fit(job.rows)
        return model.labels_, model.core_sample_indices_

    if package == "sklearnex":  # Its DBSCAN has no tree, and would hand the job to scikit-learn.
        return {"brute": partial(cluster, algorithm="brute", n_jobs=ht.machine().threads)}
    return _ways(package, job, cluster)


def _ways(package: str, job: SearchJob, call: Callable[..., Any]) -> Ways:
    if package == "halftile":
        return {"defaults": call}
    threads = ht.machine().threads
    return {name: partial(call, algorithm=name, n_jobs=threads) for name in job.algorithms}

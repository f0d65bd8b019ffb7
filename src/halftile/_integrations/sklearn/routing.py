"""Which work halftile takes, on how many threads, and the record of what it does not take."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import issparse

from halftile import config, profiling
from halftile.arrays import BF16, F32, F64, Array
from halftile.search import inputs

_METRICS = {
    "euclidean": "euclidean",
    "l2": "euclidean",
    "sqeuclidean": "sqeuclidean",
    "cosine": "cosine",
    "haversine": "haversine",
}

# Each type holds every integer in its range, so the narrowest gives the same answers.
_INTEGER_RANGES = (
    (np.dtype(np.uint8), 0, 255),
    (np.dtype(np.int8), -128, 127),
    (F32, -(2**24), 2**24),
    (F64, -(2**53), 2**53),
)


@dataclass(frozen=True)
class Fallback:
    """Why scikit-learn does this work."""

    reason: str


def native_metric(metric: Any, p: Any, params: dict[str, Any] | None) -> str | Fallback:
    """halftile's name for a metric as scikit-learn spells it."""
    params = dict(params or {})
    if not isinstance(metric, str):
        kind = "a callable" if callable(metric) else f"a {type(metric).__name__}"
        return Fallback(f"the metric is {kind}")
    if metric == "precomputed":
        return Fallback("the distances are precomputed")
    if metric == "minkowski":
        p = params.pop("p", p)
        if params.pop("w", None) is not None:
            return Fallback("halftile has no minkowski metric with weights")
        if p != 2:
            return Fallback(f"halftile has no minkowski metric with p={p}")
        metric = "euclidean"
    if metric not in _METRICS:
        return Fallback(f"halftile has no {metric} metric")
    if params:
        return Fallback(f"halftile takes no metric_params ({', '.join(map(str, params))})")
    return _METRICS[metric]


def native_rows(rows: Any, name: str, metric: str | None = None) -> Array | Fallback:
    """Validated rows in a form that halftile reads, with every value unchanged."""
    if issparse(rows):
        return Fallback(f"halftile does not take sparse {name}")
    if rows.dtype.kind not in "biuf" and rows.dtype != BF16:
        return Fallback(f"halftile does not take {name} of dtype {rows.dtype}")
    dense: Array = rows
    if metric == "haversine" and not _is_on_the_globe(dense):
        return Fallback(f"the {name} are not latitudes and longitudes in radians")
    if dense.dtype.kind in "iu" and dense.itemsize > 1:
        low, high = int(dense.min()), int(dense.max())
        for dtype, lowest, highest in _INTEGER_RANGES:
            if lowest <= low and high <= highest:
                return dense.astype(dtype, order="C")
    try:
        return inputs.readable("fit", name, inputs.as_data("fit", name, dense))
    except ValueError:
        return Fallback(f"float64 cannot hold every value in the {dense.dtype} {name}")


def _is_on_the_globe(rows: Array) -> bool:
    """NaN passes, since halftile names its place."""
    limits = inputs.largest_values("haversine")
    return rows.shape[1] == 2 and not (np.abs(rows.astype(F64)) > limits).any()


def threads(n_jobs: int | None) -> contextlib.AbstractContextManager[None]:
    """Keep halftile to `n_jobs` of the threads that the settings allow."""
    if n_jobs is None or n_jobs == -1:
        return contextlib.nullcontext()
    if n_jobs == 0:
        raise ValueError("n_jobs == 0 has no meaning; pass None for every thread, or a count")
    allowed = config.current().search_thread_count()
    count = min(n_jobs, allowed) if n_jobs > 0 else max(allowed + 1 + n_jobs, 1)
    return config.config_context(threads=count)


@contextlib.contextmanager
def handed_on(estimator: Any, method: str, reason: str) -> Iterator[list[int]]:
    """Record scikit-learn's work. The block puts (queries, rows, columns) in the list it is given.

    One inherited method may call another, so a block that made a record of its own makes no more.
    """
    shape: list[int] = []
    start = time.perf_counter()
    with profiling.profile() as inner:
        yield shape
    if not any(call.backend == "sklearn" for call in inner.calls):
        op = f"{type(estimator).__name__}.{method}"
        kernel = getattr(estimator, "_fit_method", type(estimator).__name__)
        zones = {"sklearn": time.perf_counter() - start}
        profiling.record(profiling.Call(op, tuple(shape), "sklearn", kernel, reason, zones))

"""Exact neighbours and DBSCAN on Dask arrays, with the same bits as one machine gives."""

from halftile._integrations.dask import blocks, clusters, neighbors

# isort: split
# The import above comes first, as it names the extra to install when Dask is missing.

from typing import Any

import dask.array as da
import numpy as np

from halftile.search import inputs
from halftile.search.results import Neighbors

__all__ = ["dbscan", "knn"]


def knn(data: Any, queries: Any, k: int, *, metric: str = "euclidean") -> Neighbors:
    """Find the k nearest rows of `data` to each query, exactly and lazily.

    The tasks take the settings in force at this call, and use one thread each.

    Parameters
    ----------
    data : dask.array.Array or array_like of shape (rows, columns)
    queries : dask.array.Array or array_like of shape (n, columns) or (columns,), or None
        None is the data itself, each row leaving itself out.
    k : int
    metric : {"euclidean", "sqeuclidean", "cosine", "dot", "haversine"}
        Under "dot" the largest product comes first. "haversine" is the arc between rows of a
        latitude and a longitude, all in radians.

    Returns
    -------
    distances : float64 dask.array.Array of shape (n, k)
    indices : int64 dask.array.Array of shape (n, k)
        What `halftile.knn` returns, in the queries' chunks of rows. Compute the two in one call,
        or the search runs twice.

    Examples
    --------
    >>> import dask, dask.array as da, halftile.dask
    >>> data = da.from_array([[0, 0], [3, 4], [6, 8]], chunks=(2, 2))
    >>> dask.compute(*halftile.dask.knn(data, [3, 0], k=2))
    (array([[3., 4.]]), array([[0, 1]]))
    """
    inputs.metric_code("knn", metric)
    data = blocks.as_data("knn", data)
    inputs.check_width("knn", metric, data.shape[1])
    if queries is not None:
        queries = blocks.as_queries("knn", queries, data.shape[1])
    k = inputs.checked_k("knn", k, len(data), own_rows=queries is None)
    return neighbors.build(data, queries, k, metric)


def dbscan(data: Any, eps: float, min_samples: int = 5, *, metric: str = "euclidean") -> da.Array:
    """Cluster rows by density, exactly and lazily.

    The tasks take the settings in force at this call, and use one thread each.

    Parameters
    ----------
    data : dask.array.Array or array_like of shape (rows, columns)
    eps : float
        The farthest that two neighbours can be, in the metric's own unit.
    min_samples : int
        The neighbours that make a row a core point, itself included.
    metric : {"euclidean", "sqeuclidean", "cosine", "haversine"}

    Returns
    -------
    int64 dask.array.Array of shape (rows,)
        The labels of `halftile.cluster.DBSCAN`, in the data's chunks of rows. Noise is -1.

    Examples
    --------
    >>> import dask.array as da, halftile.dask
    >>> data = da.from_array([[0], [5], [20], [1], [6]], chunks=2)
    >>> halftile.dask.dbscan(data, eps=1, min_samples=2).compute()
    array([ 0,  1, -1,  0,  1])
    """
    inputs.metric_code("dbscan", metric)
    if metric == "dot":
        raise ValueError("dbscan: dot is not a distance; use cosine")
    data = blocks.as_data("dbscan", data)
    inputs.check_width("dbscan", metric, data.shape[1])
    eps = inputs.checked_radius("dbscan", "eps", eps, metric)
    if isinstance(min_samples, bool) or not isinstance(min_samples, int | np.integer):
        raise TypeError(f"dbscan: min_samples must be a whole number, got {min_samples!r}")
    if min_samples < 1:
        raise ValueError(f"dbscan: min_samples is {min_samples}; it must be at least 1")
    return clusters.build(data, eps, min(int(min_samples), len(data) + 1), metric)

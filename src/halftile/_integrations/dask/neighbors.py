"""k nearest neighbours: each block of queries meets each block of data, and the best are merged."""

import operator

import dask.array as da
import numpy as np
from dask.task_spec import Task

from halftile._integrations.dask import blocks, floats
from halftile._integrations.dask.blocks import Rows
from halftile._integrations.dask.graph import Graph
from halftile.search.knn import knn
from halftile.search.results import Neighbors, empty_neighbors


def build(data: da.Array, queries: da.Array | None, k: int, metric: str) -> Neighbors:
    """The lazy result, for arguments that have been checked."""
    plan = blocks.plan(data, queries)
    graph = Graph([data] if queries is None else [data, queries], "knn", plan, k, metric)
    searched = blocks.split(graph, "knn", "data", data, plan.data)
    if queries is None:
        asking, chunks = searched, data.chunks[0]
    else:
        asking = blocks.split(graph, "knn", "queries", queries, plan.queries)
        chunks = queries.chunks[0]

    # With one block on either side, a search is best left to run where its other block is.
    queued = len(asking) > 1 and len(searched) > 1
    best = []
    for asked in asking:
        parts = []
        for block in searched:
            rows = None if block is asked else asked.rows
            parts.append(graph.add(_search, block.rows, rows, k, metric, queued=queued))
        best.append(graph.reduce(_merge, parts, k, metric))

    lengths = [block.length for block in asking]
    arrays = []
    for field, empty in empty_neighbors(0, k)._asdict().items():
        values = [Task(None, operator.attrgetter(field), found) for found in best]
        arrays.append(graph.array(field, values, lengths, chunks, empty))
    return Neighbors(*arrays)


def _search(data: Rows, queries: Rows | None, k: int, metric: str) -> Neighbors:
    """The best k rows of a block, or all that it has. Without `queries`, its own rows ask."""
    k = min(k, len(data.values) - (queries is None))
    if k == 0:
        return empty_neighbors(1, 0)
    asked = data if queries is None else queries
    with blocks.naming_bad_values(metric, data, asked):
        found = knn(data.values, None if queries is None else asked.values, k, metric=metric)
    return Neighbors(found.distances, found.indices + data.place.first)


def _merge(k: int, metric: str, *parts: Neighbors) -> Neighbors:
    """The parts come in the order of their rows, so a stable sort gives a tie to the lower row."""
    distances, indices = (np.hstack(arrays) for arrays in zip(*parts, strict=True))
    ranks = floats.ranks(distances)
    order = np.argsort(-ranks if metric == "dot" else ranks, axis=1, stable=True)[:, :k]
    return Neighbors(np.take_along_axis(distances, order, 1), np.take_along_axis(indices, order, 1))

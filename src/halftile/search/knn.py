"""`knn`: one search, with no index kept."""

import functools
import math
from typing import Any

from halftile import _core
from halftile.arrays import Array
from halftile.search import filters, frames, inputs, plans
from halftile.search.call import SearchCall
from halftile.search.nearest import NearestSearch
from halftile.search.parts import joined
from halftile.search.planner import Planner
from halftile.search.queries import Queries
from halftile.search.results import Neighbors, empty_neighbors
from halftile.search.segments import Work


def knn(data: Any, queries: Any, k: int, *, metric: str = "euclidean") -> Neighbors:
    """Find the k nearest rows of `data` to each query, exactly.

    The data is streamed, so it may be a memory map larger than memory. To search the same rows
    many times, build an `Index`.

    Parameters
    ----------
    data : array_like of shape (rows, columns)
    queries : array_like of shape (n, columns) or (columns,), or None
        None is the data itself, each row leaving itself out.
    k : int
    metric : {"euclidean", "sqeuclidean", "cosine", "dot", "haversine"}
        Under "dot" the largest product comes first. "haversine" is the arc between rows of a
        latitude and a longitude, all in radians.

    Returns
    -------
    distances : float64 ndarray of shape (n, k)
    indices : int64 ndarray of shape (n, k)
        Nearest first. Among equal distances, the lower row comes first.

    Examples
    --------
    >>> import halftile as ht
    >>> ht.knn([[0, 0], [3, 4], [6, 8]], [3, 0], k=2)
    Neighbors(distances=array([[3., 4.]]), indices=array([[0, 1]]))
    """
    code = inputs.metric_code("knn", metric)
    rows = inputs.as_data("knn", "data", data)
    own = queries is None
    like = rows.shape[1], frames.titles_of(data)
    asked = rows if own else inputs.as_queries("knn", "queries", queries, *like)
    k = inputs.checked_k("knn", k, len(rows), own_rows=own)
    with (
        SearchCall("knn", (len(asked), *rows.shape)) as call,
        inputs.naming_bad_values("knn", metric, data=rows, queries=asked),
    ):
        planner = Planner(call, code, rows.shape[1])
        work = Work(Queries("knn", [asked], own=own), k)
        if plans.measures_directly(work.count):
            return _measure_all(planner, code, rows, work)
        return _filter_pieces(planner, rows, work)


def _piece(planner: Planner, rows: Array, start: int, bytes_per_row: int) -> Array:
    """The next of some equal pieces, in a form that the core reads."""
    if not inputs.is_readable(rows):
        bytes_per_row += rows.shape[1] * inputs.stored_dtype(rows.dtype).itemsize
    left = len(rows) - start
    count = math.ceil(left / max(math.ceil(left * bytes_per_row / planner.options.piece_bytes), 1))
    return inputs.readable("knn", "data", rows[start : start + count], start)


def _filtered_piece(planner: Planner, rows: Array, start: int, kernel: filters.Filter) -> Array:
    # The codes, boxes and a few terms for each row, or else the tree's sketches if those are more.
    columns = rows.shape[1]
    kept = math.ceil(columns * (filters.code_size(kernel) + 0.1)) + 28
    return _piece(planner, rows, start, max(kept, 4 * min(columns, 16) + 16))


def _filter_pieces(planner: Planner, rows: Array, work: Work) -> Neighbors:
    search = NearestSearch(planner, work, [rows])
    start = 0
    while start < len(rows):
        rows_for = functools.partial(_filtered_piece, planner, rows, start)
        with planner.call.zone("build"):
            segment = planner.build(rows_for, start, work)
        if inputs.is_readable(rows) and search.joins(segment, len(rows)):
            kernel = segment.filter
            del segment  # a self-join rounds the rows in an order of its own
            search.join(kernel, rows)
            break
        search.visit([segment])
        start += segment.shape[0]
        del segment  # before the next is built
    return search.found


def _measure_all(planner: Planner, metric: _core.Metric, rows: Array, work: Work) -> Neighbors:
    call, queries, k = planner.call, work.queries, work.k
    kernel = planner.filters[-1]  # for its float64 routines
    call.ran_on(f"f64_{kernel.isa}", "no filter: so few queries would not repay its copy")
    found = empty_neighbors(len(queries), k)
    asked, first_id = joined([block.rows for block in queries.blocks()]), 0 if queries.own else -1
    start = 0
    while start < len(rows):
        with call.zone("search"):
            piece = _piece(planner, rows, start, 0)
            progress = call.progress(start, len(piece), len(rows))
            request = _core.NearestRequest(asked, *found, resume=start > 0, first_query_id=first_id)
            counts = _core.nearest_directly(
                kernel,
                metric,
                piece,
                request,
                first_id=start,
                threads=call.threads,
                progress=progress,
            )
        call.count(counts)
        start += len(piece)
        del piece
    return found

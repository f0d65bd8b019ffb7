"""`knn`: one search, with no index kept."""

import functools
import math
from typing import Any

from halftile import _core
from halftile.arrays import Array
from halftile.search import filters, inputs
from halftile.search.call import SearchCall
from halftile.search.nearest import NearestSearch
from halftile.search.parts import joined
from halftile.search.queries import Queries
from halftile.search.results import Neighbors, empty_neighbors

# The data is searched a piece at a time, and this is the memory for one piece.
_PIECE_BYTES = 56 << 20

# Up to this many queries, measuring every pair is faster than making the filter's copy.
_FEW_QUERIES = 4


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
    metric : {"euclidean", "sqeuclidean", "cosine", "dot"}
        Under "dot" the largest product comes first.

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
    asked = rows if own else inputs.as_queries("knn", "queries", queries, rows.shape[1])
    k = inputs.checked_k("knn", k, len(rows), own_rows=own)
    with (
        SearchCall("knn", (len(asked), *rows.shape)) as call,
        inputs.naming_bad_values("knn", metric, data=rows, queries=asked),
    ):
        search = _measure_all if len(asked) <= _FEW_QUERIES else _filter_pieces
        return search(call, code, rows, Queries("knn", [asked], own=own), k)


def _piece(rows: Array, start: int, bytes_per_row: int) -> Array:
    """The next of some equal pieces, in a form that the core reads."""
    if not inputs.is_readable(rows):
        bytes_per_row += rows.shape[1] * inputs.stored_dtype(rows.dtype).itemsize
    left = len(rows) - start
    count = math.ceil(left / max(math.ceil(left * bytes_per_row / _PIECE_BYTES), 1))
    return inputs.readable("knn", "data", rows[start : start + count], start)


def _filtered_piece(rows: Array, start: int, kernel: filters.Filter) -> Array:
    # The codes, boxes and a few terms for each row, or else the tree's sketches if those are more.
    columns = rows.shape[1]
    kept = math.ceil(columns * (filters.code_size(kernel) + 0.1)) + 28
    return _piece(rows, start, max(kept, 4 * min(columns, 16) + 16))


def _filter_pieces(
    call: SearchCall, metric: int, rows: Array, queries: Queries, k: int
) -> Neighbors:
    search = NearestSearch(call, queries, k, [rows])
    ladder = filters.ladder(rows.shape[1], call.settings)
    builder = filters.Builder(ladder.filters, metric, call.threads, k, len(queries))
    start = 0
    while start < len(rows):
        with call.zone("build"):
            segment, count, reason = builder.build(
                functools.partial(_filtered_piece, rows, start), start
            )
        call.ran_on(segment.filter.name, ladder.note + reason)
        search.visit([segment])
        start += count
        del segment  # before the next is built
    return search.found


def _measure_all(call: SearchCall, metric: int, rows: Array, queries: Queries, k: int) -> Neighbors:
    kernel = filters.ladder(rows.shape[1], call.settings).filters[-1]  # for its float64 routines
    call.ran_on(f"f64_{kernel.isa}", "no filter: so few queries would not repay its copy")
    found = empty_neighbors(len(queries), k)
    asked, first_id = joined([block.rows for block in queries.blocks()]), 0 if queries.own else -1
    start = 0
    while start < len(rows):
        with call.zone("search"):
            piece = _piece(rows, start, 0)
            progress = call.progress(start, len(piece), len(rows))
            counts = _core.nearest_directly(
                kernel,
                metric,
                piece,
                start,
                asked,
                *found,
                start > 0,
                first_id,
                call.threads,
                progress,
            )
        call.count(counts)
        start += len(piece)
        del piece
    return found

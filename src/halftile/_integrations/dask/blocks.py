"""Dask arrays as blocks of whole rows: few enough that every pair of them can have a task."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from dask.system import CPU_COUNT
from dask.task_spec import Task, TaskRef

from halftile._integrations.dask.graph import Graph
from halftile.arrays import Array, as_array
from halftile.search import inputs

_MAX_PAIRS = 1 << 16

# Small chunks are joined, since their tasks would cost more to schedule than to run. Small data is
# still left in some blocks, for the cores to share. Queries are joined further: if they are one
# block, the data streams past them.
_WORTHWHILE_ROWS = 1 << 14
_DATA_BYTES, _QUERY_BYTES = 16 << 20, 64 << 20
_BLOCKS_OF_SMALL_DATA = 8

# DBSCAN prepares and moves a block again for each block that it meets. So its blocks grow until
# each thread has only a few pairs of them, or until they would weigh on a worker's memory.
_PAIRS_PER_THREAD = 4
_CLUSTERED_BYTES = 128 << 20


def as_data(op: str, value: Any) -> da.Array:
    """Check the data's shape and type, and compute nothing."""
    return _as_dask(value, inputs.as_data(op, "data", _stand_in(op, "data", value)))


def as_queries(op: str, value: Any, columns: int) -> da.Array:
    """The same for queries. A 1-D array is one row."""
    checked = inputs.as_queries(op, "queries", _stand_in(op, "queries", value), columns)
    return _as_dask(value, checked)


def _stand_in(op: str, name: str, value: Any) -> Any:
    """For a Dask array, one of the same shape and type that takes no memory."""
    if not dask.is_dask_collection(value):
        return value
    if not isinstance(value, da.Array):
        raise TypeError(
            f"{op}: {name} is a Dask {type(value).__name__}; it must be an array. For a data "
            f"frame, pass {name}.to_dask_array(lengths=True)"
        )
    if any(map(math.isnan, value.shape)):
        raise ValueError(
            f"{op}: {name} has chunks of unknown size, so its rows cannot be numbered; call "
            f"{name}.compute_chunk_sizes() first"
        )
    # The byte order is made native first. Done afterwards, that would fill in the whole shape.
    return np.broadcast_to(as_array(np.zeros((), value.dtype), op, name), value.shape)


def _as_dask(value: Any, checked: Array) -> da.Array:
    if isinstance(value, da.Array):
        return da.atleast_2d(value)
    return da.from_array(checked, chunks=(_worthwhile(checked, _QUERY_BYTES), -1))


def _worthwhile(array: da.Array | Array, nbytes: int) -> int:
    return min(_WORTHWHILE_ROWS, math.ceil(nbytes / (array.shape[1] * array.itemsize)))


class Plan(NamedTuple):
    """The rows at which a block is full, for the queries and for the data."""

    queries: int
    data: int


def plan(data: da.Array, queries: da.Array | None = None) -> Plan:
    """Size the blocks. Without `queries`, the data's blocks meet each other."""
    pairs, rows = _max_pairs(), len(data)
    least = min(_worthwhile(data, _DATA_BYTES), math.ceil(rows / _BLOCKS_OF_SMALL_DATA))
    if queries is None:
        full = max(least, math.ceil(rows / math.isqrt(pairs)))
        return Plan(full, full)
    # For a given number of pairs, a task holds least when its two blocks are equally long.
    balanced = min(max(math.isqrt(pairs * len(queries) // rows), 1), pairs)
    full = max(_worthwhile(queries, _QUERY_BYTES), math.ceil(len(queries) / balanced))
    query_blocks = max(math.ceil(len(queries) / full), 1)
    return Plan(full, max(least, math.ceil(rows / (pairs // query_blocks))))


def plan_clustering(data: da.Array) -> int:
    """The rows at which a block is full for DBSCAN."""
    shared = math.ceil(len(data) / math.isqrt(2 * _PAIRS_PER_THREAD * _threads()))
    return max(plan(data).data, min(shared, _CLUSTERED_BYTES // (data.shape[1] * data.itemsize)))


def _threads() -> int:
    """Those of the cluster as it is now, or else this machine's."""
    client: Any = getattr(dask.base.get_scheduler(), "__self__", None)
    if hasattr(client, "nthreads") and not client.asynchronous:
        return int(sum(client.nthreads().values()) or CPU_COUNT)
    return int(dask.config.get("num_workers", None) or CPU_COUNT)


def _max_pairs() -> int:
    pairs = dask.config.get("halftile.max-pairs", _MAX_PAIRS)
    if isinstance(pairs, bool) or not isinstance(pairs, int | np.integer) or pairs < 1:
        raise ValueError(
            f"Dask's setting halftile.max-pairs must be a whole number above 0; got {pairs!r}"
        )
    return int(pairs)


@dataclass(frozen=True)
class Place:
    """Where a block lies in an argument."""

    op: str
    name: str
    first: int
    shape: tuple[int, int]


class Rows(NamedTuple):
    """A block on a worker, in a form that the core reads."""

    values: Array
    place: Place


class Block(NamedTuple):
    """A block in a graph. A task that has `rows` as an argument is given `Rows`."""

    rows: Task
    first: int
    length: int


def split(graph: Graph, op: str, name: str, array: da.Array, full: int) -> list[Block]:
    """Join consecutive chunks until each block has `full` rows. Empty chunks are never computed."""
    columns = [j for j, width in enumerate(array.chunks[1]) if width]
    blocks, first = [], 0
    for run in _runs(array.chunks[0], full):
        count = sum(array.chunks[0][i] for i in run)
        place = Place(op, name, first, (count, array.shape[1]))
        chunks = [TaskRef((array.name, i, j)) for i in run for j in columns]
        whole = graph.add(_join, place, len(columns), *chunks) if len(chunks) > 1 else chunks[0]
        blocks.append(Block(Task(None, _read, place, whole), first, count))
        first += count
    return blocks


def _runs(sizes: Sequence[int], full: int) -> Iterator[list[int]]:
    run, rows = [], 0
    for i, size in enumerate(sizes):
        if size:
            run.append(i)
            rows += size
        if rows >= full:
            yield run
            run, rows = [], 0
    if run:
        yield run


def _join(place: Place, across: int, *chunks: Any) -> Array:
    arrays = [as_array(chunk, place.op, place.name) for chunk in chunks]
    return np.block([arrays[i : i + across] for i in range(0, len(arrays), across)])


def _read(place: Place, chunk: Any) -> Rows:
    values = as_array(chunk, place.op, place.name)
    if values.shape != place.shape:
        raise ValueError(
            f"{place.op}: the chunks of {place.name} from row {place.first} on came to shape "
            f"{values.shape}, but the array declares {place.shape}; correct its chunks"
        )
    return Rows(inputs.readable(place.op, place.name, values, place.first), place)


@contextlib.contextmanager
def naming_bad_values(metric: str, *blocks: Rows) -> Iterator[None]:
    """A search names a bad value by its row in a block. This names its row in the whole array."""
    try:
        yield
    except ValueError:
        for values, place in blocks:
            inputs.check_values(place.op, place.name, values, metric, place.first)
        raise

"""A task graph under construction, and what surrounds each of its tasks on a worker."""

import functools
import itertools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from halftile import config
from halftile.arrays import Array

# A merge holds all its inputs at once, so it takes few.
_FAN_IN = 4

# The result of a task, or something cheap that its user computes from such results.
Value: TypeAlias = TaskRef | Task


class Graph:
    """Tasks that read the chunks of `arrays`. `arguments` are all else that decides their keys."""

    def __init__(self, arrays: Sequence[da.Array], *arguments: Any) -> None:
        # Dask runs a task on every core, so more threads in a task would only compete.
        self._settings = config.get_config() | {"threads": 1, "progress": False}
        self._token = tokenize(arrays, arguments, self._settings)
        self._arrays = arrays
        self._tasks: dict[tuple[Any, ...], Task] = {}

    def add(self, function: Callable[..., Any], *args: Any, queued: bool = False) -> TaskRef:
        """Add a task. It is given the results of any tasks among `args`.

        Dask hands out all the tasks that are ready, and a worker fetches the inputs of all that it
        has. When every block meets every other, that brings all the data to each worker. A `queued`
        task waits on the scheduler for a free thread instead, as one that reads a file does, and
        the copies that it fetched are dropped after it.
        """
        after = self._copies_limited if queued else None
        key = (self._name(function.__name__.lstrip("_")), len(self._tasks))
        self._tasks[key] = Task(
            key, _run, after, self._settings, function, *args, _data_producer=queued
        )
        return TaskRef(key)

    @functools.cached_property
    def _copies_limited(self) -> TaskRef:
        """A task, since the graph may be built before there is a cluster to run it."""
        return self.add(_limit_copies)

    def reduce(self, merge: Callable[..., Any], parts: Sequence[Value], *args: Any) -> Value:
        """Combine results in a tree of ``merge(*args, *consecutive_parts)``."""
        while len(parts) > 1:
            groups = [parts[i : i + _FAN_IN] for i in range(0, len(parts), _FAN_IN)]
            parts = [self.add(merge, *args, *g) if len(g) > 1 else g[0] for g in groups]
        return parts[0]

    def array(
        self,
        name: str,
        parts: Sequence[Value],
        part_rows: Sequence[int],
        chunk_rows: Sequence[int],
        empty: Array,
    ) -> da.Array:
        """Cut results into the chunks of an array, whose dtype and other axes are `empty`'s.

        Each part has `part_rows` rows, and is made of whole chunks.
        """
        name, other_axes = self._name(name), (0,) * (empty.ndim - 1)
        bounds = np.cumsum([0, *part_rows]).tolist()
        tasks, part = dict(self._tasks), 0
        for i, (start, stop) in enumerate(itertools.pairwise(np.cumsum([0, *chunk_rows]).tolist())):
            key = (name, i, *other_axes)
            if start == stop:
                tasks[key] = Task(key, np.empty, empty.shape, empty.dtype)
                continue
            part += start == bounds[part + 1]
            tasks[key] = Task(key, _cut, parts[part], start - bounds[part], stop - bounds[part])
        graph = HighLevelGraph.from_collections(name, tasks, dependencies=self._arrays)
        return da.Array(graph, name, (tuple(chunk_rows), *zip(empty.shape[1:])), meta=empty)

    def _name(self, step: str) -> str:
        return f"halftile-{step.replace('_', '-')}-{self._token}"


def _limit_copies() -> None:
    if "distributed" in sys.modules:
        from halftile._integrations.dask import replicas

        replicas.install()


def _run(after: None, settings: Mapping[str, Any], function: Callable[..., Any], *args: Any) -> Any:
    """`after` only makes the task wait for another."""
    with config.config_context(**settings):
        return function(*args)


def _cut(rows: Array, start: int, stop: int) -> Array:
    """A view would keep the whole part alive, unknown to Dask's count of memory."""
    return rows if stop - start == len(rows) else rows[start:stop].copy()

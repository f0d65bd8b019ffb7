"""Chunked data, and what runs on the workers, which must be able to import it."""

import collections
import os
import signal
import time

import dask.array as da
import numpy as np
from distributed import WorkerPlugin

from halftile.search import across
from halftile.search.call import SearchCall

# Dask's watch on itself takes CPU time for as long as a cluster is up.
QUIET = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.admin.system-monitor.gil.enabled": False,
}


def cut(rows, *sizes, columns=-1):
    """The rows in chunks of these sizes, and then one of the rest."""
    return da.from_array(rows, chunks=((*sizes, len(rows) - sum(sizes)), columns))


def at_random(rows, seed, cuts=5):
    """Uneven chunks, which begin with an empty one and have another and a single row inside."""
    places = np.random.default_rng(seed).integers(len(rows), size=cuts)
    return cut(rows, *np.diff(np.sort([0, 0, *places, places[0], places[0] + 1])).tolist())


def lattice(count, columns, span=4, seed=0):
    """Small whole numbers, so that many distances are tied and some rows are equal."""
    return np.random.default_rng(seed).integers(span, size=(count, columns)).astype(np.float32)


def padded(rows, columns):
    """The rows made lazily wider with zeros, which change no distance."""
    return rows.map_blocks(
        np.pad, ((0, 0), (0, columns - rows.shape[1])), chunks=(rows.chunks[0], columns), meta=rows
    )


class DieOnce(WorkerPlugin):
    """Kills the first worker that holds two results of a step. It leaves `marker` behind."""

    name = "die-once"

    def __init__(self, step, marker):
        self._step, self._marker, self._seen = step, marker, 0

    def transition(self, key, start, finish, **details):
        self._seen += (start, finish) == ("executing", "memory") and self._step in str(key)
        if self._seen == 2:
            try:
                self._marker.touch(exist_ok=False)
            except FileExistsError:
                return
            os.kill(os.getpid(), signal.SIGKILL)


class Watch(WorkerPlugin):
    """Notes the settings of searches, and the most chunks of each array in memory or on disk."""

    name = "watch"

    def setup(self, worker):
        self._worker, self._enter = worker, SearchCall.__enter__
        self.settings, self.most_chunks = set(), collections.Counter()

        def enter(call):
            self.settings.add((call.settings.max_isa, call.settings.precision, call.threads))
            return self._enter(call)

        SearchCall.__enter__ = enter

    def transition(self, key, start, finish, **details):
        self.most_chunks |= collections.Counter(key[0] for key in self._worker.data)

    def teardown(self, worker):
        SearchCall.__enter__ = self._enter


class Cramped(WorkerPlugin):
    """Makes small blocks act as large ones: past `room` bytes they spill, and a search is slow."""

    name = "cramped"

    def __init__(self, room):
        self._room, self.most_spilled = room, 0

    def setup(self, worker):
        self._worker, self._before, self._count = worker, worker.data.n, across.count

        def count(*args):
            time.sleep(0.1)
            return self._count(*args)

        worker.data.n, across.count = self._room, count

    def transition(self, key, start, finish, **details):
        self.most_spilled = max(self.most_spilled, self._worker.data.spilled_total.memory)

    def teardown(self, worker):
        worker.data.n, across.count = self._before, self._count


def watched(name, dask_worker, plugin=Watch.name):
    return getattr(dask_worker.plugins[plugin], name)

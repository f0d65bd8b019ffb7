"""Tuning on made-up operands, ahead of the real calls."""

import itertools
import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from halftile import _core, config, system
from halftile.arrays import Array, Dtype
from halftile.gemm import product, results
from halftile.gemm.packed import pack

_LEAST_SECONDS = 0.002  # of one timing
_MOST_COPIES = 64


class Layer(NamedTuple):
    """A layer's weights, and the type of the rows that it takes."""

    n: int
    k: int
    weight_dtype: Dtype
    row_dtype: Dtype
    gated: bool = False
    packed: bool = True


class MockLayer:
    """Made-up weights, which take turns so that they come from memory as a model's do."""

    def __init__(self, layer: Layer) -> None:
        self.layer = layer
        weight = _noise((layer.n, layer.k), layer.weight_dtype)
        count = min(math.ceil(2 * max(system.caches()) / weight.nbytes), _MOST_COPIES)
        self.copies = [
            pack(weight)._native if layer.packed else weight.copy()
            for _ in range(max(count, 1 + layer.gated))
        ]
        self.turns = itertools.cycle(self.copies)


class Calls:
    """Calls to a mock layer with M rows, under a `backend` setting and a kind of tuning.

    That is "off", "on", or one of two that ignore saved results: "afresh" and "wide".
    """

    def __init__(self, mock: MockLayer, m: int, backend: str, tuning: str) -> None:
        layer, settings = mock.layer, config.current()
        self._mock = mock
        self._x = _noise((m, layer.k), layer.row_dtype)
        self._out = np.ones(
            (m, layer.n), results.natural_dtype(layer.row_dtype, layer.weight_dtype)
        )
        self._settings = settings.for_core(backend, tuning), settings.thread_count
        self.record = _core.Record()  # of the last call that kept one

    def once(self, record: _core.Record | None = None) -> float:
        """Make one call, and return its seconds."""
        turns = self._mock.turns
        operands = self._x, next(turns), next(turns) if self._mock.layer.gated else None
        start = time.perf_counter()
        _core.multiply(
            product.LAYER, *operands, None, 1.0, None, self._out, *self._settings, record
        )
        return time.perf_counter() - start

    def settle(self) -> int:
        """Call until the tuner has saved a winner, and return how many trials that took."""
        trials = 0
        self.once(self.record)
        while self.record.on_trial:
            self.once(self.record)
            trials += 1
        if self.record.backend == "onednn":
            for _ in self._mock.copies:
                self.once()  # each copy may be reordered when it is first met
        return trials

    def seconds(self) -> float:
        """The usual seconds of a call."""
        times = [self.once()]
        while sum(times) < _LEAST_SECONDS:
            times.append(self.once())
        return statistics.median(times)


def compare(contenders: Sequence[Callable[[], float]], rounds: int) -> list[float]:
    """The seconds of each, from turns in alternating order.

    Each is the median of its ratios to the first within a round, which a drift in the machine's
    speed does not move, times the first one's median.
    """
    table = []
    for index in range(rounds):
        order = -1 if index % 2 else 1
        table.append([timing() for timing in contenders[::order]][::order])
    first = statistics.median(row[0] for row in table)
    return [
        first * statistics.median(row[i] / row[0] for row in table) for i in range(len(contenders))
    ]


def _noise(shape: tuple[int, int], dtype: Dtype) -> Array:
    values = np.empty(shape, dtype)  # fails at once if it cannot fit
    pool = np.random.default_rng(0).standard_normal(65_537, np.float32).astype(dtype)
    for start in range(0, values.size, len(pool)):
        values.reshape(-1)[start : start + len(pool)] = pool[: values.size - start]
    return values

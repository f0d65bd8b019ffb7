"""Tuning on made-up operands, ahead of the real calls."""

import dataclasses
import itertools
import math
import operator
import statistics
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from halftile import config, profiling, system
from halftile.arrays import Array, Dtype
from halftile.gemm import results
from halftile.gemm.packed import pack
from halftile.gemm.plan import PLAIN, Plan, Weight, make_plan
from halftile.gemm.recipes import Recipe
from halftile.gemm.tuner import Tuner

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


class Rehearsal:
    """Times one layer. Its weights take turns, so that they come from memory as a model's do."""

    def __init__(self, layer: Layer) -> None:
        self.layer = layer
        weight = _noise((layer.n, layer.k), layer.weight_dtype)
        count = min(math.ceil(2 * max(system.caches()) / weight.nbytes), _MOST_COPIES)
        keep: Callable[[Array], Weight] = pack if layer.packed else np.copy
        self._copies = [keep(weight) for _ in range(max(count, 1 + layer.gated))]
        self._weights = itertools.cycle(self._copies)

    def plan(self, m: int, backend: str) -> Plan:
        """What a real call would do under a `backend` setting."""
        n, k, b, a, gated, packed = self.layer
        op = "gated_linear" if gated else "linear"
        with config.config_context(backend=backend, autotune=True):
            return make_plan(op, (m, n, k), a, b, config.current(), packed, True, True)

    def caller(self, plan: Plan) -> Callable[..., float]:
        """A function that makes one call and gives its seconds. It may be given another plan."""
        m, n, k = plan.shape
        x = _noise((m, k), self.layer.row_dtype)
        out = np.ones((m, n), results.natural_dtype(x.dtype, self.layer.weight_dtype))

        def call(plan: Plan = plan) -> float:
            w, up = next(self._weights), next(self._weights) if self.layer.gated else None
            start = time.perf_counter()
            plan.run(x, w, up, out, PLAIN)
            return time.perf_counter() - start

        return call

    def serving(self, plan: Plan) -> str:
        """The back end that really does the plan's work."""
        with profiling.profile() as profile:
            self.caller(plan)()
        return profile.calls[-1].backend

    def timer(self, plan: Plan) -> Callable[[Recipe], float]:
        """A function that gives the seconds of one of the plan's calls, under a recipe."""
        call = self.caller(plan)
        if plan.work.backends == ("onednn",):
            for _ in self._copies:
                call()  # each copy is reordered when it is first met

        def seconds(recipe: Recipe) -> float:
            fixed = with_recipe(plan, recipe)
            times = [call(fixed)]
            while sum(times) < _LEAST_SECONDS:
                times.append(call(fixed))
            return statistics.median(times)

        return seconds


def with_recipe(plan: Plan, recipe: Recipe) -> Plan:
    """A plan that keeps to one recipe."""
    return dataclasses.replace(plan, tuner=Tuner([recipe]))


def winner(candidates: Sequence[Recipe], seconds: Callable[[Recipe], float]) -> Recipe:
    """What the tuner makes of these candidates, the first being the default."""
    tuner = Tuner(candidates, operator.attrgetter("backend"))
    while not tuner.settled:
        tuner.report(tuner.next, seconds(tuner.next))
    return tuner.next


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

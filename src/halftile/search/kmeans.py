"""k-means on the search engine. `halftile.cluster.KMeans` is its public face."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from halftile import _core
from halftile.arrays import BF16, F32, F64, Array, Dtype
from halftile.search import filters, inputs
from halftile.search.call import SearchCall
from halftile.search.planner import Planner

_OP = "kmeans"
_METRIC = "sqeuclidean"

Labels = NDArray[np.int32]

# Measuring a pair costs about as much as this many pairs in a float32 filter, which is the dearest.
_FILTERED_PER_MEASURED = 12


class Clusters(NamedTuple):
    labels: Labels
    centres: Array
    inertia: float
    iterations: int


def centre_dtype(rows: Dtype) -> Dtype:
    """As in scikit-learn, which has no BF16."""
    return F32 if rows in (F32, BF16) else F64


@contextlib.contextmanager
def coded(data: Any, k: int, weights: Array | None = None) -> Iterator["CodedRows"]:
    """One call's rows, to be shared among `k` centres."""
    rows = inputs.readable(_OP, "data", inputs.as_data(_OP, "data", data))
    with (
        SearchCall(_OP, (len(rows), k, rows.shape[1])) as call,
        inputs.naming_bad_values(_OP, _METRIC, data=rows),
    ):
        yield CodedRows(call, rows, weights)


class CodedRows:
    """Rows that are rounded for a filter once, and then serve every step of k-means."""

    def __init__(self, call: SearchCall, rows: Array, weights: Array | None) -> None:
        self.call, self.rows = call, rows
        self.weights = np.ones(len(rows)) if weights is None else np.array(weights, F64)
        self._filters = Planner(call, inputs.metric_code(_OP, _METRIC), rows.shape[1]).filters
        self._codes: _core.CodedRows | None = None
        self._why = "the fastest here"

    def cluster(
        self,
        first_centres: Callable[[], Array],
        runs: int,
        max_iter: int,
        tol: float,
        report: Callable[[str], None] | None = None,
    ) -> Clusters:
        """The best of some runs. `tol` is a share of the columns' mean variance."""
        tolerance = tol and tol * self._variance()

        def run(number: int) -> Clusters:
            with self.call.stage(number / runs, (number + 0.5) / runs):
                centres = first_centres()
            if report:
                report("Initialization complete")
            with self.call.stage((number + 0.5) / runs, (number + 1) / runs):
                return self._lloyd(centres, max_iter, tolerance, report)

        return min(map(run, range(runs)), key=lambda found: found.inertia)

    def seeds(self, k: int, random: np.random.RandomState) -> Array:
        """The rows that greedy k-means++ picks, from the same random numbers as scikit-learn's."""
        chosen = np.empty(k, np.int64)
        chosen[0] = random.choice(len(self.rows), p=self.weights / self.weights.sum())
        draws = random.uniform(size=(k - 1, 2 + int(math.log(k))))
        call, codes = self.call, self._coded()
        with call.zone("seed"):
            counts = codes.choose_seeds(self.weights, draws, chosen, call.threads, call.progress())
        call.count(counts)
        return chosen

    def nearest(self, centres: Array) -> Labels:
        labels, bounds = self._unassigned()
        self._assign(centres, np.zeros(len(centres)), labels, bounds)
        return labels

    def costs(self, centres: Array, labels: Labels) -> Array:
        """Each row's squared distance to its own centre."""
        return self._costs(self.rows, centres, labels)

    def inertia(self, centres: Array, labels: Labels) -> float:
        return float((self.costs(centres, labels) * self.weights).sum())

    def _variance(self) -> float:
        count, columns = self.rows.shape
        mean, labels = np.zeros((1, columns)), np.zeros(count, np.int32)
        self._move(mean, np.ones(count), labels, np.ones(1, bool))
        return float(self.costs(mean, labels).mean() / columns)

    def _lloyd(
        self, centres: Array, max_iter: int, tolerance: float, report: Callable[[str], None] | None
    ) -> Clusters:
        """Iterate until no label changes, or the centres' squared moves sum to `tolerance`."""
        k = len(centres)
        labels, bounds = self._unassigned()
        summed = np.full_like(labels, -1)  # the labels that the centres are the means of
        shifts = np.zeros(k)
        for i in range(max_iter):
            before = labels.copy()
            with self.call.stage(i / (max_iter + 1), (i + 1) / (max_iter + 1)):
                self._assign(centres, shifts, labels, bounds)
            if report:
                report(f"Iteration {i}, inertia {self.inertia(centres, labels)}.")
            earlier = centres
            centres, summed = self._means(centres, labels, summed)
            shifts = self._costs(centres, earlier, np.arange(k, dtype=np.int32))
            if i > 0 and np.array_equal(labels, before):
                why = "strict convergence"
            elif shifts.sum() <= tolerance:
                why = f"center shift {shifts.sum()} within tolerance {tolerance}"
            else:
                continue
            if report:
                report(f"Converged at iteration {i}: {why}.")
            break
        if not np.array_equal(centres, earlier):
            with self.call.stage((i + 1) / (max_iter + 1), 1):
                self._assign(centres, shifts, labels, bounds)
        return Clusters(labels, centres, self.inertia(centres, labels), i + 1)

    def _means(self, centres: Array, labels: Labels, summed: Labels) -> tuple[Array, Labels]:
        """New centres, and the labels that they are the means of."""
        k, labels = len(centres), labels.copy()
        masses = np.bincount(labels, self.weights, k)
        if not masses.all():
            # As in scikit-learn, empty clusters take the rows that are farthest from their centres.
            empty, costs = np.flatnonzero(masses == 0), self.costs(centres, labels)
            if costs.any():
                labels[_highest(costs, len(empty))] = empty
                masses = np.bincount(labels, self.weights, k)
        moved, stale = np.flatnonzero(labels != summed), np.zeros(k, bool)
        stale[labels[moved]] = stale[summed[moved]] = True
        centres = centres.copy()
        self._move(centres, self.weights, labels, stale)
        centres[masses <= 0] = centres[masses.argmax()]
        return centres, labels

    def _unassigned(self) -> tuple[Labels, Array]:
        return np.zeros(len(self.rows), np.int32), np.full(len(self.rows), np.inf)

    def _coded(self) -> _core.CodedRows:
        if self._codes is None:
            kernel = self._filters[0]
            with self.call.zone("build"):
                self._codes = _core.CodedRows(kernel, self.rows, self.call.threads)
            self.call.ran_on(kernel.name, f"{filters.describe(kernel)}, {self._why}")
        return self._codes

    def _assign(self, centres: Array, shifts: Array, labels: Labels, bounds: Array) -> None:
        call, codes = self.call, self._coded()
        with call.zone("search"):
            counts = codes.assign(centres, shifts, labels, bounds, call.threads, call.progress())
        call.count(counts)
        pairs, _, measured = counts
        if len(self._filters) > 1 and measured > 4 * len(labels) + pairs / _FILTERED_PER_MEASURED:
            self._why = f"the {filters.describe(self._filters[0])} let too many centres through"
            self._filters, self._codes = self._filters[1:], None

    def _costs(self, rows: Array, centres: Array, labels: Labels) -> Array:
        costs = np.empty(len(rows))
        with self.call.zone("measure"):
            _core.measure_costs(self._filters[0], rows, centres, labels, costs, self.call.threads)
        return costs

    def _move(self, centres: Array, weights: Array, labels: Labels, stale: Array) -> None:
        kernel, threads = self._filters[0], self.call.threads
        with self.call.zone("update"):
            _core.move_centres(kernel, self.rows, weights, labels, stale, centres, threads)


def _highest(values: Array, count: int) -> Array:
    """Their places, highest first and then lowest place first. A partition's order is the CPU's."""
    places = np.flatnonzero(values >= np.partition(values, -count)[-count])
    return places[np.argsort(-values[places], kind="stable")[:count]]

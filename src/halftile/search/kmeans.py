"""k-means on the search's filter kernels. `halftile.cluster.KMeans` is its public face."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from halftile import _core
from halftile.arrays import BF16, F32, F64, Array, Dtype
from halftile.search import inputs, plans
from halftile.search.call import SearchCall
from halftile.search.planner import Planner

_OP = "kmeans"
_METRIC = "sqeuclidean"

Labels = NDArray[np.int32]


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
        self._planner = Planner(call, inputs.metric_code(_OP, _METRIC), rows.shape[1])
        self._kernel, self._codings = self._planner.filters[0], plans.codings(self._planner.filters)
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

        best = run(0)
        for found in map(run, range(1, runs)):
            # The same partition under other numbers can have a lower inertia, by rounding alone.
            if found.inertia < best.inertia and not _is_same_partition(found, best):
                best = found
        return best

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
        means = _core.Means(self._kernel, self.rows, np.ones(count), 1)
        means.update(labels, mean, np.empty(1), self.call.threads)
        return float(self.costs(mean, labels).mean() / columns)

    def _lloyd(
        self, centres: Array, max_iter: int, tolerance: float, report: Callable[[str], None] | None
    ) -> Clusters:
        """Iterate until no label changes, or the centres' squared moves sum to `tolerance`."""
        k = len(centres)
        labels, bounds = self._unassigned()
        means, shifts = _core.Means(self._kernel, self.rows, self.weights, k), np.zeros(k)
        for i in range(max_iter):
            before = labels.copy()
            with self.call.stage(i / (max_iter + 1), (i + 1) / (max_iter + 1)):
                self._assign(centres, shifts, labels, bounds)
            if report:
                report(f"Iteration {i}, inertia {self.inertia(centres, labels)}.")
            earlier, centres = centres, self._moved(centres, labels, means)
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

    def _moved(self, centres: Array, labels: Labels, means: _core.Means) -> Array:
        moved, masses = centres.copy(), np.empty(len(centres))
        with self.call.zone("update"):
            means.update(labels, moved, masses, self.call.threads)
        if not masses.all() and (squares := self.costs(centres, labels)).any():
            # As in scikit-learn, empty clusters take the rows that are farthest from their centres.
            empty, labels = np.flatnonzero(masses == 0), labels.copy()
            labels[_highest(squares, len(empty))] = empty
            means.update(labels, moved, masses, self.call.threads)
        moved[masses <= 0] = moved[masses.argmax()]
        return moved

    def _unassigned(self) -> tuple[Labels, Array]:
        return np.zeros(len(self.rows), np.int32), np.full(len(self.rows), np.inf)

    def _coded(self) -> _core.CodedRows:
        if self._codes is None:
            coding = self._codings[0]
            with self.call.zone("build"):
                self._codes = _core.CodedRows(*coding, self.rows, self.call.threads)
            self.call.ran_on(coding.kernel.name, f"{coding}, {self._why}")
        return self._codes

    def _assign(self, centres: Array, shifts: Array, labels: Labels, bounds: Array) -> None:
        call, codes = self.call, self._coded()
        with call.zone("search"):
            counts = codes.assign(centres, shifts, labels, bounds, call.threads, call.progress())
        call.count(counts)
        if len(self._codings) == 1:
            return
        measured, costs = counts.survivors / len(labels), self._planner.costs
        if plans.refines_centres(
            len(centres), centres.shape[1], measured, costs, *self._codings[:2]
        ):
            self._why = f"the {self._codings.pop(0)} let too many centres through"
            self._codes = None

    def _costs(self, rows: Array, centres: Array, labels: Labels) -> Array:
        squares = np.empty(len(rows))
        with self.call.zone("measure"):
            _core.measure_costs(self._kernel, rows, centres, labels, squares, self.call.threads)
        return squares


def _is_same_partition(found: Clusters, other: Clusters) -> bool:
    """Whether each cluster lies within one of the other's, which is scikit-learn's test."""
    renamed = np.empty(len(found.centres), other.labels.dtype)
    renamed[found.labels] = other.labels
    return np.array_equal(renamed[found.labels], other.labels)


def _highest(values: Array, count: int) -> Array:
    """Their places, highest first and then lowest place first. A partition's order is the CPU's."""
    places = np.flatnonzero(values >= np.partition(values, -count)[-count])
    return places[np.argsort(-values[places], kind="stable")[:count]]

"""A segment, the work that it is asked to do, and the samples that plans take of the two."""

import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from halftile import _core
from halftile.arrays import Array
from halftile.search.filters import Filter
from halftile.search.plans import CAUTION, Trial
from halftile.search.queries import Queries
from halftile.search.results import empty_neighbors

_THREADS_PER_TRIAL_THREAD = 4  # threads that share few queries keep their own limits, and miscount


@dataclass(frozen=True)
class Work:
    """What segments are to be asked: the `k` nearest rows, or all within a `radius`."""

    queries: Queries
    k: int = 10
    radius: float | None = None
    repeats: float = 1  # times that a query meets a row: a half in a triangle, infinity in an index
    needs_boxes: bool = False
    is_only: bool = False  # no other work will follow, so a screen may suit this radius alone

    @property
    def count(self) -> float:
        return len(self.queries) * self.repeats


@dataclass
class Findings:
    """What samples have shown of some rows, so that later searches need not repeat them."""

    survey: _core.Survey | None = None
    asked: tuple[int, float | None] | None = None  # the k and the radius that the rest are for
    trial: tuple[Trial, Array, Array] | None = None  # with its queries and their k-th costs
    reached: float | None = None
    marked: float | None = None


class Segment(_core.Segment):
    """The core's segment, with what the planner has learnt of it."""

    def __init__(self, kernel: Filter, metric: _core.Metric, rows: Array, **options: Any) -> None:
        super().__init__(kernel, metric, rows, **options)
        self.rows = rows
        self.ids: Array | None = None
        self.reason = ""  # for its filter and its layout
        self.single_searches = itertools.count(1)
        self.coarse: tuple[Segment, int] | None = None  # a 4-bit copy, and the most k that it suits
        self.screen_room = math.inf  # in bytes
        self.findings = Findings()

    @property
    def nbytes(self) -> int:
        return super().nbytes + (self.coarse[0].nbytes if self.coarse else 0)

    def set_ids(self, ids: Array) -> None:
        super().set_ids(ids)
        self.ids = ids

    def try_out(self, batches: Iterable[Array], k: int, threads: int) -> tuple[Trial, Array]:
        """Search for some batches of queries. Also returns the last batch's k-th distances."""
        pairs = hits = survivors = asked = 0
        for queries in batches:
            found = empty_neighbors(len(queries), min(k, len(self.rows)))
            request = _core.NearestRequest(queries, *found, caution=CAUTION)
            counts = _core.nearest([self], request, threads=threads)
            pairs, hits = pairs + counts.pairs, hits + counts.hits
            survivors, asked = survivors + counts.survivors, asked + len(queries)
        return Trial(pairs / asked, hits / asked, survivors / asked), found.distances[:, -1].copy()


class RowSample:
    """Rows that have no segment yet, as `plans.Surveyed`."""

    def __init__(self, kernel: Filter, metric: _core.Metric, rows: Array, work: Work) -> None:
        self.findings = Findings()
        self._surveyed, self._work = (kernel, metric, rows), work

    def survey(self) -> _core.Survey:
        if self.findings.survey is None:
            queries, rows = self._work.queries, self._surveyed[2]
            others = rows[:0] if queries.own else queries.sample()
            self.findings.survey = _core.survey(*self._surveyed, others)
        return self.findings.survey


class SegmentSample(RowSample):
    """A `plans.Sample`. `fit` makes the projection for a screen of some width."""

    def __init__(
        self, segment: Segment, work: Work, threads: int, fit: Callable[[int], _core.Projection]
    ) -> None:
        super().__init__(segment.filter, segment.metric, segment.rows, work)
        self.findings, asked = segment.findings, (work.k, work.radius)
        if self.findings.asked != asked:
            self.findings = segment.findings = Findings(self.findings.survey, asked)
        self._segment, self._threads, self._fit = segment, threads, fit
        self._projection: _core.Projection | None = None

    def trial(self) -> Trial:
        return self._tried()[0]

    def reached(self) -> float:
        if self._segment.is_flat:
            return 1
        if self.findings.reached is None:
            self.findings.reached = self._segment.share_met(None, *self._limited())
        return self.findings.reached

    def reach(self) -> float:
        radius = self._work.radius
        if radius is None or not self._work.is_only:
            return 1
        nearest = float(np.median(self._tried()[2]))
        ratio = radius / nearest if radius < nearest else 1
        return ratio**2 if self._segment.metric == _core.Metric.euclidean else ratio

    def marked(self, width: int) -> float:
        if self.findings.marked is None:
            projection = self.projection(width)
            self.findings.marked = self._segment.share_met(projection, *self._limited())
        return self.findings.marked

    def projection(self, width: int) -> _core.Projection:
        self._projection = self._projection or self._fit(width)
        return self._projection

    def _limited(self) -> tuple[Array, Array]:
        """The trial's queries, and the highest cost that each wants."""
        (_, queries, limits), radius = self._tried(), self._work.radius
        return queries, limits if radius is None else np.full_like(limits, radius)

    def _tried(self) -> tuple[Trial, Array, Array]:
        if self.findings.trial is None:
            work, threads = self._work, math.ceil(self._threads / _THREADS_PER_TRIAL_THREAD)
            queries = work.queries.sample()
            trial, limits = self._segment.try_out([queries], work.k + work.queries.own, threads)
            self.findings.trial = trial, queries, limits
        return self.findings.trial

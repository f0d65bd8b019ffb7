"""Carries out `plans` for one call: takes the samples, builds, and notes each choice."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from halftile import _core, cpu
from halftile._core import Metric, SegmentLayout
from halftile.arrays import F32, Array
from halftile.search import costs, filters, inputs, plans
from halftile.search.call import SearchCall
from halftile.search.filters import Filter
from halftile.search.queries import Queries
from halftile.search.segments import Findings, RowSample, Segment, SegmentSample, Work

_SINGLE_TRIALS = 8  # queries that try a 4-bit copy


@dataclass(frozen=True)
class Options:
    """What `overriding` can fix, for checks and benchmarks. None leaves a choice to the plans."""

    filter: Filter | None = None
    skipped_filter: str = ""  # by name; the only one for a width stays
    layout: SegmentLayout | None = None
    screen: bool | None = None
    self_join: bool | None = None
    coarse_copy: bool = True  # an index may make a 4-bit copy
    copy_out: bool = True  # an index may give its allowed rows a segment of their own
    always_sweep: bool = False  # an index searches no part directly
    table: costs.Costs = costs.DEFAULT
    caution: float = plans.CAUTION  # infinity guesses no limits
    margin_width: float = 1.0  # below 1, the filter may lose neighbours
    piece_bytes: int = 56 << 20  # `knn` prepares this much of the data at a time
    late_screen_bytes: int = 48 << 20  # a search may add no larger screen to an index
    fits_per_search: float = 15  # a search must be this much dearer than a fit that may be in vain
    fewest_coarse_bytes: int = 4 << 20  # smaller codes stay in the cache, so halving gains nothing


_DEFAULTS = Options()
_options = ContextVar("halftile.search.options", default=_DEFAULTS)


@contextlib.contextmanager
def overriding(**changes: Any) -> Iterator[None]:
    """Replace some `Options` within a block, for this thread or task alone."""
    token = _options.set(dataclasses.replace(_options.get(), **changes))
    try:
        yield
    finally:
        _options.reset(token)


class Planner:
    """Makes the choices of one call, for rows of some width, and notes them in its record."""

    def __init__(self, call: SearchCall, metric: Metric, columns: int) -> None:
        inputs.check_width(call.op, inputs.METRICS[metric], columns)
        self.call, self.options = call, _options.get()
        self.costs, self.metric, self._columns = self.options.table, metric, columns
        self.filters, self._note = filters.candidates(columns, call.settings)
        if self.options.filter:
            self.filters, self._note = (self.options.filter,), ""
        elif skipped := self.options.skipped_filter:
            self.filters = tuple(k for k in self.filters if k.name != skipped) or self.filters

    def build(
        self,
        rows_for: Callable[[Filter], Array],
        first_id: int,
        work: Work,
        copy_to: Array | None = None,
    ) -> Segment:
        """A segment with the best filter, starting from the one that served the last segment.

        `rows_for` gives the rows, and may give fewer for a filter whose copy is larger. They are
        copied to `copy_to`, if given, in the pass that rounds them. The segment then reads only
        that copy.
        """
        tried: dict[Filter, float] = {}
        why = "the fastest here"
        while True:
            kernel = self.filters[0]
            segment = self._segment(kernel, rows_for(kernel), first_id, work, copy_to)
            shape, sample = self._shape(work, len(segment.rows)), self._sample(segment, work)
            plan = plans.next_filter(shape, sample, self.costs, self.filters, tried)
            if plan is None:
                break
            tried = {} if plan.kernels[0] in tried else {**tried, kernel: plan.seconds}
            self.filters, why = plan.kernels, plan.reason
            del segment, sample  # never hold two
        segment.reason = f"{self._note}{filters.describe(kernel)}, {why}"
        segment.reason += "; no tree" if segment.is_flat else ""
        self.call.ran_on(kernel.name, segment.reason)
        return segment

    def screen_early(self, segment: Segment, work: Work) -> None:
        """Consider now a screen that would take a later search past its memory."""
        width = plans.narrowest_screen(segment.filter, self._columns)
        segment.screen_room = len(segment.rows) * costs.row_bytes(segment.filter, width)
        if segment.screen_room > self.options.late_screen_bytes:
            self.prepare([segment], work)
        segment.screen_room = self.options.late_screen_bytes

    def prepare(self, segments: Sequence[Segment], work: Work) -> None:
        """Before a search: give each segment a screen if this work would repay it."""
        call, forced = self.call, self.options.screen
        is_open = not plans.is_single(work.count) if forced is None else forced
        is_open = is_open and self.metric not in (Metric.dot, Metric.haversine)
        for segment in segments:
            call.ran_on(segment.filter.name, segment.reason)
            if is_open and work.count and not segment.screen_columns:
                shape = self._shape(work, len(segment.rows))
                # The guesses of a flat segment start loose, so they would mark too many panels.
                guesses = segment.is_flat and work.radius is None
                room = 0 if guesses else segment.screen_room
                if forced or plans.may_screen(shape, segment.filter, room):
                    with self._if_memory_allows("a screen"):
                        self._try_screen(segment, shape, self._sample(segment, work))
            if segment.screen_columns:
                call.note(f"screened on {segment.screen_columns} principal columns")

    def coarsened(self, segment: Segment, work: Work) -> Segment:
        """The segment for a top-k search: this one, or for a query or two its 4-bit copy."""
        is_open = self.options.coarse_copy and plans.is_single(work.count)
        if not is_open or segment.screen_columns or segment.filter.b_bits != 8:
            return segment
        if next(segment.single_searches) == plans.SINGLE_SEARCHES:
            with self._if_memory_allows("a 4-bit copy"):
                self._try_coarse(segment, work.k)
        coarse, most = segment.coarse or (segment, 0)
        return coarse if work.k <= most else segment

    def joins_itself(self, segment: Segment, rows: int, work: Work, data: Sequence[Array]) -> bool:
        """Whether the first `rows` of `data` should have a self-join, by their first segment."""
        forced = self.options.self_join
        is_open = plans.may_join(self._shape(work, rows)) if forced is None else forced
        if not is_open or self.metric == Metric.dot or not work.queries.equal(data):
            return False
        self.prepare([segment], work)
        shape, sample = self._shape(work, len(segment.rows)), self._sample(segment, work)
        return forced or plans.joins(
            shape, sample, self.costs, segment.filter, segment.screen_columns
        )

    def copies_out(self, work: Work, allowed: int, rows: int) -> bool:
        """Whether the few allowed rows of an index should get a segment of their own."""
        shape, direct = self._shape(work, allowed), self._direct_seconds(work, allowed)
        shape = shape._replace(queries=len(work.queries))
        return self.options.copy_out and plans.copies_out(
            shape, self.costs, self.filters[0], rows, direct
        )

    def loss_without_segment(self, work: Work, allowed: int, rows: int) -> float:
        """The seconds by which a direct search is slower than a sweep."""
        sweep = self.costs.sweeping(self.filters[0], rows, self._columns, len(work.queries))
        return self._direct_seconds(work, allowed) - sweep

    def _direct_seconds(self, work: Work, rows: int) -> float:
        if work.queries.own or self.options.always_sweep:
            return math.inf
        k = work.k if work.radius is None else rows  # any number may be within a radius
        shape = plans.Shape(rows, self._columns, len(work.queries), k, self.call.threads)
        return plans.direct_seconds(shape, self.costs, self.filters[0])

    def _shape(self, work: Work, rows: int) -> plans.Shape:
        k = work.k + work.queries.own
        return plans.Shape(rows, self._columns, work.count, k, self.call.threads)

    def _sample(self, segment: Segment, work: Work) -> SegmentSample:
        def fit(width: int) -> _core.Projection:
            return _core.Projection(segment, width, self._multiplier(), self.call.threads)

        return SegmentSample(segment, work, self.call.threads, fit)

    def _multiplier(self) -> _core.MatmulKernel:
        usable = cpu.usable(cpu.MATMUL_KERNELS, self.call.settings.max_isa)
        return next(kernel for kernel in usable if kernel.b == F32.name)

    @contextlib.contextmanager
    def _if_memory_allows(self, what: str) -> Iterator[None]:
        try:
            with self.call.zone("build"):
                yield
        except MemoryError:
            self.call.note(f"no memory for {what}")

    def _segment(
        self, kernel: Filter, rows: Array, first_id: int, work: Work, copy_to: Array | None = None
    ) -> Segment:
        sample = RowSample(kernel, self.metric, rows, work)
        layout = SegmentLayout.tree if work.needs_boxes else self.options.layout
        if layout is None and work.radius is None:
            is_own = work.repeats == 1 and work.queries.resemble(rows)
            shape = self._shape(work, len(rows))._replace(is_own=is_own)
            layout = plans.layout(shape, sample, self.costs, kernel, self._multiplier().rate)
        segment = Segment(
            kernel,
            self.metric,
            rows if copy_to is None else copy_to,
            first_id=first_id,
            layout=layout or SegmentLayout.tree,
            margin_width=self.options.margin_width,
            copy_from=None if copy_to is None else rows,
            threads=self.call.threads,
        )
        segment.findings = Findings(sample.findings.survey)
        return segment

    def _try_screen(self, segment: Segment, shape: plans.Shape, sample: SegmentSample) -> None:
        options, kernel = self.options, segment.filter
        width = plans.screen_width(shape, sample, kernel, segment.screen_room)
        rates = {"float_rate": self._multiplier().rate, "fits_per_search": options.fits_per_search}
        if options.screen:
            segment.add_screen(sample.projection(width), 1, self.call.threads)
        elif why := plans.why_no_screen(shape, sample, self.costs, kernel, width=width, **rates):
            self.call.note(f"no screen: {why}")
        else:
            segment.add_screen(sample.projection(width), 1 / plans.MARKED_PANEL, self.call.threads)

    def _try_coarse(self, segment: Segment, k: int) -> None:
        rows, kernel = segment.rows, filters.coarsest(self.call.settings)
        work = Work(Queries(self.call.op, [rows], own=True), k, needs_boxes=True)
        fewest = self.options.fewest_coarse_bytes
        if kernel is None or not plans.may_coarsen(self._shape(work, len(rows)), fewest):
            return
        coarse = self._segment(kernel, rows, segment.first_id, work)
        singly = work.queries.sample()[:_SINGLE_TRIALS, None]
        trials = {
            each.filter: each.try_out(singly, k + 1, self.call.threads)[0]
            for each in (coarse, segment)
        }
        if plans.keeps_coarse(self._columns, self.costs, trials):
            if segment.ids is not None:
                coarse.set_ids(segment.ids)
            coarse.reason = f"{filters.describe(kernel)}, which reads less for one query"
            segment.coarse = coarse, plans.COARSE_K_RANGE * k

"""Every choice that a search makes. Each changes how long it takes, and never what it finds.

The choices are the filter, whether a segment gets a screen or a 4-bit copy, whether a search of the
data against itself runs as a self-join, and whether an index's rows are swept, copied out or
searched directly. All weigh the seconds in `costs`, with counts from trials.
"""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from halftile import _core, cpu
from halftile.arrays import F32, Array
from halftile.search import costs, filters, inputs
from halftile.search.call import SearchCall
from halftile.search.filters import Filter
from halftile.search.queries import Queries
from halftile.search.results import empty_neighbors
from halftile.search.segments import Segment, Trial, Work


@dataclass(frozen=True)
class Options:
    """What `overriding` can fix, for checks and benchmarks. None leaves a choice to the planner."""

    filter: Filter | None = None
    screen: bool | None = None
    self_join: bool | None = None
    always_sweep: bool = False  # an index searches no part directly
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


_DIRECT_QUERIES = 4  # up to here, measuring every pair is faster than quantizing the rows
_FEW_QUERIES = 100  # these repay neither a trial nor a screen
_FEWEST_TRIAL_ROWS = 1024

_FEWEST_SCREENED = 192  # bytes of codes in a row. With fewer, the threshold test is most of a pair.
_WIDEST_SCREENED = 4096
_BATCH = 600  # queries that go through the rows together
_MARKED_PANEL = 1.5  # what a panel costs when it comes alone, with ragged tiles
_MARKED_PER_HIT = 10  # rows that even the best screen leaves, since a hit marks its whole panel

_SINGLE_SEARCHES = 48  # by then, a 4-bit copy would have saved about what it costs
_SINGLE_TRIALS = 8

UNFILTERED_QUERIES = 2  # more repay the rounding of each row, even in a direct search
_MOST_DIRECT_QUERIES = 256
_MOST_DIRECT_PLACES = 1 << 21  # for neighbours, over all the queries and threads
_MOST_COPIED = 1 / 8  # of the rows, which bounds a search's memory

_FEW_COLUMNS = 8  # up to here the boxes rule out far more than a self-join's half of the pairs
_FEWEST_JOINED_ROWS = 4096  # or the trial would be too much of the search
_MOST_JOINED_ROWS = 1 << 20  # in a segment, since each takes 24 bytes


class Planner:
    """Makes the choices of one call, for rows of some width, and notes them in its record."""

    def __init__(self, call: SearchCall, metric: int, columns: int) -> None:
        inputs.check_width(call.op, inputs.METRICS[metric], columns)
        self.call, self.options = call, _options.get()
        self._metric, self._columns = metric, columns
        self.filters, self._note = filters.candidates(columns, call.settings)
        if self.options.filter:
            self.filters, self._note = (self.options.filter,), ""

    def measures_directly(self, work: Work) -> bool:
        return work.count <= _DIRECT_QUERIES

    def build(self, rows_for: Callable[[Filter], Array], first_id: int, work: Work) -> Segment:
        """A segment with the best filter, starting from the one that served the last segment.

        The fastest is tried first, and a finer one only if that could pay. `rows_for` gives the
        rows, and may give fewer for a filter whose copy is larger.
        """
        coarser: dict[Filter, float] = {}  # those tried, with their seconds
        why = "the fastest here"
        while True:
            kernel, *finer = self.filters
            segment = self._segment(kernel, rows_for(kernel), first_id)
            too_small = segment.shape[0] < _FEWEST_TRIAL_ROWS or work.count <= _FEW_QUERIES
            if too_small or not (finer or coarser):
                break
            sweep, waste = self._seconds_per_row(segment, work)
            if finer and 0.4 * waste > self._cost_of_refining(sweep, kernel, finer[0], work):
                self.filters, coarser[kernel] = tuple(finer), sweep + waste
                why = f"the {filters.describe(kernel)} let too many rows through in a sample"
            elif coarser and sweep + waste > 1.2 * min(coarser.values()):
                self.filters, coarser = (min(coarser, key=coarser.__getitem__),), {}
                why = "a finer one ruled out too little more"
            else:
                break
            del segment  # never hold two
        segment.reason = f"{self._note}{filters.describe(kernel)}, {why}"
        self.call.ran_on(kernel.name, segment.reason)
        return segment

    def screen_early(self, segment: Segment, work: Work) -> None:
        """Consider now a screen that would take a later search past its memory."""
        segment.screen_room = _screen_bytes(segment, _narrowest_screen(segment))
        if segment.screen_room > self.options.late_screen_bytes:
            self.prepare([segment], work)
        segment.screen_room = self.options.late_screen_bytes

    def prepare(self, segments: Sequence[Segment], work: Work) -> None:
        """Before a search: give each segment a screen if this work would repay it."""
        call = self.call
        for segment in segments:
            call.ran_on(segment.filter.name, segment.reason)
            if self._screen_may_pay(segment, work):
                try:
                    with call.zone("build"):
                        self._try_screen(segment, work)
                except MemoryError:
                    call.note("no memory for a screen")
            if segment.screen_columns:
                call.note(f"screened on {segment.screen_columns} principal columns")

    def coarsened(self, segment: Segment, work: Work) -> Segment:
        """The segment for a top-k search: this one, or for a query or two its 4-bit copy."""
        if work.count > 2 or segment.screen_columns or segment.filter.b_bits != 8:
            return segment
        if next(segment.single_searches) == _SINGLE_SEARCHES:
            try:
                with self.call.zone("build"):
                    self._try_coarse(segment, work.k)
            except MemoryError:
                self.call.note("no memory for a 4-bit copy")
        coarse, most = segment.coarse or (segment, 0)
        return coarse if work.k <= most else segment

    def joins_itself(self, segment: Segment, work: Work, data: Sequence[Array]) -> bool:
        """Whether to run a self-join of `data`, which starts with this segment.

        It halves the products, but measures more rows exactly, and no box rules any out.
        """
        (rows, columns), forced = segment.shape, self.options.self_join
        fewest = max(_FEWEST_JOINED_ROWS, 16 * work.k)
        promising = columns > _FEW_COLUMNS and fewest <= rows <= _MOST_JOINED_ROWS
        if not (promising if forced is None else forced):
            return False
        if inputs.METRICS[self._metric] == "dot" or segment.filter.b_bits == 4:
            return False
        if not work.queries.equal(data):
            return False
        if forced:
            return True
        trial, pair = self._trial(segment, work), costs.pair(segment.filter, columns)
        if segment.screen_columns:
            screening = rows * costs.pair(segment.filter, segment.screen_columns)
            # A panel is marked if any one of its rows wants the query, so the filter saves little.
            saved = (self._reached(segment, work) - 0.5) * screening + 0.15 * trial.pairs * pair
        else:
            saved = (trial.pairs - 0.5 * rows) * pair
        return saved > 0.3 * trial.hits * costs.HIT + 0.6 * trial.survivors * costs.survivor(
            columns
        )

    def copies_out(self, work: Work, allowed: int, rows: int) -> bool:
        """Whether the few allowed rows of an index should get a segment of their own."""
        own = costs.copying(allowed * self._columns) + costs.building(allowed, self._columns)
        own += self._sweeping(work, allowed)
        others = min(self._searching_directly(work, allowed), self._sweeping(work, rows))
        return allowed <= _MOST_COPIED * rows and own < others

    def loss_without_segment(self, work: Work, allowed: int, rows: int) -> float:
        """The seconds by which a direct search is slower than a sweep."""
        return self._searching_directly(work, allowed) - self._sweeping(work, rows)

    def _sweeping(self, work: Work, rows: int) -> float:
        return costs.sweeping(self.filters[0], rows, self._columns, len(work.queries))

    def _searching_directly(self, work: Work, rows: int) -> float:
        queries, threads, columns = len(work.queries), self.call.threads, self._columns
        # Within a radius, any number of the rows may be wanted.
        places = (work.k if work.radius is None else rows) * queries * threads
        is_small = 0 < queries <= _MOST_DIRECT_QUERIES and places <= _MOST_DIRECT_PLACES
        if work.queries.own or not is_small or self.options.always_sweep:
            return math.inf
        seconds, measured = costs.fetching(rows * columns), float(rows)
        if queries > UNFILTERED_QUERIES:
            seconds += costs.rounding(rows * columns) + self._sweeping(work, rows)
            k = work.k * threads  # each measures every row that is among its best so far
            measured = min(rows, k * (2 + math.log1p(rows / k)))
        return seconds + queries * measured * costs.measuring(columns)

    def refines_centres(self, measured: float, slower: float) -> bool:
        """Whether k-means should round its rows again, for a filter that is `slower` a row."""
        waste = (measured - 1) * costs.measuring(self._columns)
        return waste > slower + costs.rounding(self._columns)

    def _segment(self, kernel: Filter, rows: Array, first_id: int) -> Segment:
        width, threads = self.options.margin_width, self.call.threads
        return Segment(kernel, self._metric, rows, first_id, width, threads)

    def _try_coarse(self, segment: Segment, k: int) -> None:
        """One query is bound by memory, so the copy is kept if it has such a search read less."""
        rows, kernel = segment.rows, filters.coarsest(self.call.settings)
        if kernel is None or rows.size < self.options.fewest_coarse_bytes or 64 * k > len(rows):
            return
        coarse = self._segment(kernel, rows, segment.first_id)
        sample = Queries(self.call.op, [rows], own=True).sample()[:_SINGLE_TRIALS]
        seconds = [self._seconds_singly(each, sample, k + 1) for each in (coarse, segment)]
        if seconds[0] < 0.9 * seconds[1]:
            if segment.ids is not None:
                coarse.set_ids(segment.ids)
            coarse.reason = f"{filters.describe(kernel)}, which reads less for one query"
            segment.coarse = coarse, 2 * k

    def _seconds_singly(self, segment: Segment, queries: Array, k: int) -> float:
        found, threads = empty_neighbors(1, k), self.call.threads
        searches = (
            _core.nearest([segment], query[None], *found, False, -1, None, threads, None)
            for query in queries
        )
        pairs, hits, survivors = np.sum(list(searches), axis=0)
        read = costs.streaming(pairs * costs.row_bytes(segment.filter, self._columns))
        return float(read + hits * costs.HIT + survivors * costs.survivor(self._columns))

    def _trial(self, segment: Segment, work: Work) -> Trial:
        findings = segment.findings(work)
        if findings.trial is None:
            sample = work.queries.sample()
            found = empty_neighbors(len(sample), min(work.k + work.queries.own, segment.shape[0]))
            # Threads that share so few queries each keep limits of their own, and so count more.
            threads = math.ceil(self.call.threads / 4)
            counts = _core.nearest([segment], sample, *found, False, -1, None, threads, None)
            limits = found.distances[:, -1].copy()
            if work.radius is not None:
                limits.fill(work.radius)
            findings.trial = Trial(sample, limits, *(count / len(sample) for count in counts))
        return findings.trial

    def _reached(self, segment: Segment, work: Work) -> float:
        findings = segment.findings(work)
        if findings.reached is None:
            findings.reached = segment.share_met(None, *self._trial(segment, work)[:2])
        return findings.reached

    def _seconds_per_row(self, segment: Segment, work: Work) -> tuple[float, float]:
        """Of one query: the sweep, and what a perfect filter would save."""
        (rows, columns), trial = segment.shape, self._trial(segment, work)
        k = min(work.k + work.queries.own, rows)
        # Even a perfect filter passes each row that is among the best so far.
        waste = max(trial.hits - k * (1 + math.log(rows / k)), 0) * costs.HIT
        waste += (trial.survivors - k) * costs.survivor(columns)
        return trial.pairs * columns / segment.filter.rate / rows, waste / rows

    def _cost_of_refining(self, sweep: float, kernel: Filter, finer: Filter, work: Work) -> float:
        slower = kernel.rate / finer.rate - 1
        larger = 0.5 * (filters.code_size(finer) > filters.code_size(kernel))
        return sweep * (slower + larger) + costs.building(1, self._columns) / work.count

    def _screen_may_pay(self, segment: Segment, work: Work) -> bool:
        """What the shapes alone can tell."""
        columns, forced = segment.shape[1], self.options.screen
        unscreened = inputs.METRICS[self._metric] in ("dot", "haversine")
        if segment.screen_columns or unscreened or not work.count:
            return False
        if forced is not None:
            return forced
        return (
            work.count > _FEW_QUERIES
            and columns * filters.code_size(segment.filter) >= _FEWEST_SCREENED
            and columns <= _WIDEST_SCREENED
            and _screen_bytes(segment, _narrowest_screen(segment)) <= segment.screen_room
            and self._repays_fit(segment, _sweep_seconds(segment, work))
        )

    def _repays_fit(self, segment: Segment, seconds: float) -> bool:
        """A fit is some products on a sample, and serial work during which other threads wait."""
        width, columns = _screen_width(segment), self._columns
        samples = _core.fit_samples(width, columns)
        serial = costs.rounding(samples * columns) + columns * width**2 * 1e-9
        fit = 5 * samples * columns * width / self._multiplier().rate + self.call.threads * serial
        return seconds > self.options.fits_per_search * fit

    def _multiplier(self) -> _core.MatmulKernel:
        return next(
            k for k in cpu.usable(cpu.MATMUL_KERNELS, self.call.settings.max_isa) if k.b == F32.name
        )

    def _try_screen(self, segment: Segment, work: Work) -> None:
        """The checks go from the cheapest to the dearest."""
        call, findings = self.call, segment.findings(work)
        (rows, columns), width = segment.shape, _screen_width(segment)

        def fit() -> _core.Projection:
            return _core.Projection(segment, width, self._multiplier(), call.threads)

        if self.options.screen:
            return segment.add_screen(fit(), 1, call.threads)
        if width < 0.5**2 * segment.directions:  # so they hold under half the variance
            return call.note("no screen: the rows vary in too many directions")
        reached, whole = self._reached(segment, work), _sweep_seconds(segment, work)
        if not self._repays_fit(segment, reached * whole):
            return call.note("no screen: the boxes rule out enough")

        values = (rows + work.count) * columns
        making = costs.rounding(values) + values * width / self._multiplier().rate
        screening = reached * work.count * rows * costs.pair(segment.filter, width)
        # Too few queries share a marked panel to hide its fetching.
        fetching = reached * work.count / _BATCH * costs.sweeping(segment.filter, rows, columns, 0)
        most_passed = (0.9 * reached - (making + screening + fetching) / whole) / _MARKED_PANEL

        projection, trial = None, self._trial(segment, work)
        if findings.passed is None and _MARKED_PER_HIT * trial.hits / rows < most_passed:
            projection = fit()
            findings.passed = segment.share_met(projection, trial.queries, trial.limits)
        if findings.passed is None or findings.passed >= most_passed:
            return call.note("no screen: it would save too little, by a sample")
        return segment.add_screen(projection or fit(), 1 / _MARKED_PANEL, call.threads)


def _sweep_seconds(segment: Segment, work: Work) -> float:
    rows, columns = segment.shape
    return work.count * rows * costs.pair(segment.filter, columns)


def _narrowest_screen(segment: Segment) -> int:
    """About a sixteenth of the columns. The time changes little from half that to twice."""
    return _whole_steps(segment, min(segment.shape[1] / 16, 128))


def _screen_width(segment: Segment) -> int:
    """Somewhat more columns than the rows have directions, or the screen would rule out little."""
    narrowest, wide = _narrowest_screen(segment), _whole_steps(segment, 1.5 * segment.directions)
    fits = wide <= 0.6 * segment.shape[1] and _screen_bytes(segment, wide) <= segment.screen_room
    return max(narrowest, wide) if fits else narrowest


def _whole_steps(segment: Segment, columns: float) -> int:
    step = math.lcm(16, segment.filter.k_step)
    return step * max(round(columns / step), 1)


def _screen_bytes(segment: Segment, width: int) -> float:
    return segment.shape[0] * costs.row_bytes(segment.filter, width)

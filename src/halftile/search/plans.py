"""Every choice that a search makes. Each changes how long it takes, and never what it finds.

A choice is a pure function of the search's `Shape`, a `Sample` of its data and a table of `Costs`.
Nothing here builds, searches or remembers: `planner` does that. To fit another CPU, change the
table. The constants below hold on any, and each says what it stands for.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from halftile import _core
from halftile._core import SegmentLayout, Survey
from halftile.search import filters
from halftile.search.costs import Costs, row_bytes
from halftile.search.filters import Filter


class Shape(NamedTuple):
    """The sizes of a search of one segment."""

    rows: int
    columns: int
    queries: float  # that meet each row, which are infinitely many for an index
    k: int
    threads: int
    is_own: bool = False  # the queries seem to be these very rows


class Trial(NamedTuple):
    """The means for one query, in a search for a few of them."""

    pairs: float
    hits: float
    survivors: float


class Surveyed(Protocol):
    """Rows that need have no segment yet."""

    def survey(self) -> Survey: ...


class Sample(Surveyed, Protocol):
    """What a segment shows, from the cheapest to the dearest. A plan asks only what it needs."""

    def trial(self) -> Trial: ...

    def reached(self) -> float:
        """The share of the panels that the boxes leave."""

    def reach(self) -> float:
        """The squared distances that are wanted over those of a top-k search, and at most 1."""

    def marked(self, width: int) -> float:
        """The share that a screen of this width would leave."""


# Samples. Below these sizes, a sample would be a tenth or more of the search.
_FEWEST_TRIAL_QUERIES = 101  # a trial has 24
_FEWEST_TRIAL_ROWS = 1024
_FEWEST_SURVEYED_ROWS = 4096  # a survey takes as long as rounding about 2,000

# An estimate from a sample errs by about a tenth, so a shortcut must promise to save that much.
_WORTHWHILE = 0.9

# The layout.
_FEWEST_FLAT_DIRECTIONS = 32  # twice what the tree's sketch has, so its splits see too little
_MOST_FLAT_CLOSE_SHARE = 1 / 2000  # three or four of a survey's pairs; more are no accident

# A guess this many standard deviations above the mean fails for a few queries in a thousand.
CAUTION = 3.3

# The filter.
_REFINED_WASTE = 0.4  # of the needless hits' time, what the next finer filter typically saves
_LARGER_CODES = 0.5  # what wider codes add to a sweep, since they crowd the cache
_WORTH_REBUILDING = 1.2  # a coarser filter that was this much faster is built again

# The screen.
_FEWEST_SCREENED_BYTES = 192  # of codes in a row; with fewer, the test is most of a pair's time
_WIDEST_SCREENED = 4096  # beyond this, a fit's 8 MB hold too few samples
_NARROW_SCREEN = 1 / 16  # of the columns; on images, half or twice that takes about as long
_WIDEST_NARROW_SCREEN = 128
_COLUMNS_PER_DIRECTION = 1.5  # on sentences, that holds nine tenths of the variance
_WIDEST_SCREEN = 0.6  # of the columns; a wider one and its marks take as long as the filter
_LEAST_VARIANCE = 0.5  # that a screen must be able to hold, or it rules nothing out
_SCREEN_STEP = 16  # columns, which is the padding of a row
_FIT_PRODUCTS = 5  # two in each of two rounds, and about one more to pack their operands
_BATCH = 640  # queries that go through the rows together, as in csrc/search/schedule.cpp
MARKED_PANEL = 1.5  # a marked panel's time over a plain one's: it comes alone, with ragged tiles
_MARKED_ROWS_PER_K = 400  # rows in the panels that a query marks, as measured on sentences
_MARKED_PER_HIT = 10  # rows that even the best screen leaves, since a hit marks a panel of 16

# The self-join.
_MOST_BOXED_COLUMNS = 8  # up to here, the boxes rule out far more than half of the pairs
_FEWEST_JOINED_ROWS = 4096  # with fewer, the trial is too much of the search
_JOINED_ROWS_PER_K = 16  # with fewer, measuring is most of the search
_MOST_JOINED_ROWS = 1 << 21  # since each takes 20 bytes
_JOINED_PAIRS = 1 / 2 + 1 / 16  # the triangle, and at most this sample for the guesses
_JOINED_HITS = 100  # more for a row, since its guess is made once and early
_SWEPT_MARKS = 2  # of a search over those of a sample, which knows the final limits

# The 4-bit copy.
_MOST_SINGLE_QUERIES = 2  # the height of its kernel's tile
SINGLE_SEARCHES = 48  # by then, the copy would have saved about what it costs to build
_COARSE_ROWS_PER_K = 64  # with fewer, its loose bounds leave most rows to be measured
COARSE_K_RANGE = 2  # it serves a k of up to this many times the one that it was tried with

# Searches with no segment.
_MOST_MEASURED_QUERIES = 4  # up to here, measuring every pair is faster than building for `knn`
UNFILTERED_QUERIES = 2  # rounding a row in the cache takes as long as measuring it twice
_MOST_DIRECT_QUERIES = 256  # every thread holds them all, rounded
_MOST_DIRECT_PLACES = 1 << 21  # for neighbours, over all the queries and threads: 32 MB
_MOST_COPIED = 1 / 8  # of an index's rows, which bounds a search's memory

# k-means.
_SPLIT_PRODUCTS = 3  # that a pair takes, when each value comes in a high and a low part


def measures_directly(queries: float) -> bool:
    """Whether `knn` should build nothing."""
    return queries <= _MOST_MEASURED_QUERIES


def _is_surveyed(shape: Shape) -> bool:
    return shape.rows >= _FEWEST_SURVEYED_ROWS and shape.columns > filters.FEW_COLUMNS


def _is_diffuse(survey: Survey) -> bool:
    return (
        survey.directions >= _FEWEST_FLAT_DIRECTIONS and survey.close_share < _MOST_FLAT_CLOSE_SHARE
    )


def layout(
    shape: Shape, sample: Surveyed, costs: Costs, kernel: Filter, float_rate: float
) -> SegmentLayout:
    """For top-k: a tree, unless its splits would find nothing or could not repay their making."""
    if not _is_surveyed(shape):
        return SegmentLayout.tree
    survey, columns = sample.survey(), shape.columns
    # At best a tree spares every pair, and the measuring of those in clusters too tight to filter.
    spared = costs.pair(kernel, columns) + survey.close_share * costs.survivor(columns)
    if _is_diffuse(survey):
        spared = _spared_by_screen(shape, survey, costs, kernel, float_rate)
    return (
        SegmentLayout.tree if shape.queries * spared > costs.tree(columns) else SegmentLayout.flat
    )


def _spared_by_screen(
    shape: Shape, survey: Survey, costs: Costs, kernel: Filter, float_rate: float
) -> float:
    """Of a pair's time. A screen needs the tree, which gathers a query's marks in a few panels."""
    columns, width = shape.columns, _COLUMNS_PER_DIRECTION * survey.directions
    # A self-join nearly halves the time, which is more than a screen saves.
    if width > _WIDEST_SCREEN * columns or shape.is_own:
        return 0
    pair, marked = costs.pair(kernel, columns), _MARKED_ROWS_PER_K * shape.k / shape.rows
    making = columns * (costs.round_value + width / float_rate) / max(shape.queries, 1)
    return (_WORTHWHILE - MARKED_PANEL * marked) * pair - costs.pair(kernel, int(width)) - making


class FilterPlan(NamedTuple):
    kernels: tuple[Filter, ...]  # the one to build, and then the finer ones that are still open
    reason: str
    seconds: float  # that a query takes for a row, with the filter that was tried


def next_filter(
    shape: Shape,
    sample: Sample,
    costs: Costs,
    kernels: Sequence[Filter],
    tried: Mapping[Filter, float],
) -> FilterPlan | None:
    """Another filter than `kernels[0]`, which the sample is of, or None to keep that.

    `tried` has the seconds of the coarser ones that came before it.
    """
    kernel, *finer = kernels
    rows, columns, k = shape.rows, shape.columns, min(shape.k, shape.rows)
    if rows < _FEWEST_TRIAL_ROWS or shape.queries < _FEWEST_TRIAL_QUERIES or not (finer or tried):
        return None
    if _is_surveyed(shape) and _is_diffuse(sample.survey()):
        return None  # rounding errors are small beside every distance
    trial = sample.trial()
    sweep = trial.pairs / rows * columns / kernel.rate
    # Even a perfect filter passes each row that is among the best so far.
    needless = max(trial.hits - k * (1 + math.log(rows / k)), 0)
    waste = (needless * costs.hit + (trial.survivors - k) * costs.survivor(columns)) / rows
    if finer:
        slower = kernel.rate / finer[0].rate - 1 + _LARGER_CODES * (finer[0].b_bits > kernel.b_bits)
        if _REFINED_WASTE * waste > sweep * slower + costs.building(1, columns) / shape.queries:
            reason = f"the {filters.describe(kernel)} let too many rows through in a sample"
            return FilterPlan(tuple(finer), reason, sweep + waste)
    if tried and sweep + waste > _WORTH_REBUILDING * min(tried.values()):
        best = min(tried, key=tried.__getitem__)
        return FilterPlan((best,), "a finer one ruled out too little more", sweep + waste)
    return None


def narrowest_screen(kernel: Filter, columns: int) -> int:
    return _whole_steps(kernel, min(columns * _NARROW_SCREEN, _WIDEST_NARROW_SCREEN))


def _whole_steps(kernel: Filter, columns: float) -> int:
    step = math.lcm(_SCREEN_STEP, kernel.k_step)
    return step * max(round(columns / step), 1)


def screen_width(shape: Shape, sample: Sample, kernel: Filter, room: float) -> int:
    """Somewhat more columns than the rows have directions, if that fits in `room` bytes.

    A small radius needs only enough of them to show that most pairs are beyond it.
    """
    narrowest = narrowest_screen(kernel, shape.columns)
    wide = _whole_steps(
        kernel, _COLUMNS_PER_DIRECTION * sample.survey().directions * sample.reach()
    )
    fits = wide <= _WIDEST_SCREEN * shape.columns and shape.rows * row_bytes(kernel, wide) <= room
    return max(narrowest, wide) if fits else narrowest


def may_screen(shape: Shape, kernel: Filter, room: float) -> bool:
    """What the shape alone can tell."""
    return (
        shape.queries >= _FEWEST_TRIAL_QUERIES
        and shape.columns * filters.code_size(kernel) >= _FEWEST_SCREENED_BYTES
        and shape.columns <= _WIDEST_SCREENED
        and shape.rows * row_bytes(kernel, narrowest_screen(kernel, shape.columns)) <= room
    )


def why_no_screen(
    shape: Shape,
    sample: Sample,
    costs: Costs,
    kernel: Filter,
    *,
    width: int,
    float_rate: float,
    fits_per_search: float,
) -> str | None:
    """None if a screen of this width would pay. `float_rate` is of float32 multiply-adds."""
    rows, columns, queries = shape.rows, shape.columns, shape.queries
    whole = queries * rows * costs.pair(kernel, columns)
    # A fit is some products on a sample, and serial work during which the other threads wait.
    fitted = _core.fit_samples(width, columns) * columns
    serial = fitted * costs.round_value + 2 * width**2 * costs.measuring(columns)
    fit = _FIT_PRODUCTS * fitted * width / float_rate + shape.threads * serial
    if whole <= fits_per_search * fit:
        return "the search is too short"
    if width < _LEAST_VARIANCE**2 * sample.survey().directions * sample.reach():
        return "the rows vary in too many directions"
    reached = sample.reached()
    if reached * whole <= fits_per_search * fit:
        return "the boxes rule out enough"

    making = (rows + queries) * columns * (costs.round_value + width / float_rate)
    screening = reached * queries * rows * costs.pair(kernel, width)
    # Too few queries share a marked panel to hide its fetching.
    fetching = reached * queries / _BATCH * costs.streaming(kernel, rows, columns)
    most_marked = (_WORTHWHILE * reached - (making + screening + fetching) / whole) / MARKED_PANEL
    if most_marked <= _MARKED_PER_HIT * sample.trial().hits / rows or most_marked <= sample.marked(
        width
    ):
        return "it would save too little, by a sample"
    return None


def may_join(shape: Shape) -> bool:
    """What the shape alone can tell of a self-join."""
    fewest = max(_FEWEST_JOINED_ROWS, _JOINED_ROWS_PER_K * shape.k)
    return shape.columns > _MOST_BOXED_COLUMNS and fewest <= shape.rows <= _MOST_JOINED_ROWS


def joins(shape: Shape, sample: Sample, costs: Costs, kernel: Filter, screen_columns: int) -> bool:
    """A self-join nearly halves the products, but no box or screen rules any out."""
    pair = costs.pair(kernel, shape.columns)
    if screen_columns:
        screening = sample.reached() * costs.pair(kernel, screen_columns)
        marked = _SWEPT_MARKS * sample.marked(screen_columns)
        apart = shape.rows * (screening + MARKED_PANEL * marked * pair)
    else:
        apart = sample.trial().pairs * pair
    return _JOINED_PAIRS * shape.rows * pair + _JOINED_HITS * costs.hit < apart


def is_single(queries: float) -> bool:
    """Whether a search is bound by reading the codes, so that a 4-bit copy might serve it."""
    return queries <= _MOST_SINGLE_QUERIES


def may_coarsen(shape: Shape, fewest_bytes: int) -> bool:
    return shape.rows * shape.columns >= fewest_bytes and shape.rows >= _COARSE_ROWS_PER_K * shape.k


def keeps_coarse(columns: int, costs: Costs, trials: Mapping[Filter, Trial]) -> bool:
    """`trials` has single queries on the 4-bit copy, and then on the segment itself."""
    coarse, fine = (
        costs.streaming(kernel, pairs, columns) + hits * costs.hit + left * costs.survivor(columns)
        for kernel, (pairs, hits, left) in trials.items()
    )
    return coarse < _WORTHWHILE * fine


def direct_seconds(shape: Shape, costs: Costs, kernel: Filter) -> float:
    """Searching rows as they are. It is infinite if that would take too much memory."""
    rows, columns, queries = shape.rows, shape.columns, shape.queries
    k = shape.k * shape.threads  # each thread measures every row that is among its best so far
    if not 0 < queries <= _MOST_DIRECT_QUERIES or k * queries > _MOST_DIRECT_PLACES:
        return math.inf
    seconds, measured = rows * columns * costs.fetch_value, float(rows)
    if queries > UNFILTERED_QUERIES and rows:
        seconds += rows * columns * costs.round_value
        seconds += costs.sweeping(kernel, rows, columns, queries)
        measured = min(rows, k * (2 + math.log1p(rows / k)))
    return seconds + queries * measured * costs.measuring(columns)


def copies_out(shape: Shape, costs: Costs, kernel: Filter, among: int, direct: float) -> bool:
    """Whether the rows of `shape`, which lie `among` more, should get a segment of their own."""
    rows, columns, queries = shape.rows, shape.columns, shape.queries
    own = rows * columns * costs.copy_value + costs.building(rows, columns)
    own += costs.sweeping(kernel, rows, columns, queries)
    others = min(direct, costs.sweeping(kernel, among, columns, queries))
    return rows <= _MOST_COPIED * among and own < others


class Coding(NamedTuple):
    """A filter for k-means, to which `split` gives each value in two parts."""

    kernel: Filter
    split: bool = False

    def __str__(self) -> str:
        return filters.describe(self.kernel) + (" with split codes" if self.split else "")


def codings(kernels: Sequence[Filter]) -> list[Coding]:
    """From the fastest to the finest. Plain BF16 is too little finer than int8 to come between."""
    fastest, *finer = kernels
    found = [Coding(fastest), *(Coding(k) for k in finer if k.b != "bfloat16")]
    for kernel in kernels:
        beats_finest = kernel.rate > (_SPLIT_PRODUCTS + 1) * kernels[-1].rate
        if kernel.a == "bfloat16" and (beats_finest or not finer):
            found.insert(len(found) - bool(finer), Coding(kernel, split=True))
    return found


def refines_centres(
    centres: int, columns: int, measured: float, costs: Costs, present: Coding, finer: Coding
) -> bool:
    """Whether k-means should round its rows again, if each row has `measured` so many centres."""
    now, then = (
        costs.pair(kernel, columns * (_SPLIT_PRODUCTS if split else 1))
        for kernel, split in (present, finer)
    )
    waste = (measured - 1) * costs.measuring(columns)
    return waste > centres * (then - now) + columns * costs.round_value

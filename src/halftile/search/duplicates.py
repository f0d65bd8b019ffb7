"""`duplicates`: which rows repeat an earlier row that is kept.

Most rows have no other within the radius. DBSCAN's sweep finds those in linear memory, meeting each
pair once. The others are decided by halves: first the earlier half, whose kept rows are then shown
to the later half. Pairs are listed only within runs so short that their number is bounded.
"""

import math
from typing import Any

import numpy as np

from halftile import _core
from halftile.arrays import Array
from halftile.search import frames, inputs
from halftile.search.call import SearchCall
from halftile.search.planner import Planner
from halftile.search.queries import Queries
from halftile.search.results import Duplicates
from halftile.search.segments import Segment, Work

_OP = "duplicates"

_KEPT = -1
_LONGEST_RUN = 1024  # rows, which have at most a million pairs
_GATHERED_BYTES = 32 << 20  # of queries at a time


def duplicates(
    data: Any, radius: float, *, metric: str = "euclidean", against: Any = None
) -> Duplicates:
    """Find the rows that repeat an earlier one, exactly and in memory that is linear in the rows.

    Rows are taken in order, and one is dropped if a row that was kept lies within the radius. So
    every dropped row has a kept one within the radius, and no two kept rows are within it.

    Parameters
    ----------
    data : array_like of shape (rows, columns)
    radius : float
        The largest distance between duplicates, in the metric's own unit.
    metric : {"euclidean", "sqeuclidean", "cosine", "haversine"}
    against : array_like of shape (n, columns), optional
        Other rows, such as a test set. A row is then dropped if any of those is within the radius,
        and the rows of `data` are not compared with each other.

    Returns
    -------
    duplicate_of : int64 ndarray of shape (rows,)
        The nearest earlier row that was kept, or the nearest row of `against`. The lower one wins a
        tie. A kept row has -1.
    distances : float64 ndarray of shape (rows,)
        The distance to that row. A kept row has NaN.

    Examples
    --------
    >>> import halftile as ht
    >>> ht.duplicates([[0], [1], [2], [3], [4]], radius=1).duplicate_of
    array([-1,  0, -1,  2, -1])
    >>> ht.duplicates([[0], [1], [5]], radius=1, against=[[9], [4.5]])
    Duplicates(duplicate_of=array([-1, -1,  1]), distances=array([nan, nan, 0.5]))
    """
    inputs.metric_code(_OP, metric)
    if metric == "dot":
        raise ValueError("duplicates: dot is not a distance; use cosine")
    radius = inputs.checked_radius(_OP, "radius", radius, metric)
    rows = inputs.readable(_OP, "data", inputs.as_data(_OP, "data", data, may_be_empty=True))
    named = {"data": rows}
    if against is not None:
        others = inputs.as_queries(_OP, "against", against, rows.shape[1], frames.titles_of(data))
        named["against"] = inputs.readable(_OP, "against", others)
    others = named.get("against", rows)
    if len(others) > _core.MAX_SEGMENT_ROWS:
        raise ValueError(
            f"duplicates: {list(named)[-1]} has {len(others)} rows; the most is "
            f"{_core.MAX_SEGMENT_ROWS}"
        )

    with (
        SearchCall(_OP, (len(rows), *others.shape)) as call,
        inputs.naming_bad_values(_OP, metric, **named),
    ):
        search = _DuplicateSearch(call, metric, rows, radius)
        if not (len(rows) and len(others)):
            for name, array in named.items():
                inputs.check_values(_OP, name, array, metric)
        elif against is None:
            with call.stage(0, 0.8):
                crowded = search.rows_with_neighbors()
            with call.stage(0.8, 1):
                search.decide(crowded)
        else:
            search.match(np.arange(len(rows)), others, np.arange(len(others)))
    return search.found


class _DuplicateSearch:
    """`found` has each row's nearest match so far. Rows are named by their numbers, in order."""

    def __init__(self, call: SearchCall, metric: str, rows: Array, radius: float) -> None:
        self.found = Duplicates(np.full(len(rows), _KEPT), np.full(len(rows), np.nan))
        self._call, self._rows, self._radius = call, rows, radius
        self._metric = inputs.metric_code(_OP, metric)
        self._beyond = math.nextafter(radius, math.inf)

    def rows_with_neighbors(self) -> Array:
        """All the rows that have another within the radius, and perhaps some just beyond it."""
        call, rows = self._call, self._rows
        segment = self._segment(rows, Queries(_OP, [rows], own=True), repeats=0.5)
        labels, is_core = np.empty(len(rows), np.int64), np.empty(len(rows), bool)
        with call.zone("search"):
            # DBSCAN squares a Euclidean radius, which could round down past a pair on the boundary.
            counts = _core.dbscan(
                segment,
                self._beyond,
                2,
                labels=labels,
                core=is_core,
                threads=call.threads,
                progress=call.progress(),
            )
        call.count(counts)
        return np.flatnonzero(is_core)

    def decide(self, numbers: Array) -> None:
        """Keep or drop some rows, which have been matched with all the kept rows before them."""
        if not len(undecided := self._unmatched(numbers)):
            return
        if len(numbers) <= _LONGEST_RUN:
            return self._decide_run(numbers, undecided)
        earlier, later = np.array_split(numbers, 2)
        with self._call.stage(0, 0.25):
            self.decide(earlier)
        if len(kept := self._unmatched(earlier)):
            with self._call.stage(0.25, 0.75):
                self.match(later, self._rows[kept], kept)
        with self._call.stage(0.75, 1):
            return self.decide(later)

    def match(self, numbers: Array, others: Array, ids: Array) -> None:
        """Give some rows the nearest of `others` within the radius, if they have none as near."""
        call, segment = self._call, None
        step = math.ceil(_GATHERED_BYTES / self._rows[0].nbytes)
        for start in range(0, len(numbers), step):
            some = numbers[start : start + step]
            queries = self._rows[some]
            if segment is None:
                asked = Queries(_OP, [queries], own=False)
                segment = self._segment(others, asked, repeats=len(numbers) / len(some))
            # Going on from an empty result just beyond the radius rules out every farther row.
            distances = np.full((len(some), 1), self._beyond)
            places = np.full((len(some), 1), np.iinfo(np.int64).max)
            progress = call.progress(start, len(some), len(numbers))
            request = _core.NearestRequest(queries, distances, places, resume=True)
            with call.zone("search"):
                counts = _core.nearest([segment], request, threads=call.threads, progress=progress)
            call.count(counts)
            inside = distances[:, 0] <= self._radius
            self._offer(some[inside], ids[places[inside, 0]], distances[inside, 0])

    def _decide_run(self, numbers: Array, undecided: Array) -> None:
        call, queries = self._call, self._rows[numbers]
        segment = self._segment(self._rows[undecided], Queries(_OP, [queries], own=False))
        with call.zone("search"):
            found = _core.within([segment], queries, self._radius, threads=call.threads)
        call.count(found.counts)
        offsets, places, distances = found.firsts, found.ids, found.distances

        is_kept = np.zeros(len(undecided), bool)
        for place, query in enumerate(np.searchsorted(numbers, undecided).tolist()):
            is_kept[place] = not is_kept[places[offsets[query] : offsets[query + 1]]].any()
        rows, matches = np.repeat(numbers, np.diff(offsets)), undecided[places]
        (usable,) = np.nonzero(is_kept[places] & (matches < rows))
        nearest = usable[np.diff(rows[usable], prepend=-1) > 0]  # each row's first
        self._offer(rows[nearest], matches[nearest], distances[nearest])

    def _offer(self, numbers: Array, matches: Array, distances: Array) -> None:
        """Matches are offered in the order of their rows, so a tie stays with the lower one."""
        is_better = ~(self.found.distances[numbers] <= distances)
        self.found.duplicate_of[numbers[is_better]] = matches[is_better]
        self.found.distances[numbers[is_better]] = distances[is_better]

    def _unmatched(self, numbers: Array) -> Array:
        unmatched: Array = numbers[self.found.duplicate_of[numbers] == _KEPT]
        return unmatched

    def _segment(self, rows: Array, queries: Queries, repeats: float = 1) -> Segment:
        work = Work(queries, radius=self._beyond, repeats=repeats, is_only=True)
        planner = Planner(self._call, self._metric, rows.shape[1])
        with self._call.zone("build"):
            segment = planner.build(lambda _: rows, 0, work)
        planner.prepare([segment], work)
        return segment

"""One search of an index's contents, by the cheapest of three ways.

A part is swept through its segment, which drops the rows that are not allowed. Or its allowed rows
are searched directly, which suits a few queries. Or, if few rows are allowed and the queries are
many, those rows are copied out and get a segment of their own.
"""

import math
from collections.abc import Sequence

import numpy as np

from halftile import _core
from halftile.arrays import Array
from halftile.search import inputs
from halftile.search.call import SearchCall
from halftile.search.contents import Contents
from halftile.search.nearest import NearestSearch
from halftile.search.parts import Part, joined
from halftile.search.planner import Planner, Segment, Work
from halftile.search.results import Neighbors, Pairs, RadiusNeighbors, empty_neighbors

# Rough seconds on one core, for each value of a row.
_FETCH = 0.3e-9
_MEASURE = 0.25e-9  # for each query
_ROUND = 0.6e-9
_STREAM = 0.05e-9  # the filter's copy
_COPY = 1e-9
_BUILD = 2e-9

_MOST_UNFILTERED_QUERIES = 2  # more repay the rounding of each row, even in a direct search
_MOST_DIRECT_QUERIES = 256
_MOST_DIRECT_PLACES = 1 << 21  # for neighbours, over all the queries and threads
_MOST_COPIED = 1 / 8  # of the rows, which bounds a search's memory

_PADDING_ID = -1
_NO_ROW = np.iinfo(np.int64).max  # the core's id for an empty place, which loses every tie


class IndexSearch:
    """`allowed` goes by row number, and `count` says how many it allows. None is every row held."""

    def __init__(
        self,
        call: SearchCall,
        metric: int,
        contents: Contents,
        work: Work,
        allowed: Array | None,
        count: int,
    ) -> None:
        self._call, self._metric, self._work, self._count = call, metric, work, count
        self._planner = Planner(call, metric, contents.like.shape[1])
        self._sign = -1 if inputs.METRICS[metric] == "dot" else 1
        self._queries = len(work.queries)
        self._is_copy = allowed is not None and self._copying_pays(contents)
        if self._is_copy:
            call.note(f"the {count} allowed rows were copied out")
            with call.zone("build"):
                contents, allowed = contents.only(allowed), None
        self._parts = contents.parts if count else ()
        self._allowed = contents.present if allowed is None else allowed

    def nearest(self) -> Neighbors:
        """The work's k must be at most the rows that each query may have."""
        direct = [part for part in self._parts if self._prefers_direct(part)]
        swept = [part for part in self._parts if part not in direct]
        data = [part.rows for part in self._parts]
        # A self-join takes the queries' places for their ids, in all but the last segment.
        may_join = not direct and all(part.ids is None for part in swept[:-1])
        search = NearestSearch(self._planner, self._work, data, self._allowed, may_join=may_join)
        if not swept or swept[0].first:
            self._clear(search.found, math.inf)
        if swept:
            search.visit(self._segments(swept))
        self._nearest_directly(direct, search.found)
        return search.found

    def within(self, *, on_sum: bool) -> RadiusNeighbors:
        radius, call, asked = self._work.radius, self._call, self._work.queries
        assert radius is not None
        if not self._parts:
            empty = np.empty(0), np.empty(0, np.int64)
            return RadiusNeighbors(np.zeros(len(asked) + 1, np.int64), *empty)
        if not on_sum and self._prefers_direct(*self._parts):
            return self._within_directly(radius)
        segments = self._segments(self._parts)
        self._planner.prepare(segments, self._work)
        offsets, distances, indices = [np.zeros(1, np.int64)], [], []
        for start, block, first_id in asked.blocks():
            progress = call.progress(start, len(block), len(asked) or 1)
            with call.zone("search"):
                starts, ids, values, counts = _core.within(
                    segments, block, first_id, radius, on_sum, self._allowed, call.threads, progress
                )
            call.count(counts)
            offsets.append(starts[1:] + offsets[-1][-1])
            distances.append(values)
            indices.append(ids)
        return RadiusNeighbors(joined(offsets), joined(distances), joined(indices))

    def pairs(self) -> Pairs:
        """Of contents with no removed rows."""
        radius, call = self._work.radius, self._call
        assert radius is not None
        if not self._parts:
            return Pairs(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))
        segments = self._segments(self._parts)
        self._planner.prepare(segments, self._work)
        with call.zone("search"):
            i, j, distances, counts = _core.pairs(segments, radius, call.threads, call.progress())
        call.count(counts)
        return Pairs(i, j, distances)

    def _segments(self, parts: Sequence[Part]) -> list[Segment]:
        only = self._work if self._is_copy else None
        return [part.segment(self._planner, only) for part in parts]

    def _sweep_seconds(self, rows: int) -> float:
        return rows * (_STREAM + self._queries / self._planner.filters[0].rate)

    def _direct_seconds(self, rows: int) -> float:
        work = self._work
        # Within a radius, any number of the rows may be wanted.
        places = (work.k if work.radius is None else rows) * self._queries * self._call.threads
        is_small = 0 < self._queries <= _MOST_DIRECT_QUERIES and places <= _MOST_DIRECT_PLACES
        if work.queries.own or not is_small or self._planner.options.always_sweep:
            return math.inf
        if self._queries <= _MOST_UNFILTERED_QUERIES:
            return rows * (_FETCH + self._queries * _MEASURE)
        # Each thread measures every row that is among its best so far.
        k = work.k * self._call.threads
        measured = self._queries * min(rows, k * (2 + math.log1p(rows / k)))
        return rows * (_FETCH + _ROUND) + self._sweep_seconds(rows) + measured * _MEASURE

    def _copying_pays(self, contents: Contents) -> bool:
        count = self._count
        copying = count * (_COPY + _BUILD) + self._sweep_seconds(count)
        others = min(self._direct_seconds(count), self._sweep_seconds(contents.numbered))
        return count <= _MOST_COPIED * contents.numbered and copying < others

    def _prefers_direct(self, *parts: Part) -> bool:
        """A part gets its segment once the lack of one has cost as much as the building will."""
        rows = count = sum(len(part.rows) for part in parts)
        if self._is_copy or self._direct_seconds(0) == math.inf:
            return False
        if self._allowed is not None:
            count = int(np.count_nonzero(self._allowed[parts[0].first :][:rows]))
        loss = self._direct_seconds(count) - self._sweep_seconds(rows)
        unbuilt = [part for part in parts if not part.has_segment(self._planner)]
        if loss >= sum(max(len(part.rows) * _BUILD - part.forgone, 0) for part in unbuilt):
            return False
        for part in unbuilt:
            part.forgone += max(loss, 0) * len(part.rows) / rows
        return True

    def _clear(self, found: Neighbors, cost: float) -> None:
        """Make results that any row will enter if its cost is below this."""
        found.distances.fill(self._sign * cost)
        found.indices.fill(_NO_ROW)

    def _nearest_directly(self, parts: Sequence[Part], found: Neighbors) -> None:
        if not parts:
            return
        call, kernel = self._call, self._planner.filters[0]
        filters = self._queries > _MOST_UNFILTERED_QUERIES
        call.ran_on(kernel.name if filters else f"f64_{kernel.isa}", "")
        call.note("some rows were searched directly, with no segment")
        asked = joined([block.rows for block in self._work.queries.blocks()])
        with call.zone("search"):
            for part in parts:
                data = kernel, filters, self._metric, part.rows, part.first, part.ids
                counts = _core.nearest_directly(
                    *data, asked, *found, True, -1, self._allowed, call.threads, None
                )
                call.count(counts)

    def _within_directly(self, radius: float) -> RadiusNeighbors:
        found = empty_neighbors(self._queries, self._count)
        self._clear(found, math.nextafter(self._sign * radius, math.inf))
        self._nearest_directly(self._parts, found)
        inside = self._sign * found.distances <= self._sign * radius
        offsets = np.append(0, inside.sum(axis=1).cumsum())
        return RadiusNeighbors(offsets, found.distances[inside], found.indices[inside])


def padded(found: Neighbors, k: int, metric: str) -> Neighbors:
    """Fill the rows up to k places, with the id -1 and the worst distance."""
    if found.indices.shape[1] == k:
        return found
    widths = (0, 0), (0, k - found.indices.shape[1])
    worst = -np.inf if metric == "dot" else np.inf
    return Neighbors(
        np.pad(found.distances, widths, constant_values=worst),
        np.pad(found.indices, widths, constant_values=_PADDING_ID),
    )


def nearest_but_own(found: Neighbors, own: Array, k: int, metric: str) -> Neighbors:
    """The best k of up to k + 1, when each query may not have its `own` id."""
    dropped = np.zeros((len(own), k + 1), bool)
    dropped[:, : found.indices.shape[1]] = found.indices == own[:, np.newaxis]
    dropped[:, k] |= ~dropped.any(axis=1)
    distances, ids = padded(found, k + 1, metric)
    return Neighbors(distances[~dropped].reshape(-1, k), ids[~dropped].reshape(-1, k))


def within_but_own(found: RadiusNeighbors, own: Array) -> RadiusNeighbors:
    kept = found.indices != np.repeat(own, np.diff(found.offsets))
    offsets = found.offsets - np.searchsorted(np.flatnonzero(~kept), found.offsets)
    return RadiusNeighbors(offsets, found.distances[kept], found.indices[kept])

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
from halftile.search.ids import PADDING_ID
from halftile.search.nearest import NearestSearch
from halftile.search.parts import Part, joined
from halftile.search.planner import Planner
from halftile.search.plans import UNFILTERED_QUERIES
from halftile.search.results import Neighbors, Pairs, RadiusNeighbors, empty_neighbors
from halftile.search.segments import Segment, Work

_NO_ROW = np.iinfo(np.int64).max  # the core's id for an empty place, which loses every tie


class IndexSearch:
    """`allowed` goes by row number, and `count` says how many it allows. None is every row held."""

    def __init__(
        self,
        call: SearchCall,
        metric: _core.Metric,
        contents: Contents,
        work: Work,
        allowed: Array | None,
        count: int,
    ) -> None:
        self._call, self._metric, self._work, self._count = call, metric, work, count
        self._planner = Planner(call, metric, contents.like.shape[1])
        self._sign = -1 if inputs.METRICS[metric] == "dot" else 1
        self._queries = len(work.queries)
        self._is_copy = allowed is not None and self._planner.copies_out(
            work, count, contents.numbered
        )
        if allowed is not None and self._is_copy:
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
        search = NearestSearch(self._planner, self._work, data, self._allowed)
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
                found = _core.within(
                    segments,
                    block,
                    radius,
                    first_query_id=first_id,
                    on_sum=on_sum,
                    mask=self._allowed,
                    threads=call.threads,
                    progress=progress,
                )
            call.count(found.counts)
            offsets.append(found.firsts[1:] + offsets[-1][-1])
            distances.append(found.distances)
            indices.append(found.ids)
        return RadiusNeighbors(joined(offsets), joined(distances), joined(indices))

    def pairs(self) -> Pairs:
        """Of contents with no tombstones."""
        radius, call = self._work.radius, self._call
        assert radius is not None
        if not self._parts:
            return Pairs(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))
        segments = self._segments(self._parts)
        self._planner.prepare(segments, self._work)
        with call.zone("search"):
            found = _core.pairs(segments, radius, threads=call.threads, progress=call.progress())
        call.count(found.counts)
        return Pairs(found.firsts, found.ids, found.distances)

    def _segments(self, parts: Sequence[Part]) -> list[Segment]:
        only = self._work if self._is_copy else None
        return [part.segment(self._planner, only) for part in parts]

    def _prefers_direct(self, *parts: Part) -> bool:
        """A part gets its segment once the lack of one has cost as much as the building will."""
        unbuilt = [part for part in parts if not part.has_segment(self._planner)]
        if self._is_copy or (self._allowed is None and not unbuilt):
            return False
        rows = count = sum(len(part.rows) for part in parts)
        if self._allowed is not None:
            count = int(np.count_nonzero(self._allowed[parts[0].first :][:rows]))
        loss = self._planner.loss_without_segment(self._work, count, rows)
        building = self._planner.costs.building
        if loss >= sum(max(building(*part.rows.shape) - part.forgone, 0) for part in unbuilt):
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
        filters = self._queries > UNFILTERED_QUERIES
        call.ran_on(kernel.name if filters else f"f64_{kernel.isa}", "")
        call.note("some rows were searched directly, with no segment")
        asked = joined([block.rows for block in self._work.queries.blocks()])
        request = _core.NearestRequest(asked, *found, resume=True, mask=self._allowed)
        with call.zone("search"):
            for part in parts:
                counts = _core.nearest_directly(
                    kernel,
                    self._metric,
                    part.rows,
                    request,
                    first_id=part.first,
                    ids=part.ids,
                    filtered=filters,
                    threads=call.threads,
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
        np.pad(found.indices, widths, constant_values=PADDING_ID),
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

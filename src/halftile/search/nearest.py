"""The course of a top-k search, which `knn` and `Index.search` share."""

import functools
from collections.abc import Sequence

import numpy as np

from halftile import _core
from halftile.arrays import Array
from halftile.search import costs, inputs, screens
from halftile.search.call import Progress, SearchCall
from halftile.search.queries import Queries
from halftile.search.results import empty_neighbors

# True or False overrules the choice to multiply each pair once. Only tests and benchmarks set it.
FORCED_ONCE: bool | None = None

# Where multiplying each pair once is worth a trial.
_FEW_COLUMNS = 8  # up to here the boxes rule out far more than half the pairs
_FEWEST_ROWS = 4096  # or the trial would be too much of the search
_MOST_ROWS = 1 << 20  # in a segment, since each takes 24 bytes


def trial(
    call: SearchCall, segment: _core.Segment, queries: Queries, k: int, mask: Array | None = None
) -> tuple[screens.Wants, Array]:
    """Search a segment for a sample of the queries. Also gives the counts for one of them."""
    sample = queries.sample()
    found = empty_neighbors(len(sample), min(k + queries.own, segment.shape[0]))
    counts = _core.nearest([segment], sample, *found, False, -1, mask, call.threads, None)
    return (sample, found.distances[:, -1].copy()), np.divide(counts, len(sample))


class NearestSearch:
    """Gathers each query's `k` best rows in `found`, as it is shown the segments in order."""

    def __init__(
        self,
        call: SearchCall,
        queries: Queries,
        k: int,
        data: Sequence[Array],
        mask: Array | None = None,
    ) -> None:
        self.found = empty_neighbors(len(queries), k)
        self._call, self._queries, self._k, self._mask = call, queries, k, mask
        self._data, self._rows = data, sum(map(len, data))
        self._once = False

    def visit(self, segments: Sequence[_core.Segment]) -> None:
        """Search consecutive segments, the largest first."""
        call, queries = self._call, self._queries
        for segment in segments:
            screens.consider(call, segment, len(queries), functools.partial(self._wants, segment))
        with call.zone("search"):
            if len(queries) == self._rows and segments[0].first_id == 0:
                self._once = self._once_pays(segments[0])
            if self._once:
                call.note("each pair is multiplied once")
                for segment in segments:
                    self._meet_mutually(segment)
            else:
                self._meet(segments)

    def _wants(self, segment: _core.Segment) -> screens.Wants:
        return trial(self._call, segment, self._queries, self._k, self._mask)[0]

    def _meet(self, segments: Sequence[_core.Segment]) -> None:
        call, asked = self._call, len(self._queries)
        seen, count = segments[0].first_id, sum(segment.shape[0] for segment in segments)
        for start, block, first_id in self._queries.blocks():
            values, ids = (array[start : start + len(block)] for array in self.found)
            done = seen * asked + count * start
            progress = call.progress(done, count * len(block), self._rows * asked or 1)
            counts = _core.nearest(
                segments, block, values, ids, seen > 0, first_id, self._mask, call.threads, progress
            )
            call.count(counts)

    def _meet_mutually(self, segment: _core.Segment) -> None:
        """The segment's rows meet each other, and then all the rows before them."""
        call, seen, count = self._call, segment.first_id, segment.shape[0]

        def meet(others: Array | None, start: int, progress: Progress) -> None:
            finds_self = not self._queries.own
            counts = _core.nearest_mutually(
                segment, others, start, *self.found, finds_self, call.threads, progress
            )
            call.count(counts)

        # The work of a triangle grows as the square of its rows.
        linear = call.progress(seen**2, count**2, self._rows**2)
        meet(None, 0, None if linear is None else lambda done: linear(done**2))
        for start, block, _ in self._queries.blocks(seen):
            done = seen**2 + count * (count + 2 * start)
            meet(block, start, call.progress(done, 2 * count * len(block), self._rows**2))

    def _once_pays(self, segment: _core.Segment) -> bool:
        rows, columns = segment.shape
        promising = columns > _FEW_COLUMNS and max(_FEWEST_ROWS, 16 * self._k) <= rows <= _MOST_ROWS
        if not (promising if FORCED_ONCE is None else FORCED_ONCE):
            return False
        if self._mask is not None or inputs.METRICS[segment.metric] == "dot":
            return False
        if not self._queries.equal(self._data):
            return False
        return FORCED_ONCE or self._trial_favours_once(segment)

    def _trial_favours_once(self, segment: _core.Segment) -> bool:
        """It halves the products, but measures more rows exactly, and no box rules any out."""
        rows, columns = segment.shape
        wants, (pairs, hits, survivors) = trial(self._call, segment, self._queries, self._k)
        filtering = pairs * costs.pair(segment.filter, columns)
        if segment.screen_columns:
            screening = rows * costs.pair(segment.filter, segment.screen_columns)
            # A panel is marked if any one of its rows wants the query, so the filter saves little.
            saved = (segment.share_met(None, *wants) - 0.5) * screening + 0.15 * filtering
        else:
            saved = filtering - 0.5 * rows * costs.pair(segment.filter, columns)
        return bool(saved > hits * costs.HIT + survivors * costs.measure(columns))

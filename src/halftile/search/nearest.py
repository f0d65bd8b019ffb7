"""The course of a top-k search, which `knn` and `Index.search` share."""

from collections.abc import Sequence

from halftile import _core
from halftile.arrays import Array
from halftile.search.call import Progress
from halftile.search.planner import Planner
from halftile.search.results import empty_neighbors
from halftile.search.segments import Segment, Work


class NearestSearch:
    """Gathers each query's `k` best rows in `found`, as it is shown the segments in order."""

    def __init__(
        self,
        planner: Planner,
        work: Work,
        data: Sequence[Array],
        mask: Array | None = None,
        *,
        may_join: bool = True,
    ) -> None:
        self.found = empty_neighbors(len(work.queries), work.k)
        self._planner, self._work, self._mask = planner, work, mask
        self._call, self._queries = planner.call, work.queries
        self._data, self._rows = data, sum(map(len, data))
        self._may_join, self._self_join = may_join and mask is None, False

    def visit(self, segments: Sequence[Segment]) -> None:
        """Search consecutive segments, the largest first."""
        segments = [self._planner.coarsened(segment, self._work) for segment in segments]
        self._planner.prepare(segments, self._work)
        with self._call.zone("search"):
            first = segments[0]
            if len(self._queries) == self._rows and first.first_id == 0 and self._may_join:
                self._self_join = self._planner.joins_itself(first, self._work, self._data)
            if self._self_join:
                self._call.note("self-join")
                for segment in segments:
                    self._join(segment)
            else:
                self._meet(segments)

    def _meet(self, segments: Sequence[Segment]) -> None:
        call, asked = self._call, len(self._queries)
        seen, count = segments[0].first_id, sum(segment.shape[0] for segment in segments)
        for start, block, first_id in self._queries.blocks():
            distances, ids = (array[start : start + len(block)] for array in self.found)
            done = seen * asked + count * start
            progress = call.progress(done, count * len(block), self._rows * asked or 1)
            request = _core.NearestRequest(
                block,
                distances,
                ids,
                resume=seen > 0,
                first_query_id=first_id,
                mask=self._mask,
                caution=self._planner.options.caution,
            )
            call.count(_core.nearest(segments, request, threads=call.threads, progress=progress))

    def _join(self, segment: Segment) -> None:
        """The segment's rows meet each other, and then all the rows before them."""
        call, seen, count = self._call, segment.first_id, segment.shape[0]

        def request(rows: Array, start: int) -> _core.NearestRequest:
            distances, ids = (array[start : start + len(rows)] for array in self.found)
            return _core.NearestRequest(
                rows,
                distances,
                ids,
                first_query_id=start,
                finds_self=not self._queries.own,
                caution=self._planner.options.caution,
            )

        def meet(earlier: _core.NearestRequest | None, progress: Progress) -> None:
            own = request(segment.rows, seen)
            call.count(
                _core.self_join(segment, own, earlier, threads=call.threads, progress=progress)
            )

        # The work of a triangle grows as the square of its rows.
        linear = call.progress(seen**2, count**2, self._rows**2)
        meet(None, None if linear is None else lambda done: linear(done**2))
        for start, block, _ in self._queries.blocks(seen):
            done = seen**2 + count * (count + 2 * start)
            meet(request(block, start), call.progress(done, 2 * count * len(block), self._rows**2))

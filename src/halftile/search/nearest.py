"""The course of a top-k search, which `knn` and `Index.search` share."""

import math
from collections.abc import Sequence

from halftile import _core
from halftile.arrays import Array
from halftile.search.costs import row_bytes
from halftile.search.filters import Filter
from halftile.search.planner import Planner
from halftile.search.results import empty_neighbors
from halftile.search.segments import Segment, Work

_JOINED_PIECES = 3  # in the memory of one of `knn`'s, since a self-join holds more besides


class NearestSearch:
    """Gathers each query's `k` best rows in `found`, as it is shown the segments in order."""

    def __init__(
        self, planner: Planner, work: Work, data: Sequence[Array], mask: Array | None = None
    ) -> None:
        self.found = empty_neighbors(len(work.queries), work.k)
        self._planner, self._work, self._mask = planner, work, mask
        self._call, self._queries = planner.call, work.queries
        self._data, self._rows = data, sum(map(len, data))

    def visit(self, segments: Sequence[Segment]) -> None:
        """Search consecutive segments, the largest first."""
        segments = [self._planner.coarsened(segment, self._work) for segment in segments]
        self._planner.prepare(segments, self._work)
        first = segments[0]
        if self.joins(first, len(first.rows)):
            self.join(first.filter, first.rows, first.ids)
            self._meet([first], answered=len(first.rows))
            segments = segments[1:]
        if segments:
            self._meet(segments)

    def joins(self, segment: Segment, rows: int) -> bool:
        """Whether the data's first `rows` rows, which begin with this segment, should join."""
        is_open = len(self._queries) == self._rows and segment.first_id == 0 and self._mask is None
        return is_open and self._planner.joins_itself(segment, rows, self._work, self._data)

    def join(self, kernel: Filter, rows: Array, ids: Array | None = None) -> None:
        """The data's first rows meet each other."""
        call, options = self._call, self._planner.options
        distances, indices = (array[: len(rows)] for array in self.found)
        request = _core.NearestRequest(
            rows,
            distances,
            indices,
            first_query_id=0,
            finds_self=not self._queries.own,
            caution=options.caution,
        )
        room = options.piece_bytes / _JOINED_PIECES
        with call.zone("search"):
            counts = _core.self_join(
                kernel,
                self._planner.metric,
                request,
                piece_rows=math.ceil(room / row_bytes(kernel, rows.shape[1])),
                ids=ids,
                margin_width=options.margin_width,
                threads=call.threads,
                progress=call.progress(0, len(rows) ** 2, self._rows**2),
            )
        call.note("self-join")
        call.count(counts)

    def _meet(self, segments: Sequence[Segment], answered: int = 0) -> None:
        call, asked = self._call, len(self._queries)
        seen, count = segments[0].first_id, sum(segment.shape[0] for segment in segments)
        for start, block, first_id in self._queries.blocks(answered):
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
            with call.zone("search"):
                counts = _core.nearest(segments, request, threads=call.threads, progress=progress)
            call.count(counts)

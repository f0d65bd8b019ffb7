"""Some of an index's rows, with their ids, their metadata and their segments."""

import copy
import math
from collections.abc import Sequence

import numpy as np

from halftile.arrays import Array
from halftile.search.filters import Filter
from halftile.search.metadata import Columns
from halftile.search.planner import Planner
from halftile.search.queries import Queries
from halftile.search.segments import Segment, Work


class Part:
    """Rows that never change, with a segment for each set of filters that settings have asked for.

    The rows are numbered from `first`. Their `ids`, and their `ranks` in the order that users see,
    are None if they equal those numbers. A column that the part lacks has only missing cells.
    """

    __slots__ = ("_segments", "columns", "first", "forgone", "ids", "ranks", "rows")

    def __init__(
        self,
        rows: Array,
        first: int,
        ids: Array | None,
        ranks: Array | None = None,
        columns: Columns | None = None,
    ) -> None:
        self.rows, self.first, self.ids, self.ranks = rows, first, ids, ranks
        self.columns: Columns = columns or {}
        self.forgone = 0.0  # the seconds that a segment would have saved searches so far
        self._segments: dict[tuple[Filter, ...], Segment] = {}

    @property
    def numbers(self) -> slice:
        return slice(self.first, self.first + len(self.rows))

    @property
    def nbytes(self) -> int:
        held = self.rows, self.ids, self.ranks, *self.columns.values(), *self._segments.values()
        return sum(each.nbytes for each in held if each is not None)

    def all_ids(self) -> Array:
        return np.arange(self.first, self.numbers.stop) if self.ids is None else self.ids

    def all_ranks(self) -> Array:
        return np.arange(self.first, self.numbers.stop) if self.ranks is None else self.ranks

    def has_segment(self, planner: Planner) -> bool:
        return planner.filters in self._segments

    def segment(
        self, planner: Planner, only: Work | None = None, source: Array | None = None
    ) -> Segment:
        """The segment for the call's settings. Building it checks the rows' values.

        It is built for many searches, unless it will serve `only` one piece of work. A new part
        may get its rows' values from a `source`, in the same pass that rounds them.
        """
        candidates = planner.filters
        if candidates not in self._segments:
            # Later queries are taken to be like the rows.
            rows, copy_to = (self.rows, None) if source is None else (source, self.rows)
            own = Queries(planner.call.op, [rows], own=True)
            builder = copy.copy(planner)  # building narrows a planner's filters
            with planner.call.zone("build"):
                work = only or Work(own, repeats=math.inf)
                built = builder.build(lambda _: rows, self.first, work, copy_to)
                if self.ids is not None:
                    built.set_ids(self.ids)
            if only is None:
                builder.screen_early(built, Work(own))
            # Threads may race to build it. Any of their segments serves.
            self._segments.setdefault(candidates, built)
        return self._segments[candidates]


def joined(blocks: Sequence[Array]) -> Array:
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)

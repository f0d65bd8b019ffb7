"""An index's rows, in a few immutable parts of falling size."""

import math
from collections.abc import Sequence

import numpy as np

from halftile import _core
from halftile.arrays import Array
from halftile.search.call import SearchCall
from halftile.search.filters import Filter
from halftile.search.planner import Planner, Segment, Work
from halftile.search.queries import Queries


class Part:
    """Consecutive rows, with a segment for each set of filters that settings have asked for."""

    def __init__(self, rows: Array, first_id: int, metric: int) -> None:
        self.rows, self.first_id, self._metric = rows, first_id, metric
        self._segments: dict[tuple[Filter, ...], Segment] = {}

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes + sum(segment.nbytes for segment in list(self._segments.values()))

    def segment(self, call: SearchCall) -> Segment:
        """The segment for the call's settings. Building it checks the rows' values."""
        planner = Planner(call, self._metric, self.rows.shape[1])
        candidates = planner.filters
        if candidates not in self._segments:
            # Later queries are taken to be like the rows.
            own = Queries(call.op, [self.rows], own=True)
            with call.zone("build"):
                built = planner.build(
                    lambda _: self.rows, self.first_id, Work(own, repeats=math.inf)
                )
            planner.screen_early(built, Work(own))
            # Threads may race to build it. Any of their segments serves.
            self._segments.setdefault(candidates, built)
        return self._segments[candidates]


def joined(blocks: Sequence[Array]) -> Array:
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)


def extended(parts: Sequence[Part], rows: Array, metric: int) -> tuple[Part, ...]:
    """The parts with `rows` after them.

    The new rows absorb each earlier part that is not twice their size. So there are about log n
    parts, a row is rebuilt about log n times, and all are centred anew before the size doubles.
    """
    kept, blocks, count = list(parts), [rows], len(rows)
    while kept and len(kept[-1].rows) < min(2 * count, _core.MAX_SEGMENT_ROWS - count):
        blocks.insert(0, kept.pop().rows)
        count += len(blocks[0])
    merged, first_id = joined(blocks), sum(len(part.rows) for part in kept)
    for start in range(0, count, _core.MAX_SEGMENT_ROWS):
        kept.append(Part(merged[start : start + _core.MAX_SEGMENT_ROWS], first_id + start, metric))
    return tuple(kept)

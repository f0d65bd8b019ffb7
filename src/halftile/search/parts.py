"""An index's rows, in a few immutable parts of falling size."""

from collections.abc import Sequence

import numpy as np

from halftile import _core
from halftile.arrays import Array
from halftile.search import filters, screens
from halftile.search.call import SearchCall
from halftile.search.nearest import trial
from halftile.search.queries import Queries

# A screen waits for a search that repays it, unless it would take that search past its memory.
_LARGEST_LATE_SCREEN = 16 << 20


class Part:
    """Consecutive rows, with a segment for each set of filters that settings have asked for."""

    def __init__(self, rows: Array, first_id: int, metric: int) -> None:
        self.rows, self.first_id, self._metric = rows, first_id, metric
        self._built: dict[tuple[filters.Filter, ...], filters.Built] = {}

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes + sum(built.segment.nbytes for built in list(self._built.values()))

    def segment(self, call: SearchCall) -> _core.Segment:
        """The segment for the call's settings. Building it checks the rows' values."""
        ladder = filters.ladder(self.rows.shape[1], call.settings)
        built = self._built.get(ladder.filters)
        if built is None:
            # Threads may race to build it. Any of their segments serves.
            with call.zone("build"):
                builder = filters.Builder(ladder.filters, self._metric, call.threads)
                built = builder.build(lambda _: self.rows, self.first_id)
            if screens.size(built.segment) > _LARGEST_LATE_SCREEN:
                self._screen_now(call, built.segment)
            built = self._built.setdefault(ladder.filters, built)
        call.ran_on(built.segment.filter.name, ladder.note + built.reason)
        return built.segment

    def _screen_now(self, call: SearchCall, segment: _core.Segment) -> None:
        """For as many queries as there are rows, and like them."""
        own = Queries(call.op, [self.rows], own=True)
        screens.consider(call, segment, len(own), lambda: trial(call, segment, own, 10)[0])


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

"""What an index holds at one moment.

A change makes new `Contents`, which share nearly all their memory with the old. The index then
swaps one reference, so a change is whole or nothing, and searches take no lock.

The rows lie in a few parts of falling size, and are numbered through them. A removed row keeps its
number until its part is merged. Small additions go to the tail: a last part with room to grow.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from halftile import _core, config
from halftile.arrays import Array
from halftile.search import inputs
from halftile.search.ids import I64
from halftile.search.parts import Part, joined

# A merge takes in each earlier part that is not this many times its size. So there are about log n
# parts, a row is copied about log n times, and all are centred anew before the size doubles.
_GROWTH = 3
_MOST_REMOVED = 1 / 16  # of the rows. Beyond that share, all the parts are merged.
_TAIL_ROWS = 16, 1024  # between these, an eighth of the index


class _Room(NamedTuple):
    """The tail's memory. Rows beyond the tail's end belong to no one, and may be overwritten."""

    rows: Array
    ids: Array


_Version = tuple[_core.IdTable, int, int]  # a part's table, with how many rows and removals count


class Contents:
    """`like` is an array of no rows with the index's columns and dtype."""

    def __init__(
        self,
        like: Array,
        next_id: int = 0,
        parts: tuple[Part, ...] = (),
        versions: tuple[_Version, ...] = (),
        room: _Room | None = None,
        removed: int = 0,
    ) -> None:
        self.like, self.next_id, self.parts, self.removed = like, next_id, parts, removed
        self._versions, self._room = versions, room
        self.numbered = parts[-1].first + len(parts[-1].rows) if parts else 0  # removed rows too
        # Made on first use. A fork could leave the lock of Python 3.11's `cached_property` held.
        self._present: Array | None = None
        self._ids: Array | None = None
        self._numbers: Array | None = None

    def __len__(self) -> int:
        return self.numbered - self.removed

    @property
    def nbytes(self) -> int:
        tables = sum(table.nbytes for table, _, _ in self._versions)
        made = self._present, self._ids, self._numbers
        listed = sum(array.nbytes for array in made if array is not None and array.base is None)
        return tables + listed + sum(part.nbytes for part in self.parts)

    @property
    def tail(self) -> Part | None:
        return None if self._room is None else self.parts[-1]

    @property
    def present(self) -> Array | None:
        """By number, the rows that were not removed. None is all of them."""
        if self._present is None and self.removed:
            self._present = self._present_from(0)
        return self._present

    @property
    def ids(self) -> Array:
        if self._ids is None:
            every = joined([part.all_ids() for part in self.parts] or [np.empty(0, I64)])
            ids = every.view() if self.present is None else every[self.present]
            ids.flags.writeable = False
            self._ids = ids
        return self._ids

    def by_number(self, mask: Array) -> Array:
        """Turn a mask that follows `ids` into one that has the removed rows too."""
        if self.present is None:
            return mask
        if self._numbers is None:
            self._numbers = np.flatnonzero(self.present)
        return self.mask_of(self._numbers[mask])

    def mask_of(self, numbers: Array) -> Array:
        mask = np.zeros(self.numbered, bool)
        mask[numbers] = True
        return mask

    def find(self, ids: Array) -> tuple[Array, int]:
        """Each id's row number or else -1, and how many are present."""
        numbers = np.empty(len(ids), I64)
        return numbers, _core.find_ids(self._versions, ids, numbers)

    def take(self, numbers: Array) -> Array:
        """A copy of some rows."""
        rows = np.empty((len(numbers), self.like.shape[1]), self.like.dtype)
        for part in self.parts:
            (places,) = np.nonzero((numbers >= part.first) & (numbers < part.numbers.stop))
            for start, block in inputs.blocks(rows[: len(places)]):
                some = places[start : start + len(block)]
                rows[some] = part.rows[numbers[some] - part.first]
        return rows

    def rows(self) -> Array:
        """All the rows, in the order of `ids`. They are copied only if they are scattered."""
        if self.removed:
            return self._gathered(self.parts, self.present)[0]
        return joined([part.rows for part in self.parts] or [self.like])

    def without(self, ids: Array) -> "Contents":
        """These contents less any of the `ids`. Only an index's latest contents may be changed."""
        counts = _core.remove_ids(self._versions, ids)
        if sum(counts) == self.removed:
            return self
        versions = tuple([(v[0], v[1], n) for v, n in zip(self._versions, counts, strict=True)])
        return Contents(self.like, self.next_id, self.parts, versions, self._room, sum(counts))

    def extended(self, rows: Array, ids: Array | None) -> "Contents":
        """With `rows` at the end, which may be kept. Their ids are new, by default the next."""
        count = len(rows)
        if not count:
            return self
        if ids is None:
            next_id, are_numbers = self.next_id + count, self.next_id == self.numbered
            ids = np.arange(count) + self.next_id
        else:
            highest = ids.item() if count == 1 else int(ids.max())
            next_id, are_numbers = max(self.next_id, highest + 1), False

        tail, room = self.tail, self._room
        held = 0 if tail is None else len(tail.rows)
        capacity = min(max(len(self) // 8, _TAIL_ROWS[0]), _TAIL_ROWS[1])
        end = held + count
        if end > (capacity if room is None else len(room.ids)):
            return self._merged(self._absorbed_by(count), rows, ids, next_id)

        if tail is None or room is None:
            room = _Room(np.empty((capacity, rows.shape[1]), rows.dtype), np.empty(capacity, I64))
            kept, table, removed = len(self.parts), _core.IdTable(room.ids, 0, capacity), 0
        else:
            kept, (table, _, removed) = len(self.parts) - 1, self._versions[-1]
            are_numbers = are_numbers and tail.ids is None
        room.rows[held:end], room.ids[held:end] = rows, ids
        tail = Part(room.rows[:end], self.numbered - held, None if are_numbers else room.ids[:end])
        parts, versions = (
            (*self.parts[:kept], tail),
            (*self._versions[:kept], (table, end, removed)),
        )
        return Contents(self.like, next_id, parts, versions, room, self.removed)

    def tidied(self) -> "Contents":
        """The same rows, merged if the removed ones have become a burden."""
        return self.only(self.present) if self.removed > _MOST_REMOVED * self.numbered else self

    def only(self, allowed: Array | None) -> "Contents":
        """A merged copy of the rows that are `allowed`, by number."""
        return Contents(self.like, self.next_id).sealed(*self._gathered(self.parts, allowed))

    def sealed(self, rows: Array, ids: Array | None) -> "Contents":
        """With `rows` and `ids` themselves as further parts, and the same `next_id`."""
        parts, versions = list(self.parts), list(self._versions)
        for start in range(0, len(rows), _core.MAX_SEGMENT_ROWS):
            some, first = slice(start, start + _core.MAX_SEGMENT_ROWS), self.numbered + start
            own = None if ids is None or _count_from(first, ids[some]) else ids[some]
            parts.append(Part(rows[some], first, own))
            count = len(parts[-1].rows)
            versions.append((_core.IdTable(own, first, count), count, 0))
        return Contents(self.like, self.next_id, tuple(parts), tuple(versions), None, self.removed)

    def _present_from(self, at: int) -> Array:
        """`present`, for the rows from one part on."""
        first = self.parts[at].first
        present = np.ones(self.numbered - first, bool)
        for part, version in zip(self.parts[at:], self._versions[at:], strict=True):
            _core.clear_removed(version, present[part.first - first : part.numbers.stop - first])
        return present

    def _absorbed_by(self, count: int) -> int:
        """The first of the parts that so many new rows are merged with."""
        at = len(self.parts)
        for part, (_, rows, removed) in zip(self.parts[::-1], self._versions[::-1], strict=True):
            is_large = rows - removed >= min(_GROWTH * count, _core.MAX_SEGMENT_ROWS - count)
            if is_large and part is not self.tail:
                break
            at, count = at - 1, count + rows - removed
        return at

    def _merged(self, at: int, rows: Array, ids: Array, next_id: int) -> "Contents":
        versions = self._versions[:at]
        removed = sum(version[2] for version in versions)
        kept = Contents(self.like, next_id, self.parts[:at], versions, None, removed)
        if at == len(self.parts):
            return kept.sealed(rows, ids.copy())
        present = self._present_from(at) if removed < self.removed else None
        merged, old_ids = self._gathered(self.parts[at:], present, spare=len(rows))
        merged[len(old_ids) :] = rows
        return kept.sealed(merged, np.concatenate([old_ids, ids]))

    def _gathered(
        self, parts: Sequence[Part], allowed: Array | None, spare: int = 0
    ) -> tuple[Array, Array]:
        """Copy the rows and ids of consecutive parts. `allowed` starts at the first of them."""
        total = sum(len(p.rows) for p in parts) if allowed is None else np.count_nonzero(allowed)
        rows = np.empty((total + spare, self.like.shape[1]), self.like.dtype)
        ids, done, threads = np.empty(total, I64), 0, config.current().thread_count()
        for part in parts:
            if allowed is None:
                picks = np.arange(len(part.rows))
            else:
                picks = np.flatnonzero(allowed[part.first - parts[0].first :][: len(part.rows)])
            if len(picks):
                to, done = slice(done, done + len(picks)), done + len(picks)
                _core.gather_rows(part.rows, picks, rows[to], threads)
                ids[to] = part.first + picks if part.ids is None else part.ids[picks]
        return rows, ids


def _count_from(first: int, ids: Array) -> bool:
    """Whether different ids are `first` and the numbers after it, in order."""
    spans = ids[0] == first and ids[-1] == first + len(ids) - 1
    return bool(spans and (ids[1:] > ids[:-1]).all())

"""What an index holds at one moment.

A change makes new `Contents`, which share nearly all their memory with the old. The index then
swaps one reference, so a change is whole or nothing, and searches take no lock.

The rows lie in a few parts of falling size, and are numbered through them. Small additions go to
the tail: a last part with room to grow. A removed row becomes a tombstone, which keeps its number
until its part is merged. A compaction merges all the parts.

Users see the rows in the order of their ranks. A row's rank is its number, unless it has replaced
an earlier row, whose rank it then takes. A merge sorts its rows by rank, so without tombstones the
two orders are the same.
"""

import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from halftile import _core, config
from halftile.arrays import Array
from halftile.search import metadata
from halftile.search.ids import I64
from halftile.search.metadata import Column, Columns, Condition, Types
from halftile.search.parts import Part, joined

# A merge takes in each earlier part that is not this many times its size. So there are about log n
# parts, a row is copied about log n times, and all are centred anew before the size doubles.
_GROWTH = 3
_MOST_TOMBSTONES = 1 / 16  # of the rows. Beyond that share comes a compaction.
_TAIL_ROWS = 16, 1024  # between these, an eighth of the index
_TOMBSTONES = operator.attrgetter("tombstones")


class _Room(NamedTuple):
    """The tail's memory. Rows beyond the tail's end belong to no one, and may be overwritten."""

    rows: Array
    ids: Array
    ranks: Array


class Contents:
    """`like` is an array of no rows with the index's columns and dtype.

    `types` has every column of the metadata.
    """

    def __init__(
        self,
        like: Array,
        types: Types,
        next_id: int,
        parts: tuple[Part, ...] = (),
        versions: Sequence[_core.IdTableVersion] = (),
        room: _Room | None = None,
    ) -> None:
        self.like, self.types, self.next_id, self.parts = like, types, next_id, parts
        self._versions, self._room = versions, room
        self.tombstones = sum(map(_TOMBSTONES, versions))
        self.numbered = parts[-1].first + len(parts[-1].rows) if parts else 0  # tombstones too
        # Made on first use. A fork could leave the lock of Python 3.11's `cached_property` held.
        self._present: Array | None = None
        self._ids: Array | None = None
        self._numbers: Array | None = None

    def __len__(self) -> int:
        return self.numbered - self.tombstones

    @property
    def nbytes(self) -> int:
        tables = sum(version.table.nbytes for version in self._versions)
        made = self._present, self._ids, self._numbers
        listed = sum(array.nbytes for array in made if array is not None and array.base is None)
        return tables + listed + sum(part.nbytes for part in self.parts)

    @property
    def tail(self) -> Part | None:
        return None if self._room is None else self.parts[-1]

    @property
    def present(self) -> Array | None:
        """By number, the rows that are not tombstones. None is all of them."""
        if self._present is None and self.tombstones:
            self._present = self._present_from(0)
        return self._present

    @property
    def numbers(self) -> Array:
        """Those of the present rows, in the order that users see."""
        if self.present is None:
            return np.arange(self.numbered)
        if self._numbers is None:
            self._numbers = _by_rank(self.parts, np.flatnonzero(self.present))[0]
        return self._numbers

    @property
    def ids(self) -> Array:
        if self._ids is None:
            every = joined([part.all_ids() for part in self.parts] or [np.empty(0, I64)])
            ids = every[self.numbers] if self.tombstones else every.view()
            ids.flags.writeable = False
            self._ids = ids
        return self._ids

    def by_number(self, mask: Array) -> Array:
        """Turn a mask that follows `ids` into one that has the tombstones too."""
        return self.mask_of(self.numbers[mask]) if self.tombstones else mask

    def mask_of(self, numbers: Array) -> Array:
        mask = np.zeros(self.numbered, bool)
        mask[numbers] = True
        return mask

    def meeting(self, condition: Condition) -> Array:
        """By number, the present rows that meet a condition."""
        mask = np.zeros(self.numbered, bool)
        for part in self.parts:
            condition.mark(part.columns.get(condition.name), mask[part.numbers])
        if self.present is not None:
            mask &= self.present
        return mask

    def find(self, ids: Array) -> tuple[Array, int]:
        """Each id's row number or else -1, and how many are present."""
        numbers = np.empty(len(ids), I64)
        return numbers, _core.find_ids(self._versions, ids, numbers)

    def take(self, numbers: Array) -> Array:
        """A copy of some rows."""
        return self._rows_of(_shares(self.parts, numbers), len(numbers))

    def ids_of(self, numbers: Array) -> Array:
        return _ids_of(_shares(self.parts, numbers), numbers)

    def columns_of(self, numbers: Array) -> Columns:
        """A copy of some rows' metadata."""
        shares = _shares(self.parts, numbers) if self.types else []
        return self._columns_of(shares, len(numbers))

    def rows(self) -> Array:
        """All the rows, in the order of `ids`. They are copied only if they are scattered."""
        if self.tombstones:
            return self.take(self.numbers)
        return joined([part.rows for part in self.parts] or [self.like])

    def without(self, ids: Array) -> "Contents":
        """These contents less any of the `ids`. Only an index's latest contents may be changed."""
        versions = _core.remove_ids(self._versions, ids)
        less = Contents(self.like, self.types, self.next_id, self.parts, versions, self._room)
        return self if less.tombstones == self.tombstones else less

    def retyped(self, types: Types) -> "Contents":
        """With further columns, or with types for those that had none."""
        return Contents(self.like, types, self.next_id, self.parts, self._versions, self._room)

    def upserted(self, rows: Array, ids: Array, columns: Columns) -> "Contents":
        """With `rows` in the places of any that have their ids, and the others at the end."""
        numbers, present = self.find(ids)
        if not present:
            return self.extended(rows, ids, columns)
        ranks, last = numbers, _highest(numbers)
        if ranked := [p for p in self.parts if p.ranks is not None and p.first <= last]:
            for part, picks, places in _shares(ranked, numbers):
                ranks[places] = part.all_ranks()[picks]
        if present < len(ids):
            (new,) = np.nonzero(ranks < 0)
            ranks[new] = self.numbered + new
        return self.without(ids).extended(rows, ids, columns, ranks)

    def extended(
        self, rows: Array, ids: Array | None, columns: Columns, ranks: Array | None = None
    ) -> "Contents":
        """With further `rows`, which may be kept. Their ids are new, by default the next."""
        count = len(rows)
        if not count:
            return self
        if ids is None:
            next_id, are_numbers = self.next_id + count, self.next_id == self.numbered
            ids = np.arange(self.next_id, next_id, dtype=I64)
        else:
            next_id, are_numbers = max(self.next_id, _highest(ids) + 1), False

        tail, room = self.tail, self._room
        held = 0 if tail is None else len(tail.rows)
        if room is None:
            capacity = min(max(len(self) // 8, _TAIL_ROWS[0]), _TAIL_ROWS[1])
        else:
            capacity = len(room.ids)
        end, first = held + count, self.numbered - held
        if end > capacity:
            new = Part(rows, self.numbered, ids.copy(), ranks, columns)
            return self._merged(self._absorbed_by(count), new, next_id)

        if tail is None or room is None:
            spare = np.empty((capacity, rows.shape[1]), rows.dtype)
            room = _Room(spare, np.empty(capacity, I64), np.empty(capacity, I64))
            kept, table, tombstones = len(self.parts), _core.IdTable(room.ids, 0, capacity), 0
        else:
            kept, latest = len(self.parts) - 1, self._versions[-1]
            table, tombstones = latest.table, latest.tombstones
            are_numbers = are_numbers and tail.ids is None
            if self.types:
                columns = metadata.concatenated(tail.columns, held, columns, count)
        room.rows[held:end], room.ids[held:end] = rows, ids
        if ranks is not None and (tail is None or tail.ranks is None):
            room.ranks[:held] = np.arange(first, first + held)
        elif ranks is None and tail is not None and tail.ranks is not None:
            ranks = np.arange(first + held, first + end)
        if ranks is not None:
            room.ranks[held:end], ranks = ranks, room.ranks[:end]
        tail = Part(room.rows[:end], first, None if are_numbers else room.ids[:end], ranks, columns)
        version = _core.IdTableVersion(table, rows=end, tombstones=tombstones)
        parts, versions = (*self.parts[:kept], tail), (*self._versions[:kept], version)
        return Contents(self.like, self.types, next_id, parts, versions, room)

    @property
    def needs_compaction(self) -> bool:
        return self.tombstones > _MOST_TOMBSTONES * self.numbered

    def compacted(self) -> "Contents":
        """The same rows in one part, without tombstones."""
        empty = Contents(self.like, self.types, self.next_id)
        return empty.sealed(self._gathered(self.parts, self.numbers, 0))

    def only(self, allowed: Array) -> "Contents":
        """A copy of the rows that are `allowed`, by number, without their metadata."""
        numbers = np.flatnonzero(allowed)
        copy = Part(self.take(numbers), 0, self.ids_of(numbers))
        return Contents(self.like, {}, self.next_id).sealed(copy)

    def sealed(self, new: Part) -> "Contents":
        """With `new` itself after the parts, cut up if it is too long for one segment."""
        parts, versions = list(self.parts), list(self._versions)
        for start in range(0, len(new.rows), _core.MAX_SEGMENT_ROWS):
            some, first = slice(start, start + _core.MAX_SEGMENT_ROWS), new.first + start
            ids = None if new.ids is None or _count_from(first, new.ids[some]) else new.ids[some]
            ranks = None if new.ranks is None else new.ranks[some]
            parts.append(
                Part(new.rows[some], first, ids, ranks, metadata.selected(new.columns, some))
            )
            count = len(parts[-1].rows)
            table = _core.IdTable(ids, first, count)
            versions.append(_core.IdTableVersion(table, rows=count, tombstones=0))
        return Contents(self.like, self.types, self.next_id, tuple(parts), versions)

    def _present_from(self, at: int) -> Array:
        """`present`, for the rows from one part on."""
        first = self.parts[at].first
        present = np.ones(self.numbered - first, bool)
        for part, version in zip(self.parts[at:], self._versions[at:], strict=True):
            version.clear_tombstones(present[part.first - first : part.numbers.stop - first])
        return present

    def _absorbed_by(self, count: int) -> int:
        """The first of the parts that so many new rows are merged with."""
        at = len(self.parts)
        for part, version in zip(self.parts[::-1], self._versions[::-1], strict=True):
            rows = version.rows - version.tombstones
            is_large = rows >= min(_GROWTH * count, _core.MAX_SEGMENT_ROWS - count)
            if is_large and part is not self.tail:
                break
            at, count = at - 1, count + rows
        return at

    def _merged(self, at: int, new: Part, next_id: int) -> "Contents":
        """With one part in place of `new` and of those from `at` on."""
        kept = Contents(self.like, self.types, next_id, self.parts[:at], self._versions[:at])
        if at == len(self.parts):
            return kept.sealed(new)
        parts, first = (*self.parts[at:], new), kept.numbered
        present = np.append(self._present_from(at), np.ones(len(new.rows), bool))
        numbers, ranks = _by_rank(parts, first + np.flatnonzero(present))
        merged = self._gathered(parts, numbers, first)
        if ranks[0] < first:  # Some have replaced rows of the earlier parts, and keep those places.
            merged.ranks = np.where(ranks < first, ranks, merged.all_ranks())
        return kept.sealed(merged)

    def _gathered(self, parts: Sequence[Part], numbers: Array, first: int) -> Part:
        shares, count = _shares(parts, numbers), len(numbers)
        rows, columns = self._rows_of(shares, count), self._columns_of(shares, count)
        return Part(rows, first, _ids_of(shares, numbers), None, columns)

    def _rows_of(self, shares: Sequence["_Share"], count: int) -> Array:
        rows = np.empty((count, self.like.shape[1]), self.like.dtype)
        threads = config.current().search_thread_count()
        for part, picks, places in shares:
            _core.gather_rows(part.rows, picks=picks, out=rows, places=places, threads=threads)
        return rows

    def _columns_of(self, shares: Sequence["_Share"], count: int) -> Columns:
        columns: dict[str, Column | None] = dict.fromkeys(self.types)
        for name, dtype in self.types.items():
            if dtype is None:
                continue
            column = columns[name] = Column.missing(dtype, count)
            for part, picks, places in shares:
                if held := part.columns.get(name):
                    column.values[places] = held.values[picks]
                    column.present[places] = held.present[picks]
        return columns


class _Share(NamedTuple):
    """Those of a list of row numbers that lie in one part."""

    part: Part
    picks: Array  # their places in the part
    places: Array  # and in the list


def _shares(parts: Sequence[Part], numbers: Array) -> list[_Share]:
    shares = []
    for part in parts:
        (places,) = np.nonzero((numbers >= part.first) & (numbers < part.first + len(part.rows)))
        if len(places):
            shares.append(_Share(part, numbers[places] - part.first, places))
    return shares


def _ids_of(shares: Sequence[_Share], numbers: Array) -> Array:
    ids = numbers.copy()
    for part, picks, places in shares:
        if part.ids is not None:
            ids[places] = part.ids[picks]
    return ids


def _by_rank(parts: Sequence[Part], numbers: Array) -> tuple[Array, Array]:
    """Sort some rising numbers of consecutive parts by their ranks, and return those too."""
    if all(part.ranks is None for part in parts):
        return numbers, numbers
    ranks = joined([part.all_ranks() for part in parts])[numbers - parts[0].first]
    order = np.argsort(ranks, kind="stable")  # which is quick where most are in order
    return numbers[order], ranks[order]


def _highest(values: Array) -> int:
    """For one value, `max` would be a tenth of a change's time."""
    return int(values.item() if len(values) == 1 else values.max())


def _count_from(first: int, ids: Array) -> bool:
    """Whether different ids are `first` and the numbers after it, in order."""
    spans = ids[0] == first and ids[-1] == first + len(ids) - 1
    return bool(spans and (ids[1:] > ids[:-1]).all())

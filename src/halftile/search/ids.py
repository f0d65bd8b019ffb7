"""Ids as users give them, and as the core takes them."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from halftile import _core
from halftile.arrays import Array, require_order, view_of
from halftile.system import require_memory

I64 = np.dtype(np.int64)
LOWEST, HIGHEST = -(2**63), 2**63 - 1
PADDING_ID = -1  # in the places of a result that have no row

_UNCHECKED_IDS = 1 << 20  # so few that asking for the free memory would cost more than they do


def is_whole(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def as_ids(op: str, name: str, value: Any) -> Array:
    """Dense int64 values, which may be the caller's own, from one id or any collection of them."""
    if is_whole(value):
        return _from_items(op, name, [value])
    if isinstance(value, range):
        return _from_range(op, name, value)
    if not hasattr(value, "__array__") and not hasattr(value, "__dlpack__"):
        if isinstance(value, str | bytes) or not isinstance(value, Iterable):
            raise TypeError(f"{op}: {name} must be whole numbers, got {value!r}")
        # NumPy would make floats of a list that mixes negative ids with very large ones.
        return _from_items(op, name, list(value))
    array = view_of(value, op, name)
    if array.ndim > 1:
        raise ValueError(f"{op}: {name} has shape {array.shape}; pass {name}.ravel()")
    if array.dtype.kind == "i" or (array.dtype.kind == "u" and array.max(initial=0) <= HIGHEST):
        return np.require(array.reshape(-1), I64, ["C", "A"])
    if array.dtype.kind in "mM":  # whose items may be integers
        raise TypeError(f"{op}: {name} is {array.dtype}; it must be whole numbers")
    return _from_items(op, name, array.reshape(-1).tolist())


def _length(ids: range) -> int:
    """Which `len` refuses to give above 2**63."""
    return (ids[-1] - ids[0]) // ids.step + 1 if ids else 0


def _from_range(op: str, name: str, ids: range) -> Array:
    if (count := _length(ids)) <= 2:
        return _from_items(op, name, list(ids))
    _from_items(op, name, [ids[0], ids[-1]])
    if count > _UNCHECKED_IDS:
        require_memory(16 * count, f"{op}: {name}, which has {count:,} values,", "pass fewer")
    return np.arange(count) * ids.step + ids.start  # A product may wrap, and the sum wraps back.


def _from_items(op: str, name: str, items: list[Any]) -> Array:
    if not set(map(type, items)) <= {int}:
        for item in items:
            if not is_whole(item):
                raise TypeError(f"{op}: {name} has {item!r}; an id must be an integer")
        items = list(map(int, items))
    try:
        return np.array(items, I64)
    except OverflowError:
        item = next(item for item in items if not LOWEST <= item <= HIGHEST)
        raise ValueError(f"{op}: {name} has {item}, which int64 cannot hold") from None


def for_rows(op: str, value: Any, rows: int) -> Array:
    """A different id for each of so many rows."""
    require_order(value, op, "ids")
    if isinstance(value, range):
        _check_count(op, _length(value), rows)
    elif (
        isinstance(value, Iterator) and len(value := list(itertools.islice(value, rows + 1))) > rows
    ):
        raise ValueError(f"{op}: there are more ids than the {rows} rows; give one id a row")
    ids = as_ids(op, "ids", value)
    _check_count(op, len(ids), rows)
    if (twice := repeated(ids)) is not None:
        raise ValueError(f"{op}: ids has {twice} more than once; each row needs its own id")
    return ids


def _check_count(op: str, ids: int, rows: int) -> None:
    if ids != rows:
        raise ValueError(f"{op}: there are {ids} ids for {rows} rows; give one id a row")


def repeated(ids: Array) -> int | None:
    """The lowest id that comes more than once."""
    if len(ids) < 2 or (ids[1:] > ids[:-1]).all():
        return None
    ordered = np.sort(ids)
    twice = ordered[1:][ordered[1:] == ordered[:-1]]
    return int(twice[0]) if len(twice) else None


def places_in(ids: Array, wanted: Array) -> Array:
    """Where each of the `wanted` is among the `ids`, or -1."""
    places = np.full(wanted.shape, -1, I64)
    if len(ids):
        table = _core.IdTableVersion(_core.IdTable(ids, 0, len(ids)), rows=len(ids), tombstones=0)
        _core.find_ids([table], wanted.reshape(-1), places.reshape(-1))
    return places

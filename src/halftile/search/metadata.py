"""The columns that an index keeps beside its rows, and the conditions that select rows by them.

A column holds strings, int64, float64 or booleans, and any cell may be missing. Users give a
missing cell as None or NaN. A column has no type until it has had a value, and is None until then.
"""

import itertools
import sys
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from halftile.arrays import F64, Array, Dtype, require_order
from halftile.search import frames
from halftile.search.ids import HIGHEST, I64, LOWEST

TEXT, BOOL = np.dtype(object), np.dtype(bool)
TYPE_NAMES = {TEXT: "string", I64: "int64", F64: "float64", BOOL: "bool"}

_CELL_TYPES = (  # bool is an int, so it comes first
    ((bool, np.bool_), BOOL),
    ((int, np.integer), I64),
    ((float, np.floating), F64),
    ((str,), TEXT),
)


class _Lookup(NamedTuple):
    """A column's values in sorted order, so that a condition costs only as much as it selects."""

    keys: Array
    places: Array
    codes: dict[str, int]  # the key of each string


class Column:
    """Cells that never change. Where one is not `present`, its value is empty or zero."""

    __slots__ = ("_lookup", "present", "values")

    def __init__(self, values: Array, present: Array) -> None:
        self.values, self.present = values, present
        self._lookup: _Lookup | None = None

    @classmethod
    def missing(cls, dtype: Dtype, count: int) -> "Column":
        return cls(np.full(count, "" if dtype == TEXT else 0, dtype), np.zeros(count, bool))

    def __getitem__(self, places: Array | slice) -> "Column":
        return Column(self.values[places], self.present[places])

    @property
    def dtype(self) -> Dtype:
        return self.values.dtype

    @property
    def nbytes(self) -> int:
        texts = sum(map(sys.getsizeof, self.values)) if self.dtype == TEXT else 0
        lookup = sum(map(sys.getsizeof, self._lookup or ()))
        return self.values.nbytes + self.present.nbytes + texts + lookup

    def to_array(self) -> Array:
        """As users get it. A missing float is NaN, and any other missing cell is None."""
        if self.present.all():
            return self.values.copy()
        cells = self.values.astype(F64 if self.dtype == F64 else object)
        cells[~self.present] = None
        return cells

    def places_of(self, wanted: Array) -> Array:
        """Of the cells that hold any of some values, which have the column's type."""
        if self._lookup is None:
            self._lookup = self._sorted()
        keys, places, codes = self._lookup
        if self.dtype == TEXT:
            wanted = np.array([codes.get(text, -1) for text in wanted], I64)
        wanted = np.unique(wanted)
        starts, ends = keys.searchsorted(wanted, "left"), keys.searchsorted(wanted, "right")
        if len(wanted) == 1:
            return places[starts[0] : ends[0]]
        counts = ends - starts
        found: Array = places[np.repeat(ends - counts.cumsum(), counts) + np.arange(counts.sum())]
        return found

    def _sorted(self) -> _Lookup:
        places = np.flatnonzero(self.present)
        keys, codes = self.values[places], dict[str, int]()
        if self.dtype == TEXT:
            keys = np.fromiter(map(codes.setdefault, keys, itertools.count()), I64, len(keys))
        order = np.argsort(keys, kind="stable")
        return _Lookup(keys[order], places[order], codes)


Columns = Mapping[str, Column | None]  # by name
Types = Mapping[str, Dtype | None]


class Condition(NamedTuple):
    """That a column's cell is one of some values."""

    name: str
    values: Array
    allows_missing: bool

    def mark(self, column: Column | None, mask: Array) -> None:
        """Set the entries of the cells that meet it. Without a column, all are missing."""
        if self.allows_missing:
            mask |= True if column is None else ~column.present
        if column is not None:
            mask[column.places_of(self.values)] = True


def as_columns(op: str, metadata: Any, rows: int) -> Columns:
    """Copy the columns of a mapping or a data frame. A single value stands for every row."""
    if metadata is None:
        return {}
    items = metadata.items() if isinstance(metadata, Mapping) else frames.columns_of(metadata)
    if items is None:
        raise TypeError(
            f"{op}: metadata is a {type(metadata).__name__}; it must be a data frame, or a dict "
            "with a list of cells for each column"
        )
    columns: dict[str, Column | None] = {}
    for name, cells in items:
        if not isinstance(name, str):
            raise TypeError(f"{op}: metadata has a column named {name!r}; a name is a string")
        if name in columns:
            raise ValueError(f"{op}: metadata has two columns named {name!r}")
        place = f"metadata[{name!r}]"
        if _is_one_cell(cells):
            column = as_column(op, place, [cells])
            columns[name] = None if column is None else column[np.zeros(rows, I64)]
            continue
        require_order(cells, op, place)
        if hasattr(cells, "__len__"):
            count = len(cells)
        else:
            count = len(cells := list(itertools.islice(cells, rows + 1)))
        if count != rows:
            raise ValueError(f"{op}: {place} has {count} cells for {rows} rows; give one a row")
        columns[name] = as_column(op, place, cells)
    return columns


def as_column(op: str, place: str, given: Any) -> Column | None:
    """A copy of some cells, or None if all are missing."""
    cells = frames.cells_of(given)
    if isinstance(cells, np.ndarray):
        if cells.ndim != 1:
            raise ValueError(f"{op}: {place} has shape {cells.shape}; it must be one-dimensional")
        if cells.dtype.kind in "mM":  # whose items may be integers
            raise _unsupported(op, place, str(cells.dtype))
        dtype = {"b": BOOL, "i": I64, "f": F64}.get(cells.dtype.kind)
        if dtype is not None and cells.itemsize <= 8:
            present = cells == cells
            values = np.where(present, cells, False).astype(dtype)
            return Column(values, present) if present.any() else None
        cells = cells.tolist()
    return _from_items(op, place, cells)


def _from_items(op: str, place: str, cells: list[Any]) -> Column | None:
    is_present = [not _is_missing(cell) for cell in cells]
    items = list(itertools.compress(cells, is_present))
    dtypes = {_dtype_of(op, place, kind) for kind in set(map(type, items))}
    if not dtypes:
        return None
    if len(dtypes) > 1 and dtypes != {I64, F64}:
        mixed = " and ".join(sorted(TYPE_NAMES[dtype] for dtype in dtypes))
        raise TypeError(f"{op}: {place} mixes {mixed} values; a column has one type")
    dtype = F64 if F64 in dtypes else dtypes.pop()
    if dtype == TEXT:
        items = list(map(str.__str__, items))  # the plain string, of NumPy's or of an enum's
    elif dtype != BOOL:
        for item in items:
            if isinstance(item, int | np.integer) and not _holds(dtype, int(item)):
                raise ValueError(
                    f"{op}: {place} has {item}, which {dtype} cannot hold exactly; pass strings"
                )
    column = Column.missing(dtype, len(cells))
    column.present[:] = is_present
    column.values[column.present] = np.array(items, dtype)
    return column


def joined_types(op: str, types: Types, new: Columns) -> tuple[Types, Columns]:
    """An index's types once it has the `new` cells, and those cells in those types."""
    joined, columns = dict(types), dict(new)
    for name, column in new.items():
        dtype = joined.setdefault(name, None)
        if column is None or (dtype is not None and dtype == column.dtype):
            continue
        if dtype is None:
            joined[name] = column.dtype
            continue
        values, is_exact = _converted(op, f"metadata[{name!r}]", column.values, dtype)
        if not is_exact.all():
            raise ValueError(
                f"{op}: metadata[{name!r}] has {column.values[~is_exact][0]}, which the index's "
                f"{dtype} column cannot hold exactly"
            )
        columns[name] = Column(values, column.present)
    return joined, columns


def as_conditions(op: str, where: Any, types: Types) -> list[Condition]:
    if not isinstance(where, Mapping):
        raise TypeError(
            f"{op}: where is {where!r}; it must be a dict with a value or a list of values for "
            "each column"
        )
    conditions = []
    for name, wanted in where.items():
        if name not in types:
            known = ", ".join(map(repr, types)) or "none"
            raise KeyError(f"{op}: where has the column {name!r}, but the index has {known}")
        place, dtype = f"where[{name!r}]", types[name]
        cells = [wanted] if _is_one_cell(wanted) else frames.cells_of(wanted)
        column = as_column(op, place, cells)
        if column is None:
            conditions.append(Condition(name, np.empty(0, dtype), len(cells) > 0))
            continue
        values = column.values[column.present]
        if dtype is not None and dtype != values.dtype:
            values, is_exact = _converted(op, place, values, dtype)
            values = values[is_exact]
        conditions.append(Condition(name, values, not column.present.all()))
    return conditions


def concatenated(first: Columns, first_rows: int, second: Columns, second_rows: int) -> Columns:
    columns = {}
    for name in {**first, **second}:
        a, b = first.get(name), second.get(name)
        if typed := a or b:
            a = a or Column.missing(typed.dtype, first_rows)
            b = b or Column.missing(typed.dtype, second_rows)
            values, present = (a.values, b.values), (a.present, b.present)
            columns[name] = Column(np.concatenate(values), np.concatenate(present))
    return columns


def selected(columns: Columns, places: Array | slice) -> Columns:
    return {name: column[places] for name, column in columns.items() if column is not None}


def _converted(op: str, place: str, values: Array, dtype: Dtype) -> tuple[Array, Array]:
    """Integers as floats or the reverse, and which of them are unchanged by it."""
    if {values.dtype, dtype} != {I64, F64}:
        raise TypeError(
            f"{op}: {place} has {TYPE_NAMES[values.dtype]} values, but the index's column is "
            f"{TYPE_NAMES[dtype]}"
        )
    with np.errstate(invalid="ignore"):
        converted = values.astype(dtype)
        in_range = np.abs(values.astype(F64)) < 2.0**63  # beyond it, a cast depends on the CPU
        return converted, in_range & (converted.astype(values.dtype) == values)


def _holds(dtype: Dtype, value: int) -> bool:
    return LOWEST <= value <= HIGHEST and (dtype == I64 or int(float(value)) == value)


def _is_one_cell(value: Any) -> bool:
    return isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable)


def _is_missing(cell: Any) -> bool:
    return cell is None or (isinstance(cell, float | np.floating) and cell != cell)


def _dtype_of(op: str, place: str, kind: type) -> Dtype:
    for kinds, dtype in _CELL_TYPES:
        if issubclass(kind, kinds) and not issubclass(kind, np.timedelta64):
            return dtype
    raise _unsupported(op, place, kind.__name__)


def _unsupported(op: str, place: str, kind: str) -> TypeError:
    return TypeError(
        f"{op}: {place} has a value of type {kind}; a cell is a string, an integer, a float, a "
        "bool or None"
    )

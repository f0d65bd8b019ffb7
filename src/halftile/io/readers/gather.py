"""Collect a table's vectors and labels as its blocks of rows arrive."""

import datetime
import decimal
import json
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from halftile.arrays import F64, Array
from halftile.io.errors import CommandError
from halftile.io.readers.vectors import Choice, Labels, ModelRecord, NoRows, Vectors
from halftile.system import require_memory

TOO_LARGE = "save it as .npy, which is read in place"
NAME_THE_ENCODING = "name the file's encoding, as in --encoding cp1252"
SURROGATE = re.compile("[\ud800-\udfff]")  # Bytes that do not decode become these too.

_MEMORY_STEP = 1 << 26
_PLAIN_TYPES = (str, int, float, decimal.Decimal, datetime.date, datetime.time, datetime.timedelta)


class Block(NamedTuple):
    """Some rows of a table.

    Attributes
    ----------
    cells : callable
        Given a column's place, returns its cells as a list, or as a NumPy or Arrow array.
    blame : callable
        Given a row of the block, a column's place and a fault, returns the error to raise.
    """

    cells: Callable[[int], Any]
    blame: Callable[[int, int, str], CommandError]


class Table(NamedTuple):
    """An open file whose columns have titles.

    Attributes
    ----------
    titles : sequence of str
    kinds : sequence of str
        What each column holds: one of the kinds in `columns`, or else any description.
    blocks : callable
        Given the places of the columns that are wanted, yields the rows.
    length : int or None
        The number of rows, if it is known beforehand.
    id_column : str or None
        The column that the file itself gives as that of the names.
    model : ModelRecord or None
        The model that the file gives as the maker of its vectors.
    """

    titles: Sequence[str]
    kinds: Sequence[str]
    blocks: Callable[[Sequence[int]], Iterator[Block]]
    length: int | None = None
    id_column: str | None = None
    model: ModelRecord | None = None


class RowGatherer:
    """A matrix that grows in place, where a list of blocks would have to be copied at the end."""

    def __init__(self, path: Path) -> None:
        self._path, self._bytes = path, bytearray()
        self._dtype, self._count = F64, 0

    def add(self, rows: Array) -> None:
        """Append rows. If their types differ, all become float64."""
        if not self._count:
            self._dtype = rows.dtype
        elif self._dtype not in (rows.dtype, F64):
            earlier, self._bytes, self._count = self.finish(), bytearray(), 0
            self.add(earlier.astype(F64))
        nbytes = rows.size * self._dtype.itemsize
        if (len(self._bytes) + nbytes) // _MEMORY_STEP > len(self._bytes) // _MEMORY_STEP:
            what = f"{self._path}, beyond row {self._count:,},"
            require_memory(nbytes + 2 * _MEMORY_STEP, what, TOO_LARGE)
        self._bytes += np.ascontiguousarray(rows, self._dtype).view(np.uint8).data
        self._count += len(rows)

    def finish(self) -> Array:
        """Return all the rows."""
        if not self._count:
            raise NoRows(f"{self._path} has no rows")
        return np.frombuffer(self._bytes, self._dtype).reshape(self._count, -1)


class LabelGatherer:
    """The cells of the column of names, and of those that are carried."""

    def __init__(self, choice: Choice) -> None:
        self._choice = choice
        self._parts: dict[int, list[Any]] = {place: [] for place in choice.labelled}

    def add(self, block: Block) -> None:
        """Check and keep a block's cells."""
        for place, parts in self._parts.items():
            cells = block.cells(place)
            values = as_list(cells)
            kinds = set(map(type, values))
            are_numbers = bool(kinds) and kinds <= {int, float, bool}
            check_cells(block, place, values, are_names=place == self._choice.id_column)
            parts.append(np.asarray(cells) if are_numbers and cells is not values else values)

    def finish(self) -> Labels:
        """Return all the cells."""
        choice, columns = self._choice, {p: joined(parts) for p, parts in self._parts.items()}
        names = None if choice.id_column is None else columns[choice.id_column]
        return Labels(names, {choice.label(place): columns[place] for place in choice.carried})


class Gatherer:
    """A table's vectors with their labels."""

    def __init__(self, path: Path, choice: Choice) -> None:
        self._path, self._choice = path, choice
        self._rows, self._labels = RowGatherer(path), LabelGatherer(choice)

    def add(self, rows: Array, block: Block) -> None:
        """Append a block, whose features are `rows`."""
        self._labels.add(block)
        self._rows.add(rows)

    def finish(self, notes: Sequence[str]) -> Vectors:
        """Return all that was added."""
        return Vectors(self._path, self._rows.finish(), self._choice, self._labels.finish(), notes)


def check_cells(block: Block, place: int, cells: Sequence[Any], *, are_names: bool = False) -> None:
    """Refuse a cell that cannot be written out again, or cannot name a row."""
    kinds = set(map(type, cells))
    if not (kinds <= {int, float, bool} or (kinds == {str} and all(map(str.isascii, cells)))):
        for row, cell in enumerate(cells):
            if fault := _fault(cell, is_name=are_names):
                raise block.blame(row, place, fault)


def as_list(cells: Any) -> list[Any]:
    """Return a column's cells as Python's objects."""
    return cells if isinstance(cells, list) else cells.tolist()


def as_text(value: Any) -> str:
    """Return a cell as a text file would hold it.

    Examples
    --------
    >>> as_text(None), as_text(b"a"), as_text(7), as_text({"a": [1]})
    ('', 'a', '7', '{"a": [1]}')
    """
    if isinstance(value, list | dict):
        return json.dumps(value, default=str)
    return "" if value is None else value.decode() if isinstance(value, bytes) else str(value)


def joined(parts: Sequence[Any]) -> Array:
    """Join a column's parts. Cells of one plain type keep it, and any others become text."""
    dtypes = {getattr(part, "dtype", np.dtype(object)) for part in parts}
    if len(dtypes) == 1 and dtypes.pop().kind in "biuf":
        return np.concatenate(parts)
    values = list(chain.from_iterable(map(as_list, parts)))
    kinds = set(map(type, values)) - {type(None)}
    is_plain = len(kinds) < 2 and all(issubclass(kind, _PLAIN_TYPES) for kind in kinds)
    is_plain |= kinds == {int, float}
    if int in kinds:
        limit = 2**53 if float in kinds else 2**63 - 1
        is_plain &= all(abs(value) <= limit for value in values if isinstance(value, int))
    if not is_plain:
        values = [None if value is None else as_text(value) for value in values]
    elif kinds == {int} and None not in values:
        return np.array(values, np.int64)
    return np.array(values, object)


def _fault(value: Any, *, is_name: bool) -> str | None:
    if isinstance(value, bytes):
        value = value.decode(errors="surrogateescape")
    if isinstance(value, str):
        if SURROGATE.search(value):
            what = "name" if is_name else "text"
            return f"the {what} cannot be decoded, or has a lone surrogate; {NAME_THE_ENCODING}"
    elif is_name and value is None:
        return "the name is empty"
    elif is_name and isinstance(value, list):
        return "a list cannot be a name"
    return None

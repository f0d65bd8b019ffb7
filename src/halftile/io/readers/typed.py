"""Take vectors from a table whose cells have types, as those of Parquet and JSON Lines do."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from halftile.arrays import F64, Array
from halftile.extras import import_extra
from halftile.io.errors import CommandError
from halftile.io.readers import columns
from halftile.io.readers.gather import TOO_LARGE, Block, Gatherer, Table, as_list, as_text
from halftile.io.readers.lists import parse_lists, wrong_length
from halftile.io.readers.numbers import CellError
from halftile.io.readers.vectors import NOT_FINITE, Choice, Request, Vectors
from halftile.search.inputs import stored_dtype
from halftile.system import require_memory

Opener = Callable[[Path, Request], AbstractContextManager[Table]]


def read(open_table: Opener, path: Path, request: Request) -> Vectors:
    """Read the columns that were asked for, a block of rows at a time."""
    import_extra("pyarrow", "files", f"reading {path}")
    with open_table(path, request) as table:
        choice, notes = _choose(path, table, request.named_by(table.id_column))
        gatherer = Gatherer(path, choice)
        widths: dict[int, int] = {}
        for at, block in enumerate(table.blocks([*choice.features, *choice.labelled])):
            rows = np.hstack([_feature(block, place, widths) for place in choice.features])
            if table.length and at == 0:
                require_memory(table.length * rows[0].nbytes, str(path), TOO_LARGE)
            gatherer.add(rows, block)
    return replace(gatherer.finish(notes), model=table.model)


def kind_of(arrow_type: Any) -> str:
    """Return the kind of a column of this type."""
    from pyarrow import types

    stored = arrow_type.storage_type if _is_tensor(arrow_type) else arrow_type
    is_list = hasattr(stored, "value_field")  # as each of Arrow's five types of list has
    value = stored.value_type if is_list else stored
    if types.is_integer(value) or types.is_floating(value) or types.is_decimal(value):
        return columns.LISTS if is_list else columns.NUMBERS
    return str(arrow_type)


def _is_tensor(arrow_type: Any) -> bool:
    """Whether this is Arrow's type for tensors, and they have one axis."""
    return len(getattr(arrow_type, "shape", ())) == 1


def _choose(path: Path, table: Table, request: Request) -> tuple[Choice, list[str]]:
    kinds = dict(enumerate(table.kinds))
    wanted = columns.LISTS if columns.LISTS in table.kinds else columns.NUMBERS
    unfit = {
        place: "beside a column of lists" if kind == columns.NUMBERS else kind
        for place, kind in kinds.items()
        if kind != wanted
    }
    lists = [place for place in kinds if kinds[place] in (columns.LISTS, columns.LISTS_AS_TEXT)]
    choice, notes = columns.choose(path, table.titles, unfit, request, lists)
    for place in choice.features:
        if place not in lists and kinds[place] not in (columns.NUMBERS, columns.INDEX):
            raise CommandError(f"{path}, column {choice.label(place)}: it holds {kinds[place]}")
    return choice, notes


def _feature(block: Block, place: int, widths: dict[int, int]) -> Array:
    """Return a block's column as a matrix. The table's first row sets its entry in `widths`."""
    import pyarrow as pa

    cells = block.cells(place)
    with suppress(pa.ArrowException, OverflowError, UnicodeError):  # Their text shows the fault.
        cells = pa.array(cells) if isinstance(cells, list) else cells
    try:
        if isinstance(cells, list) or kind_of(cells.type) not in (columns.LISTS, columns.NUMBERS):
            values = parse_lists(list(map(as_text, as_list(cells))), widths.get(place))
        else:
            values = _matrix(cells, widths.get(place))
    except CellError as error:
        raise block.blame(error.place, place, str(error)) from None
    widths[place] = values.shape[1]
    return values


def _matrix(column: Any, width: int | None) -> Array:
    import pyarrow as pa

    count, column = len(column), column.storage if _is_tensor(column.type) else column
    _refuse(column.is_null(), "the cell is empty")
    is_list = kind_of(column.type) == columns.LISTS
    lengths = np.asarray(column.value_lengths()) if is_list else np.ones(1, int)
    width = width or int(lengths[0])
    _refuse(lengths == 0, "the list is empty")
    _refuse(lengths != width, wrong_length(width))
    column = column.flatten() if is_list else column
    if column.null_count:
        _refuse(np.reshape(column.is_null(), (count, width)), "the list has an empty value")
    if pa.types.is_decimal(column.type):
        column = column.cast("string").cast("float64")  # A direct cast may miss the nearest float.
    values = np.asarray(column).reshape(count, width)
    if values.dtype.kind in "iu" and stored_dtype(values.dtype) == F64:
        too_large = (values > 2**53) | (values < -(2**53))
        _refuse(too_large, "the number is beyond 2**53, where float64 would round it")
    if not (finite := np.isfinite(values)).all():
        _refuse(~finite, f"{values[~finite][0]} {NOT_FINITE}")
    return values.astype(stored_dtype(values.dtype), copy=False)


def _refuse(faulty: Any, fault: str) -> None:
    """Raise a `CellError` for the first row that has a true value in `faulty`, if there is one."""
    for row in np.nonzero(np.asarray(faulty))[0][:1]:
        raise CellError(int(row), fault)

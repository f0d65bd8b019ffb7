"""Lists of numbers written as text, as pandas, NumPy, JSON and PostgreSQL write them."""

import re
from collections.abc import Sequence

import numpy as np

from halftile.arrays import Array
from halftile.io.messages import counted, quoted
from halftile.io.readers.numbers import CellError, NumberParser

_LIST = re.compile(r"[\[{](?=\D*\d)(?:[-+.,\deE\s)]++|nan|NaN|inf|None|null|np\.\w+\()++[\]}]")
_SCALAR_TYPE = re.compile(r"np\.\w+\(|\)")  # as in [np.float32(0.5), np.float32(1.0)]


def is_list(cell: str) -> bool:
    """Whether a cell is a list of numbers.

    Examples
    --------
    >>> [is_list(cell) for cell in ("[0.1, -2e-3]", "[1. 2.]", "{1,2}", "[]", "[1] Notes [2]")]
    [True, True, True, False, False]
    """
    return bool(_LIST.fullmatch(cell))


def are_lists(cells: Sequence[object]) -> bool:
    """Whether most of a column's cells that are not empty are lists."""
    filled = [cell.strip() for cell in cells if isinstance(cell, str) and cell]
    return 2 * sum(map(is_list, filled)) > len(filled)


def parse_lists(cells: Sequence[str], width: int | None) -> Array:
    """Return a row for each cell, or raise a `CellError`. The first sets `width` if it is None."""
    numbers, rows = NumberParser(".", ","), []
    for at, cell in enumerate(cells):
        try:
            rows.append(numbers.parse(_items(cell.strip())))
        except CellError as error:
            raise CellError(at, str(error)) from None
        width = width or len(rows[-1])
        if len(rows[-1]) != width:
            raise CellError(at, wrong_length(width))
    return np.stack(rows)


def wrong_length(width: int) -> str:
    """Return the fault of a list that is longer or shorter than the first."""
    return f"the list is not of {counted(width, 'value')}, as the first is"


def _items(cell: str) -> list[str]:
    if not cell.startswith(("[", "{")):
        return [cell]
    if not cell.endswith(("]", "}")):
        raise CellError(0, f"the list {quoted(cell)} is cut off")
    if "..." in cell:
        raise CellError(0, "NumPy wrote ... for most of the list; save tolist(), or use Parquet")
    body = " ".join((_SCALAR_TYPE.sub("", cell) if "np." in cell else cell)[1:-1].split())
    if not body:
        raise CellError(0, "the list is empty")
    return body.split(", " if ", " in body else "," if "," in body else " ")

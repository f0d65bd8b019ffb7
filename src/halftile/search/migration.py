"""The names and carried columns in index files and pickles of formats 1 and 2.

Those held them in one entry: JSON, compressed by zlib and written in base 64. The JSON has
"columns", "names" as text, and where they apply "names_dtype" and "carried". Each list has a cell
for each row, and null where a row has none.
"""

import base64
import json
import zlib
from typing import Any

import numpy as np

from halftile.search.metadata import Column, Columns, as_column
from halftile.system import available_memory

# What decoding a damaged entry, or following its JSON, can raise.
DAMAGE = (ValueError, LookupError, TypeError, AttributeError, OverflowError, zlib.error)


def from_table(entry: str, rows: int) -> tuple[Columns, dict[str, Any]]:
    """The entry as metadata, and as the commands' note on the layout of the index's first file."""
    text = zlib.decompressobj().decompress(base64.b64decode(entry), available_memory() // 16)
    table = json.loads(text)
    carried = table.get("carried", {"places": (), "cells": {}})
    choice = {"id_array": None, **table["columns"], "carried": carried["places"]}
    typed, name = dict(carried["cells"]), None
    if table["names"] is not None:
        place = choice["id_column"]
        name = choice["id_array"] if place is None else choice["titles"][place] or str(place + 1)
        name = name or "name"
        while name in typed:
            name += "_"
        typed = {name: (table.get("names_dtype", "object"), table["names"]), **typed}
    if any(len(cells) != rows for _, cells in typed.values()):
        raise ValueError("a column has another length than the rows")
    columns = {title: _column(np.dtype(dtype), cells) for title, (dtype, cells) in typed.items()}
    dtypes = {title: dtype for title, (dtype, _) in typed.items() if dtype != "object"}
    return columns, {"choice": choice, "names": name, "dtypes": dtypes}


def _column(dtype: np.dtype[Any], cells: list[Any]) -> Column | None:
    if dtype.kind in "iuf":  # Names are text, whatever their type.
        cells = [None if cell is None else dtype.type(cell).item() for cell in cells]
    try:
        return as_column("Index.load", "a column", cells)
    except (TypeError, ValueError):  # as for integers beyond int64
        return as_column("Index.load", "a column", [c if c is None else str(c) for c in cells])

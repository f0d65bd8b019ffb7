"""The names and carried columns that ``halftile index`` saves with the rows.

They are JSON, compressed by zlib and then written in base 64. The JSON has "columns", "names" as
text, and where they apply "names_dtype" and "carried". Each list has one cell for each row, in the
rows' order, and null where a row has none.
"""

import base64
import json
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from halftile.arrays import Array
from halftile.search.ids import places_in

# What decoding a damaged entry, or following its JSON, can raise.
DAMAGE = (ValueError, LookupError, TypeError, AttributeError, OverflowError, zlib.error)


def encode(table: dict[str, Any], as_text: Callable[[Any], str] | None = None) -> str:
    text = json.dumps(table, separators=(",", ":"), default=as_text)
    return base64.b64encode(zlib.compress(text.encode())).decode()


def decode(entry: str, most_bytes: int = 0) -> Any:
    return json.loads(zlib.decompressobj().decompress(base64.b64decode(entry), most_bytes))


class SavedLabels(NamedTuple):
    """An entry as it was loaded, and the ids of the rows that it describes."""

    entry: str
    ids: Array

    def following(self, ids: Array) -> str:
        """The entry for other rows. A label stays with its id, and a new id has none."""
        if np.array_equal(ids, self.ids):
            return self.entry
        places = places_in(self.ids, ids).tolist()

        def moved(cells: list[Any]) -> list[Any]:
            return [None if place < 0 else cells[place] for place in places]

        try:
            table = decode(self.entry)
            if table["names"] is not None:
                table["names"] = moved(table["names"])
            for column in table.get("carried", {"cells": {}})["cells"].values():
                column[1] = moved(column[1])
        except DAMAGE:
            raise ValueError("the names that this Index was loaded with are damaged") from None
        return encode(table)

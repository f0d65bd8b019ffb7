"""Index files that also hold their rows' labels and their columns' titles."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

import halftile as ht
from halftile.arrays import Array
from halftile.io import outputs
from halftile.io.errors import CommandError
from halftile.io.messages import counted, listed
from halftile.io.readers.gather import as_text, joined
from halftile.io.readers.vectors import Choice, Labels
from halftile.search import labels as entries
from halftile.search import storage
from halftile.search.frames import Titles
from halftile.system import available_memory

_LARGEST_ENTRY = 99_000_000  # safetensors refuses a header above 100 MB.


@dataclass(frozen=True)
class SavedIndex:
    """An index, and what is known of its rows' files. The labels follow the order of its ids."""

    index: ht.Index
    choice: Choice
    labels: Labels

    def description(self) -> str:
        """Return the line that tells the user what the index holds."""
        (count, width), labels = self.index.shape, self.labels
        shape = f"{counted(count, 'row')} of {counted(width, 'column')}"
        named = "" if labels.names is None else ", with names"
        carried = f", carrying {listed(list(labels.carried))}" if labels.carried else ""
        return f"{shape}, {self.index.metric}{named}{carried}"


def save(path: Path, saved: SavedIndex) -> None:
    """Save atomically."""
    choice, stored = saved.choice, saved.index._saved()
    titles = tuple(choice.titles[place] for place in choice.features)
    if all(titles) and len(titles) == saved.index.shape[1]:
        stored = stored._replace(titles=titles)
    with outputs.naming(path):
        storage.save(path, stored._replace(labels=_entry(choice, saved.labels)))


def load(path: Path) -> SavedIndex:
    """Map an index that the command or `Index.save` wrote."""
    try:
        stored = storage.load(path, mmap=True)
    except OSError as error:
        raise CommandError(f"cannot read {path}: {error.strerror or error}") from error
    except storage.FormatError as error:
        raise CommandError(
            f"{path} {error.fault}; `halftile index build` makes an index"
        ) from error
    index = ht.Index._from_saved(stored._replace(labels=None))
    count, width = index.shape
    if stored.labels is None:
        return SavedIndex(index, _frame_columns(stored.titles, width), Labels())
    try:
        choice, labels = _from_json(entries.decode(stored.labels, available_memory() // 16))
        is_whole = max(*choice.features, *choice.labelled, 0) < len(choice.titles)
        columns = [labels.names, *labels.carried.values()]
        is_whole &= all(cells is None or cells.shape == (count,) for cells in columns)
    except entries.DAMAGE:
        is_whole = False
    if not is_whole:
        raise CommandError(f"{path} is damaged: its names cannot be read; build it again")
    return SavedIndex(index, choice, labels)


def _frame_columns(titles: Titles | None, width: int) -> Choice:
    """The numbers that pandas gives to unnamed columns are no titles."""
    if titles is None or len(titles) != width or titles == tuple(map(str, range(width))):
        return Choice([""] * width, range(width))
    return Choice(titles, range(width))


def _entry(choice: Choice, labels: Labels) -> str | None:
    is_whole = list(choice.features) == list(range(len(choice.titles)))
    if is_whole and labels.names is None and not labels.carried and not any(choice.titles):
        return None
    entry = entries.encode(_to_json(choice, labels), as_text)
    if len(entry) > _LARGEST_ENTRY:
        raise CommandError(
            f"the labels take {len(entry) / 1e6:.0f} MB when compressed, and an index has room "
            f"for {_LARGEST_ENTRY / 1e6:.0f} MB; leave out --id-column or --carry, and join on "
            "the row numbers"
        )
    return entry


def _to_json(choice: Choice, labels: Labels) -> dict[str, Any]:
    columns = {**asdict(choice), "features": list(choice.features)}
    names, places = labels.names, columns.pop("carried")
    table: dict[str, Any] = {"columns": columns, "names": None}
    if names is not None:
        table["names"] = [None if name is None else as_text(name) for name in names]
        known = names if names.dtype != object else joined([[n for n in names if n is not None]])
        if known.dtype.kind in "iuf":
            table["names_dtype"] = known.dtype.name
    if labels.carried:
        cells = {title: (a.dtype.name, a.tolist()) for title, a in labels.carried.items()}
        table["carried"] = {"places": places, "cells": cells}
    return table


def _from_json(table: dict[str, Any]) -> tuple[Choice, Labels]:
    carried = table.get("carried", {"places": (), "cells": {}})
    names, dtype = table["names"], table.get("names_dtype", "object")
    names = None if names is None else _array(dtype, names)
    cells = {title: _array(*column) for title, column in carried["cells"].items()}
    return Choice(**table["columns"], carried=carried["places"]), Labels(names, cells)


def _array(dtype: str, cells: list[Any]) -> Array:
    if dtype != "object" and None not in cells:
        return np.array(cells, dtype)
    if dtype != "object":  # Rows that were added in Python have no labels.
        cells = [None if cell is None else np.array(cell, dtype).item() for cell in cells]
    return joined([cells])

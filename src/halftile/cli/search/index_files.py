"""Index files that also hold their rows' labels and their columns' titles.

Such a file is what `Index.save` writes, with one more entry in its metadata, which `Index.load`
passes over. The entry is JSON, compressed by zlib and then written in base 64. It has
"columns", "names" as text, and where they apply "names_dtype" and "carried".
"""

import base64
import json
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

import halftile as ht
from halftile.arrays import Array
from halftile.cli import outputs
from halftile.cli.errors import CommandError
from halftile.cli.limits import available_memory, size
from halftile.cli.readers.gather import as_text, joined
from halftile.cli.readers.vectors import Choice, Labels, Vectors
from halftile.cli.search.inputs import naming_files
from halftile.search import storage

_ENTRY = "table"
_LARGEST_ENTRY = 99_000_000  # safetensors refuses a header above 100 MB.


@dataclass(frozen=True)
class SavedIndex:
    """An index, its rows, and what is known of the file that they came from."""

    index: ht.Index
    rows: Array
    choice: Choice
    labels: Labels


def save(path: Path, index: ht.Index, data: Vectors) -> None:
    """Save an index of `data`, atomically."""
    entry = _entry(data)
    with outputs.naming(path):
        storage.save(path, data.rows, index.metric, None if entry is None else {_ENTRY: entry})


def load(path: Path) -> SavedIndex:
    """Map an index that the command or `Index.save` wrote."""
    try:
        rows, metadata = storage.load(path, mmap=True)
    except OSError as error:
        raise CommandError(f"cannot read {path}: {error.strerror or error}") from error
    except storage.FormatError as error:
        raise CommandError(
            f"{path} {error.fault}; `halftile index build` makes an index"
        ) from error
    with naming_files(metadata["metric"]):
        index = ht.Index(rows, metric=metadata["metric"], copy=False)
    entry = metadata.get(_ENTRY)
    if entry is None:
        return SavedIndex(index, rows, Choice([""] * rows.shape[1], range(rows.shape[1])), Labels())
    try:
        text = zlib.decompressobj().decompress(base64.b64decode(entry), available_memory() // 16)
        choice, labels = _from_json(json.loads(text))
        is_whole = max(*choice.features, *choice.labelled, 0) < len(choice.titles)
        columns = [labels.names, *labels.carried.values()]
        is_whole &= all(cells is None or cells.shape == (len(rows),) for cells in columns)
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, zlib.error):
        is_whole = False
    if not is_whole:
        raise CommandError(f"{path} is damaged: its names cannot be read; build it again")
    return SavedIndex(index, rows, choice, labels)


def _entry(data: Vectors) -> str | None:
    choice = data.choice
    is_whole = list(choice.features) == list(range(len(choice.titles)))
    is_labelled = data.labels.names is not None or data.labels.carried
    if is_whole and not is_labelled and not any(choice.titles):
        return None
    text = json.dumps(_to_json(choice, data.labels), separators=(",", ":"), default=as_text)
    entry = base64.b64encode(zlib.compress(text.encode())).decode()
    if len(entry) > _LARGEST_ENTRY:
        raise CommandError(
            f"the labels in {data.path} take {size(len(entry))} when compressed, and an index has "
            f"room for {size(_LARGEST_ENTRY)}; leave out --id-column or --carry, and join on the "
            "row numbers"
        )
    return entry


def _to_json(choice: Choice, labels: Labels) -> dict[str, Any]:
    columns, names = asdict(choice), labels.names
    places = columns.pop("carried")
    table: dict[str, Any] = {
        "columns": columns,
        "names": None if names is None else list(map(as_text, names)),
    }
    if names is not None and names.dtype.kind in "iuf":
        table["names_dtype"] = names.dtype.name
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
    return joined([cells]) if dtype == "object" else np.array(cells, dtype)

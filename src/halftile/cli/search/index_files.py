"""Index files that also hold their rows' names and their columns' titles.

Such a file is what `Index.save` writes, with one more entry in its metadata, which `Index.load`
passes over. The entry is JSON, compressed by zlib and then written in base 64.
"""

import base64
import json
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import halftile as ht
from halftile.arrays import Array
from halftile.cli import outputs
from halftile.cli.errors import CommandError
from halftile.cli.limits import available_memory, size
from halftile.cli.readers.vectors import Choice, Vectors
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
    names: Sequence[str] | None


def save(path: Path, index: ht.Index, data: Vectors) -> None:
    """Save an index of `data`, atomically."""
    entry = _entry(data)
    rows = data.rows.astype(index.dtype, copy=False)
    with outputs.naming(path):
        storage.save(path, rows, index.metric, None if entry is None else {_ENTRY: entry})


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
    with naming_files(None):
        index = ht.Index(rows, metric=metadata["metric"], copy=False)
    entry = metadata.get(_ENTRY)
    if entry is None:
        return SavedIndex(index, rows, Choice([""] * rows.shape[1], range(rows.shape[1])), None)
    try:
        text = zlib.decompressobj().decompress(base64.b64decode(entry), available_memory() // 16)
        table = json.loads(text)
        choice, names = Choice(**table["columns"]), table["names"]
        is_whole = max(choice.features) < len(choice.titles)
        is_whole &= names is None or len(names) == len(rows)
    except (ValueError, KeyError, TypeError, zlib.error):
        is_whole = False
    if not is_whole:
        raise CommandError(f"{path} is damaged: its names cannot be read; build it again")
    return SavedIndex(index, rows, choice, names)


def _entry(data: Vectors) -> str | None:
    choice = data.choice
    is_whole = list(choice.features) == list(range(len(choice.titles)))
    if data.names is None and is_whole and not any(choice.titles):
        return None
    text = json.dumps({"columns": asdict(choice), "names": data.names}, separators=(",", ":"))
    entry = base64.b64encode(zlib.compress(text.encode())).decode()
    if len(entry) > _LARGEST_ENTRY:
        raise CommandError(
            f"the names in {data.path} take {size(len(entry))} when compressed, and an index has "
            f"room for {size(_LARGEST_ENTRY)}; leave out --id-column, and join on the row numbers"
        )
    return entry

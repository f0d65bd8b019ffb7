"""Index files that also hold their rows' names and their columns' titles.

Such a file is what `Index.save` writes, with one more entry in its metadata, which `Index.load`
passes over. The entry is JSON, compressed by zlib and then written in base 64.
"""

import base64
import json
import os
import shutil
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
from halftile.search import storage

_ENTRY = "table"
_LARGEST_ENTRY = 99_000_000  # safetensors refuses a header above 100 MB.
_ALIGNMENT = 64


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
    with outputs.replacing(path) as draft:
        if entry is None:
            index.save(draft)
            return
        plain = draft.with_suffix(".rows.tmp")
        try:
            index.save(plain)
            _copy_with_entry(plain, draft, entry)
        finally:
            plain.unlink(missing_ok=True)


def load(path: Path) -> SavedIndex:
    """Map an index that the command or `Index.save` wrote."""
    try:
        with path.open("rb") as file:
            rows, metric = storage.load(path, mmap=True)
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            if not os.path.samestat(os.fstat(file.fileno()), path.stat()):
                return load(path)  # It was replaced meanwhile, so the names are another file's.
        index = ht.Index(rows, metric=metric, copy=False)
    except OSError as error:
        raise CommandError(f"cannot read {path}: {error.strerror or error}") from error
    except ValueError as error:
        message = str(error).removeprefix("Index.load: ").partition("; to index")[0]
        raise CommandError(f"{message}; `halftile index build` makes an index") from error
    entry = header["__metadata__"].get(_ENTRY)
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


def _copy_with_entry(source: Path, target: Path, entry: str) -> None:
    with source.open("rb") as old, target.open("wb") as new:
        header = json.loads(old.read(int.from_bytes(old.read(8), "little")))
        header["__metadata__"][_ENTRY] = entry
        text = json.dumps(header).encode()
        text += b" " * (-(8 + len(text)) % _ALIGNMENT)
        new.write(len(text).to_bytes(8, "little") + text)
        shutil.copyfileobj(old, new)

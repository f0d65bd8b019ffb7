"""Indexes on disk and in pickles, with no CPU's layout. docs/live-index.md has the formats."""

import contextlib
import itertools
import json
import os
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from halftile import files
from halftile.arrays import Array
from halftile.search import checksums, inputs, migration
from halftile.search.frames import Titles
from halftile.search.ids import HIGHEST, I64, repeated
from halftile.search.metadata import BOOL, TEXT, TYPE_NAMES, Column, Columns

FORMAT = "halftile.Index"
FORMAT_VERSION = 3

PathLike = str | os.PathLike[str]

_HEADER_KEY = "header_crc32"
_ENCODING = "utf-8", "surrogatepass"  # so that any Python string comes back as it was


class Saved(NamedTuple):
    """All that an index needs to be made again."""

    rows: Array
    ids: Array | None  # None is the row numbers
    next_id: int
    metric: str
    titles: Titles | None  # of the rows' columns, if they came from a data frame
    metadata: Columns
    notes: Mapping[str, Any]  # JSON in which the commands say where the rows came from


class FormatError(ValueError):
    """A file that is not an index that this version can open. `fault` says so, after its name."""

    def __init__(self, what: str, fault: str, remedy: str = "") -> None:
        super().__init__(what, fault, remedy)
        self.fault = fault

    def __str__(self) -> str:
        what, fault, remedy = self.args
        return f"{what} {fault}; {remedy}" if remedy else f"{what} {fault}"


def save(path: PathLike, saved: Saved) -> None:
    """Save atomically."""
    target = Path(os.path.realpath(os.fsdecode(path)))
    if target.is_dir():
        raise IsADirectoryError(f"Index.save: {path} is a folder; give a file's name")
    if target.exists() and not target.is_file():
        raise OSError(f"Index.save: {path} is a device, pipe or socket; give a file's name")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Index.save: the folder {target.parent} does not exist")
    types, tensors = _flattened(saved.metadata)
    tensors["rows"] = np.ascontiguousarray(saved.rows)
    if saved.ids is not None:
        tensors["ids"] = saved.ids
    facts = {"titles": saved.titles, "metadata": types, "notes": saved.notes}
    header = {
        "format": FORMAT,
        "version": str(FORMAT_VERSION),
        "metric": saved.metric,
        "next_id": str(saved.next_id),
        **{key: json.dumps(value) for key, value in facts.items() if value},
        **{_checksum_key(name): checksums.of_array(array) for name, array in tensors.items()},
    }
    header[_HEADER_KEY] = _header_checksum(header, tensors)
    try:
        with files.replacing(target) as draft:
            safetensors.numpy.save_file(tensors, draft, header)
    except safetensors.SafetensorError as error:
        raise OSError(f"Index.save: could not write {path}: {error}") from None
    except OSError as error:  # its own message would name the draft
        raise OSError(error.errno, f"Index.save: {error.strerror}", str(target)) from None


def load(path: PathLike, *, mmap: bool) -> Saved:
    """Read a file in any of the formats, and check every byte that is used."""
    what, arrays = f"Index.load: {os.fsdecode(path)}", {}
    try:
        with files.open_tensors(os.fsdecode(path)) as (header, tensors):
            _check_header(what, header, tensors)
            for name in filter(_is_used, tensors):
                array, checksum = checksums.read(tensors[name], mmap=mmap and name == "rows")
                if checksum != header.get(_checksum_key(name)):
                    cells = name if name in ("rows", "ids") else "metadata's cells"
                    raise FormatError(what, f"is damaged: its {cells} do not match their checksum")
                arrays[name] = array
    except safetensors.SafetensorError as error:
        fault = f"is truncated, or is not a file that Index.save wrote ({error})"
        raise FormatError(what, fault) from None
    rows, ids = arrays["rows"], arrays.get("ids")
    next_id = _next_id(what, header.get("next_id", len(rows)), rows, ids)
    with _reading(what, "columns' titles"):
        titles = tuple(map(str, json.loads(header["titles"]))) if "titles" in header else None
    with _reading(what, "metadata"):
        types, notes = (json.loads(header.get(key, "{}")) for key in ("metadata", "notes"))
        described = _described(len(rows), types, arrays, notes, header.get("table"))
    return Saved(rows, ids, next_id, header["metric"], titles, *described)


def to_state(saved: Saved) -> dict[str, Any]:
    """For pickling. The rows go as unsigned integers, so no other package's dtype is needed."""
    fields = saved._asdict()
    rows = fields.pop("rows")
    fields["metadata"], fields["cells"] = _flattened(saved.metadata)
    bits = rows.view(f"<u{rows.itemsize}")
    return {"format": FORMAT_VERSION, "dtype": rows.dtype.name, "bits": bits, **fields}


def from_state(state: dict[str, Any]) -> Saved:
    what = "this pickled Index"
    _version(state.get("format"), what)
    dtype = {dtype.name: dtype for dtype in inputs.DTYPES}.get(state.get("dtype", ""))
    bits, ids = np.asarray(state.get("bits")), state.get("ids")
    if dtype is None or bits.dtype != f"<u{dtype.itemsize}" or bits.ndim != 2 or not bits.shape[1]:
        raise FormatError(what, "is damaged: its values do not fit its dtype")
    ids = None if ids is None else np.array(ids)
    next_id = _next_id(what, state.get("next_id", len(bits)), bits, ids)
    if ids is not None and repeated(ids) is not None:  # which a file's checksum would show
        raise FormatError(what, "is damaged: its ids are not all different")
    with _reading(what, "metadata"):
        types, cells, notes = (state.get(key, {}) for key in ("metadata", "cells", "notes"))
        described = _described(len(bits), types, cells, notes, state.get("labels"))
    metric, titles = state.get("metric", ""), state.get("titles")
    return Saved(bits.view(dtype), ids, next_id, metric, titles, *described)


def _flattened(metadata: Columns) -> tuple[dict[str, str | None], dict[str, Array]]:
    """The names of the columns' types, and their cells as tensors."""
    types, tensors = dict[str, str | None](), {}
    for number, (name, column) in enumerate(metadata.items()):
        types[name] = None if column is None else TYPE_NAMES[column.dtype]
        if column is None:
            continue
        values = column.values
        if column.dtype == TEXT:
            texts = [text.encode(*_ENCODING) for text in values]
            tensors[f"metadata.{number}.utf8"] = np.frombuffer(b"".join(texts), np.uint8)
            values = np.fromiter(map(len, texts), I64, len(texts)).cumsum()
        tensors[f"metadata.{number}.values"] = values
        tensors[f"metadata.{number}.present"] = column.present
    return types, tensors


def _described(
    rows: int, types: Any, tensors: Mapping[str, Array], notes: Any, table: str | None
) -> tuple[Columns, Mapping[str, Any]]:
    """The metadata and the notes, which formats 1 and 2 have together in a `table`."""
    if table is not None:
        migrated, layout = migration.from_table(table, rows)
        return migrated, {"layout": layout}
    columns = {
        name: None if kind is None else _column(rows, kind, tensors, f"metadata.{number}")
        for number, (name, kind) in enumerate(types.items())
    }
    return columns, dict(notes)


def _column(rows: int, kind: str, tensors: Mapping[str, Array], stem: str) -> Column:
    dtype = {name: dtype for dtype, name in TYPE_NAMES.items()}[kind]
    values, present = tensors[f"{stem}.values"], tensors[f"{stem}.present"]
    dtypes = I64 if dtype == TEXT else dtype, BOOL
    if (values.dtype, present.dtype) != dtypes or not values.shape == present.shape == (rows,):
        raise ValueError("a column does not fit the rows")
    if dtype == TEXT:
        data, spans = tensors[f"{stem}.utf8"].tobytes(), itertools.pairwise([0, *values.tolist()])
        values = np.fromiter((data[a:b].decode(*_ENCODING) for a, b in spans), TEXT, rows)
    return Column(values, present)


@contextlib.contextmanager
def _reading(what: str, part: str) -> Iterator[None]:
    try:
        yield
    except migration.DAMAGE:
        raise FormatError(what, f"is damaged: its {part} cannot be read") from None


def _is_used(tensor: str) -> bool:
    """A later release may add others, which are passed over."""
    return tensor in ("rows", "ids") or tensor.startswith("metadata.")


def _checksum_key(tensor: str) -> str:
    return "crc32" if tensor == "rows" else f"{tensor}_crc32"


def _version(version: object, what: str) -> int:
    text = str(version)
    if not text.isdecimal() or len(text) > 9 or not int(text):
        raise FormatError(what, "is damaged: it has no format version")
    if int(text) > FORMAT_VERSION:
        raise FormatError(
            what,
            f"is in format version {version}, and this halftile reads versions up to "
            f"{FORMAT_VERSION}; upgrade halftile to open it",
        )
    return int(text)


def _header_checksum(header: Mapping[str, str], tensors: Mapping[str, Any]) -> str:
    """Of the header's other keys, and of the tensors' types and shapes."""
    facts: dict[str, Any] = {key: text for key, text in header.items() if key != _HEADER_KEY}
    for name in filter(_is_used, tensors):
        facts[name] = str(tensors[name].dtype), tensors[name].shape
    return f"{zlib.crc32(json.dumps(facts, sort_keys=True).encode()):08x}"


def _check_header(what: str, header: dict[str, str], tensors: dict[str, files.Tensor]) -> None:
    if header.get("format") != FORMAT:
        remedy = "to index one of its tensors, load it and pass it to Index"
        raise FormatError(what, "is a safetensors file but not an index", remedy)
    version, rows = _version(header.get("version"), what), tensors.get("rows")
    if version == 1:
        is_whole = len(tensors) == 1 and _HEADER_KEY not in header
    elif not (is_whole := header.get(_HEADER_KEY) == _header_checksum(header, tensors)):
        raise FormatError(what, "is damaged: its header does not match its checksum")
    if is_whole and rows is not None and header.get("metric") in inputs.METRICS:
        is_matrix = len(rows.shape) == 2 and rows.shape[1]
        are_typed = all(tensors[name].dtype is not None for name in filter(_is_used, tensors))
        if is_matrix and are_typed and rows.dtype in inputs.DTYPES:
            return
    raise FormatError(what, "is damaged: its header does not describe an index")


def _next_id(what: str, stated: object, rows: Array, ids: Array | None) -> int:
    """The id that the next new row gets, once the saved ones are seen to be sound."""
    text = str(stated)
    if ids is None or (ids.dtype == I64 and ids.shape == (len(rows),)):
        highest = len(rows) - 1 if ids is None else int(ids.max(initial=-1))
        if text.isdecimal() and len(text) < 20 and highest < int(text) <= HIGHEST + 1:
            return int(text)
    raise FormatError(what, "is damaged: its ids do not fit its rows")

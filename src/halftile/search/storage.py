"""Indexes on disk and in pickles, with no CPU's layout. docs/live-index.md has the formats."""

import json
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from halftile import files
from halftile.arrays import Array
from halftile.search import checksums, inputs
from halftile.search.frames import Titles
from halftile.search.ids import HIGHEST, I64, repeated

FORMAT = "halftile.Index"
FORMAT_VERSION = 2

PathLike = str | os.PathLike[str]

_CHECKSUM_KEYS = {"rows": "crc32", "ids": "ids_crc32"}  # by tensor
_HEADER_KEY = "header_crc32"
_LABELS_KEY = "table"


class Saved(NamedTuple):
    """All that an index needs to be made again."""

    rows: Array
    ids: Array | None  # None is the row numbers
    next_id: int
    metric: str
    titles: Titles | None = None  # of the columns, if the rows came from a data frame
    labels: str | None = None  # see `labels`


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
    tensors = {"rows": np.ascontiguousarray(saved.rows)}
    if saved.ids is not None:
        tensors["ids"] = saved.ids
    metadata = {
        "format": FORMAT,
        "version": str(FORMAT_VERSION),
        "metric": saved.metric,
        "next_id": str(saved.next_id),
        **{_CHECKSUM_KEYS[name]: checksums.of_array(array) for name, array in tensors.items()},
    }
    if saved.titles is not None:
        metadata["titles"] = json.dumps(saved.titles)
    if saved.labels is not None:
        metadata[_LABELS_KEY] = saved.labels
    metadata[_HEADER_KEY] = _header_checksum(metadata, tensors)
    try:
        with files.replacing(target) as draft:
            safetensors.numpy.save_file(tensors, draft, metadata)
    except safetensors.SafetensorError as error:
        raise OSError(f"Index.save: could not write {path}: {error}") from None
    except OSError as error:  # its own message would name the draft
        raise OSError(error.errno, f"Index.save: {error.strerror}", str(target)) from None


def load(path: PathLike, *, mmap: bool) -> Saved:
    """Read a file in either format, and check every byte that is used."""
    what, arrays = f"Index.load: {os.fsdecode(path)}", {}
    try:
        with files.open_tensors(os.fsdecode(path)) as (metadata, tensors):
            _check_header(what, metadata, tensors)
            for name in tensors.keys() & _CHECKSUM_KEYS:
                array, checksum = checksums.read(tensors[name], mmap=mmap and name == "rows")
                if checksum != metadata.get(_CHECKSUM_KEYS[name]):
                    raise FormatError(what, f"is damaged: its {name} do not match their checksum")
                arrays[name] = array
    except safetensors.SafetensorError as error:
        fault = f"is truncated, or is not a file that Index.save wrote ({error})"
        raise FormatError(what, fault) from None
    rows, ids = arrays["rows"], arrays.get("ids")
    next_id = _next_id(what, metadata.get("next_id", len(rows)), rows, ids)
    try:
        titles = tuple(map(str, json.loads(metadata["titles"]))) if "titles" in metadata else None
    except (ValueError, TypeError):
        raise FormatError(what, "is damaged: its columns' titles cannot be read") from None
    return Saved(rows, ids, next_id, metadata["metric"], titles, metadata.get(_LABELS_KEY))


def to_state(saved: Saved) -> dict[str, Any]:
    """For pickling. The rows go as unsigned integers, so no other package's dtype is needed."""
    fields = saved._asdict()
    rows = fields.pop("rows")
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
    notes = state.get("titles"), state.get("labels")
    return Saved(bits.view(dtype), ids, next_id, state.get("metric", ""), *notes)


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


def _header_checksum(metadata: Mapping[str, str], tensors: Mapping[str, Any]) -> str:
    """Of the other metadata, and of the rows' and the ids' types and shapes."""
    facts: dict[str, Any] = {key: text for key, text in metadata.items() if key != _HEADER_KEY}
    for name in tensors.keys() & _CHECKSUM_KEYS:
        facts[name] = str(tensors[name].dtype), tensors[name].shape
    return f"{zlib.crc32(json.dumps(facts, sort_keys=True).encode()):08x}"


def _check_header(what: str, metadata: dict[str, str], tensors: dict[str, files.Tensor]) -> None:
    if metadata.get("format") != FORMAT:
        remedy = "to index one of its tensors, load it and pass it to Index"
        raise FormatError(what, "is a safetensors file but not an index", remedy)
    version, rows = _version(metadata.get("version"), what), tensors.get("rows")
    if version == 1:
        is_whole = len(tensors) == 1 and _HEADER_KEY not in metadata
    elif not (is_whole := metadata.get(_HEADER_KEY) == _header_checksum(metadata, tensors)):
        raise FormatError(what, "is damaged: its header does not match its checksum")
    if is_whole and rows is not None and metadata.get("metric") in inputs.METRICS:
        is_matrix = len(rows.shape) == 2 and rows.shape[1]
        has_ids = "ids" not in tensors or tensors["ids"].dtype is not None
        if is_matrix and has_ids and rows.dtype is not None and rows.dtype in inputs.DTYPES:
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

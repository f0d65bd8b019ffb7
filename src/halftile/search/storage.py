"""Indexes on disk and in pickles: the rows, the metric and a format version, and no CPU's layout.

A file is safetensors with one tensor, "rows". Its metadata has "format", "version", "metric", and
"crc32", the checksum of the tensor's bytes.
"""

import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from halftile import files
from halftile.arrays import Array
from halftile.search import inputs

FORMAT = "halftile.Index"
FORMAT_VERSION = 1

PathLike = str | os.PathLike[str]


class FormatError(ValueError):
    """A file that is not an index that this version can open. `fault` says so, after its name."""

    def __init__(self, what: str, fault: str, remedy: str = "") -> None:
        super().__init__(what, fault, remedy)
        self.fault = fault

    def __str__(self) -> str:
        what, fault, remedy = self.args
        return f"{what} {fault}; {remedy}" if remedy else f"{what} {fault}"


def _checksum(rows: Array) -> str:
    return f"{zlib.crc32(rows.reshape(-1).view(np.uint8).data):08x}"


def _check_version(version: object, what: str) -> None:
    if not str(version).isdecimal() or not str(version).strip("0"):
        raise FormatError(what, "is damaged: it has no format version")
    if str(version) != str(FORMAT_VERSION):
        raise FormatError(
            what,
            f"is in format version {version}, and this halftile reads version {FORMAT_VERSION}; "
            "upgrade halftile to open it",
        )


def save(path: PathLike, rows: Array, metric: str, extra: Mapping[str, str] | None = None) -> None:
    """Save atomically, with any `extra` entries in the metadata."""
    target = Path(os.path.realpath(os.fsdecode(path)))
    if target.is_dir():
        raise IsADirectoryError(f"Index.save: {path} is a folder; give a file's name")
    if target.exists() and not target.is_file():
        raise OSError(f"Index.save: {path} is a device, pipe or socket; give a file's name")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Index.save: the folder {target.parent} does not exist")
    rows = np.ascontiguousarray(rows)
    metadata = {
        **(extra or {}),
        "format": FORMAT,
        "version": str(FORMAT_VERSION),
        "metric": metric,
        "crc32": _checksum(rows),
    }
    try:
        with files.replacing(target) as draft:
            safetensors.numpy.save_file({"rows": rows}, draft, metadata)
    except safetensors.SafetensorError as error:
        raise OSError(f"Index.save: could not write {path}: {error}") from None
    except OSError as error:  # its own message would name the draft
        raise OSError(error.errno, f"Index.save: {error.strerror}", str(target)) from None


def load(path: PathLike, *, mmap: bool) -> tuple[Array, dict[str, str]]:
    """The rows and the metadata."""
    what = f"Index.load: {os.fsdecode(path)}"
    try:
        with files.open_tensors(os.fsdecode(path)) as (metadata, tensors):
            _check_header(what, metadata, tensors)
            rows = tensors["rows"].read(mmap=mmap)
    except safetensors.SafetensorError as error:
        fault = f"is truncated, or is not a file that Index.save wrote ({error})"
        raise FormatError(what, fault) from None
    if _checksum(rows) != metadata.get("crc32"):
        raise FormatError(what, "is damaged: its rows do not match their checksum")
    return rows, metadata


def _check_header(what: str, metadata: dict[str, str], tensors: dict[str, files.Tensor]) -> None:
    if metadata.get("format") != FORMAT:
        remedy = "to index one of its tensors, load it and pass it to Index"
        raise FormatError(what, "is a safetensors file but not an index", remedy)
    _check_version(metadata.get("version"), what)
    if list(tensors) == ["rows"] and metadata.get("metric") in inputs.METRICS:
        _, _, dtype, shape = tensors["rows"]
        if dtype is not None and dtype in inputs.DTYPES and len(shape) == 2 and all(shape):
            return
    raise FormatError(what, "is damaged: its header does not describe an index")


def to_state(rows: Array, metric: str) -> dict[str, Any]:
    """For pickling. The rows go as unsigned integers, so no other package's dtype is needed."""
    bits = rows.view(f"<u{rows.itemsize}")
    return {"format": FORMAT_VERSION, "metric": metric, "dtype": rows.dtype.name, "bits": bits}


def from_state(state: dict[str, Any]) -> tuple[Array, str]:
    _check_version(state.get("format"), "this pickled Index")
    dtype = {dtype.name: dtype for dtype in inputs.DTYPES}.get(state.get("dtype", ""))
    bits = np.asarray(state.get("bits"))
    if dtype is None or bits.dtype != f"<u{dtype.itemsize}":
        raise ValueError("this pickled Index is damaged: its values do not fit its dtype")
    return bits.view(dtype), state.get("metric", "")

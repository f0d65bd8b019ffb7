"""Indexes on disk and in pickles: the rows, the metric and a format version, and no CPU's layout.

A file is safetensors with one tensor, "rows". Its metadata has "format", "version", "metric", and
"crc32", the checksum of the tensor's bytes.
"""

import contextlib
import os
import shutil
import uuid
import zlib
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import safetensors
import safetensors.numpy

from halftile.arrays import Array, Dtype
from halftile.search import inputs

FORMAT = "halftile.Index"
FORMAT_VERSION = 1

PathLike = str | os.PathLike[str]

_DTYPES: dict[str, Dtype] = dict(
    zip(("F64", "F32", "F16", "BF16", "I8", "U8"), inputs.DTYPES, strict=True)
)


def _checksum(rows: Array) -> str:
    return f"{zlib.crc32(rows.reshape(-1).view(np.uint8).data):08x}"


def _check_version(version: object, what: str) -> None:
    if not str(version).isdecimal():
        raise ValueError(f"{what} is damaged: it has no format version")
    if str(version) != str(FORMAT_VERSION):
        raise ValueError(
            f"{what} is in format version {version}, and this halftile reads version "
            f"{FORMAT_VERSION}; upgrade halftile to open it"
        )


def save(path: PathLike, rows: Array, metric: str) -> None:
    """Write beside the target and then rename, so that a failure leaves any old file whole."""
    target = Path(os.path.realpath(os.fsdecode(path)))
    if target.is_dir():
        raise IsADirectoryError(f"Index.save: {path} is a folder; give a file's name")
    if target.exists() and not target.is_file():
        raise OSError(f"Index.save: {path} is a device, pipe or socket; give a file's name")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Index.save: the folder {target.parent} does not exist")
    rows = np.ascontiguousarray(rows)
    metadata = {
        "format": FORMAT,
        "version": str(FORMAT_VERSION),
        "metric": metric,
        "crc32": _checksum(rows),
    }
    draft = target.with_name(f".halftile-{uuid.uuid4().hex}.tmp")
    try:
        draft.touch(exist_ok=False)
        usual_mode = draft.stat().st_mode  # safetensors makes its files private
        safetensors.numpy.save_file({"rows": rows}, draft, metadata)
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        draft.chmod(usual_mode)
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(target, draft)
        draft.replace(target)
    except safetensors.SafetensorError as error:
        raise OSError(f"Index.save: could not write {path}: {error}") from None
    except OSError as error:  # its own message would name the draft
        raise OSError(error.errno, f"Index.save: {error.strerror}", str(target)) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def load(path: PathLike, *, mmap: bool) -> tuple[Array, str]:
    """The rows and the metric."""
    path = os.fsdecode(path)
    while True:
        with open(path, "rb") as file:
            metadata, dtype, shape = _read_header(path)
            # The header is read by name, so it is another file's if a save came in between.
            if os.path.samestat(os.fstat(file.fileno()), os.stat(path)):
                rows = _read_rows(file, dtype, shape, mmap=mmap)
                break
    if _checksum(rows) != metadata.get("crc32"):
        raise ValueError(f"Index.load: {path} is damaged: its rows do not match their checksum")
    return rows, metadata["metric"]


def _read_rows(file: BinaryIO, dtype: Dtype, shape: tuple[int, int], *, mmap: bool) -> Array:
    offset = 8 + int.from_bytes(file.read(8), "little")
    file.seek(0)
    if mmap:
        return np.asarray(np.memmap(file, dtype, "r", offset, shape))
    return np.fromfile(file, dtype, shape[0] * shape[1], offset=offset).reshape(shape)


def _read_header(path: PathLike) -> tuple[dict[str, str], Dtype, tuple[int, int]]:
    try:
        with safetensors.safe_open(path, "np") as file:
            metadata, names = file.metadata() or {}, file.keys()
            tensor = file.get_slice("rows") if names == ["rows"] else None
            code, shape = (tensor.get_dtype(), tensor.get_shape()) if tensor else ("", [])
    except safetensors.SafetensorError as error:
        raise ValueError(
            f"Index.load: {path} is truncated, or is not a file that Index.save wrote ({error})"
        ) from None
    if metadata.get("format") != FORMAT:
        raise ValueError(
            f"Index.load: {path} is a safetensors file but not an index; to index one of its "
            "tensors, load it and pass it to Index"
        )
    _check_version(metadata.get("version"), f"Index.load: {path}")
    known = code in _DTYPES and metadata.get("metric") in inputs.METRICS
    if not known or len(shape) != 2 or 0 in shape:
        raise ValueError(f"Index.load: {path} is damaged: its header does not describe an index")
    return metadata, _DTYPES[code], (shape[0], shape[1])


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

"""Read NumPy's files, safetensors, and the ``.fvecs`` family. All but ``.npz`` stay on disk."""

import lzma
import tokenize
import zipfile
import zlib
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from halftile import files
from halftile.arrays import Array, Dtype
from halftile.cli.checkpoints import naming_safetensors
from halftile.cli.errors import CommandError, first_line
from halftile.cli.limits import require_memory
from halftile.cli.readers.matrices import TOO_LARGE, Stored, check_size, from_array, from_named
from halftile.cli.readers.vectors import Request, Vectors

VECS_TYPES = {".fvecs": "<f4", ".bvecs": "u1", ".ivecs": "<i4"}

# A password or an unknown compression is a RuntimeError.
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError)


def read_npy(path: Path, request: Request) -> Vectors:
    """Map a ``.npy`` file."""
    with path.open("rb") as file:
        shape, fortran, dtype = _npy_header(file, str(path))
        offset = file.tell()
    _check_npy(str(path), shape, dtype, path.stat().st_size - offset)
    return from_array(path, _mapped(path, dtype, offset, shape, fortran), request)


def read_npz(path: Path, request: Request) -> Vectors:
    """Read one array of a ``.npz`` file, and one of names if asked."""

    def read(member: zipfile.ZipInfo) -> Array:
        what = f"{member.filename} in {path}"
        with archive.open(member) as file:
            shape, _, dtype = _npy_header(file, what)
            _check_npy(what, shape, dtype, member.file_size - file.tell())
            require_memory(member.file_size, what, TOO_LARGE)
            file.seek(0)
            return npy.read_array(file, allow_pickle=False)

    try:
        with zipfile.ZipFile(path) as archive:
            stored = {}
            for member in archive.infolist():
                if member.filename.endswith(".npy"):
                    with archive.open(member) as file:
                        shape, _, _ = _npy_header(file, f"{member.filename} in {path}")
                    stored[member.filename[:-4]] = Stored(shape, partial(read, member))
            if {"indices", "indptr", "format"} <= stored.keys():
                raise CommandError(f"{path} holds a sparse matrix; save its toarray()")
            return from_named(path, stored, request)
    except _ZIP_ERRORS as error:
        raise CommandError(
            f"{path} is damaged or is not a .npz file ({first_line(error)})"
        ) from error


def read_safetensors(path: Path, request: Request) -> Vectors:
    """Map one tensor of a safetensors file."""

    def read(key: str) -> Array:
        if tensors[key].dtype is None:
            raise CommandError(f"{path}: NumPy lacks the type of {key!r}; save it as BF16 or F32")
        return tensors[key].read(mmap=True)

    with naming_safetensors(path), files.open_tensors(path) as (_, tensors):
        stored = {key: Stored(tensors[key].shape, partial(read, key)) for key in sorted(tensors)}
        return from_named(path, stored, request)


def read_vecs(path: Path, request: Request) -> Vectors:
    """Map a file in which each row is a 32-bit count and then that many values."""
    dtype, content = np.dtype(VECS_TYPES[path.suffix.lower()]), np.memmap(path, np.uint8, "r")
    width = int.from_bytes(content[:4].tobytes(), "little", signed=True)
    row_bytes = 4 + width * dtype.itemsize
    if width < 1 or len(content) % row_bytes:
        raise CommandError(
            f"{path} is truncated or is not a {path.suffix} file: it promises rows of {width:,} "
            f"values, and its {len(content):,} bytes are not a whole number of them"
        )
    records = np.asarray(content).reshape(-1, row_bytes)
    widths = records[:, :4].view("<i4")[:, 0]
    for row in np.flatnonzero(widths != width)[:1]:
        raise CommandError(f"{path}, row {row}: it has {widths[row]:,} values, not {width:,}")
    return from_array(path, records[:, 4:].view(dtype), request)


def _npy_header(file: IO[bytes], what: str) -> tuple[tuple[int, ...], bool, Dtype]:
    try:
        is_first = npy.read_magic(file) == (1, 0)
        return (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(file)
    except (ValueError, TypeError, SyntaxError, tokenize.TokenError) as error:
        raise CommandError(
            f"{what} is damaged or is not a .npy file ({first_line(error)})"
        ) from error


def _check_npy(what: str, shape: tuple[int, ...], dtype: Dtype, held: int) -> None:
    if dtype.hasobject:
        raise CommandError(
            f"{what} holds pickled objects, which can run code when they are loaded; save numbers "
            "as floats, and names with astype(str)"
        )
    check_size(what, shape, dtype.itemsize, held)
    if held == 0:
        raise CommandError(f"{what} has shape {shape}, and no values")


def _mapped(
    path: Path, dtype: Dtype, offset: int, shape: tuple[int, ...], fortran: bool = False
) -> Array:
    if 0 in shape:
        raise CommandError(f"{path} has shape {shape}, and no values")
    return np.asarray(np.memmap(path, dtype, "r", offset, shape, "F" if fortran else "C"))

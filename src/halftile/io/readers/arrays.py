"""Read NumPy's files, safetensors, and the ``.fvecs`` and ``.fbin`` families.

All but ``.npz`` stay on disk.
"""

import lzma
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from halftile import files
from halftile.arrays import Array
from halftile.io.errors import CommandError, first_line
from halftile.io.readers.gather import TOO_LARGE
from halftile.io.readers.matrices import Stored, check_size, from_array, from_named
from halftile.io.readers.vectors import Request, Vectors
from halftile.system import require_memory

VECS_TYPES = {".fvecs": "<f4", ".bvecs": "u1", ".ivecs": "<i4"}
BIN_TYPES = {".fbin": "<f4", ".u8bin": "u1", ".i8bin": "i1"}

# NumPy parses a header as Python. In an archive, a password is a RuntimeError.
_DAMAGE = (
    *(ValueError, TypeError, OverflowError, SyntaxError, tokenize.TokenError, EOFError),
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, RuntimeError),
)


def read_npy(path: Path, request: Request) -> Vectors:
    """Map a ``.npy`` file."""
    with naming_damage(path):
        array = npy.open_memmap(path, "r")
    check_size(str(path), array.shape, array.itemsize, path.stat().st_size - array.offset)
    return from_array(path, np.asarray(array), request)


def read_npz(path: Path, request: Request) -> Vectors:
    """Read one array of a ``.npz`` file, and any of labels. The others stay unread."""

    def stored(member: zipfile.ZipInfo) -> Stored:
        with archive.open(member) as file:
            is_first = npy.read_magic(file) == (1, 0)
            header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
            (shape, _, dtype), held = header(file), member.file_size - file.tell()

        def read() -> Array:
            what = f"{member.filename} in {path}"
            if not dtype.hasobject:
                check_size(what, shape, dtype.itemsize, held)
            require_memory(held, what, TOO_LARGE)
            with archive.open(member) as file:
                return npy.read_array(file, allow_pickle=False)

        return Stored(shape, read)

    with naming_damage(path), zipfile.ZipFile(path) as archive:
        members = (member for member in archive.infolist() if member.filename.endswith(".npy"))
        arrays = {member.filename[:-4]: stored(member) for member in members}
        if {"indices", "indptr", "format"} <= arrays.keys():
            raise CommandError(f"{path} holds a sparse matrix; save its toarray()")
        return from_named(path, arrays, request)


def read_safetensors(path: Path, request: Request) -> Vectors:
    """Map one tensor of a safetensors file."""

    def read(key: str) -> Array:
        if tensors[key].dtype is None:
            raise CommandError(f"{path}: NumPy lacks the type of {key!r}; save it as BF16 or F32")
        return tensors[key].read(mmap=True)

    with files.reading_safetensors(path, CommandError), files.open_tensors(path) as (_, tensors):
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


def read_bin(path: Path, request: Request) -> Vectors:
    """Map a file that has its rows and columns as 32-bit counts, and then the values."""
    dtype, content = np.dtype(BIN_TYPES[path.suffix.lower()]), np.memmap(path, np.uint8, "r")
    if len(content) < 8:
        raise CommandError(f"{path} is truncated: it has no whole header")
    shape, held = content[:8].view("<u4").tolist(), len(content) - 8
    advice = f"; a {path.suffix} file has two little-endian 32-bit counts, and then {dtype} values"
    for itemsize in {1, 2, 4, 8} - {dtype.itemsize}:
        if held == shape[0] * shape[1] * itemsize:
            advice = f", as {8 * itemsize}-bit values would take{advice}"
    check_size(str(path), shape, dtype.itemsize, held, advice)
    return from_array(path, np.asarray(content[8:]).view(dtype).reshape(shape), request)


@contextmanager
def naming_damage(path: Path) -> Iterator[None]:
    """Turn what goes wrong while one of NumPy's files is read into a `CommandError`."""
    try:
        yield
    except _DAMAGE as error:
        raise CommandError(
            f"{path} is truncated, is not a {path.suffix} file, or holds pickled objects, which "
            f"are never loaded ({first_line(error)})"
        ) from error

"""Read vectors from the files that people keep them in.

Each reader takes a path and a `Request`, and returns `Vectors`. None of them loads a pickle.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from safetensors import SafetensorError

from halftile import files
from halftile.cli.errors import CommandError, first_line
from halftile.cli.messages import say
from halftile.cli.readers import arrays, delimited, hdf5, jsonl, parquet, shards, typed, words
from halftile.cli.readers.vectors import Request, Vectors
from halftile.search import storage

_Readers = dict[str, Callable[[Path, Request], Vectors]]

_BINARY: _Readers = {
    ".npy": arrays.read_npy,
    ".npz": arrays.read_npz,
    ".safetensors": arrays.read_safetensors,
    **dict.fromkeys(arrays.VECS_TYPES, arrays.read_vecs),
    **dict.fromkeys(arrays.BIN_TYPES, arrays.read_bin),
    **dict.fromkeys((".hdf5", ".h5"), hdf5.read),
    **dict.fromkeys(parquet.SUFFIXES, partial(typed.read, parquet.open_table)),
}
_TEXT: _Readers = {  # These may be pipes, or compressed.
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt", ".dat", ".data", ""), delimited.read),
    words.SUFFIX: delimited.read,
    **dict.fromkeys(jsonl.SUFFIXES, partial(typed.read, jsonl.open_table)),
}
_ADVICE = {
    **dict.fromkeys(
        (".pkl", ".pickle", ".pt", ".pth", ".joblib"),
        "it is a pickle, which can run code when it is loaded; save it as .npy or safetensors",
    ),
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "save the sheet as CSV"),
}


def read_vectors(path: Path, request: Request) -> Vectors:
    """Read a file in the format that its name gives, or a folder, and say what was used.

    Raises
    ------
    CommandError
        If the file is missing, damaged or ambiguous, or does not hold what was asked for.
    """
    try:
        vectors = shards.read(_read, path, request) if os.path.isdir(path) else _read(path, request)
    except CommandError:
        if _is_index(path) and path.suffix.lower() != ".safetensors":
            raise CommandError(f"{path} is an index; use `halftile index search {path}`") from None
        raise
    for line in vectors.description():
        say(f"{path}: {line}")
    return vectors


def text_suffix(path: Path) -> str:
    """Return the ending that gives a text file's format, which is the one before any ``.gz``."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Check that a file is there, and report a failure to read it."""
    try:
        if str(path) != "-":
            path.stat()
        yield
    except OSError as error:
        raise CommandError(f"cannot read {path}: {error.strerror or first_line(error)}") from error


def _read(path: Path, request: Request) -> Vectors:
    with reading(path):
        if reader := _TEXT.get(text_suffix(path)):
            return reader(path, request)
        if not (reader := _BINARY.get(path.suffix.lower())):
            known = f"end its name in one of {', '.join(_BINARY)}, .jsonl, .vec, .csv"
            raise CommandError(f"cannot read {path}: {_ADVICE.get(text_suffix(path), known)}")
        if not (path.is_file() and path.stat().st_size):
            raise CommandError(f"{path} is {'empty' if path.is_file() else 'not a regular file'}")
        return reader(path, request)


def _is_index(path: Path) -> bool:
    if os.path.isfile(path):
        with suppress(OSError, SafetensorError), files.open_tensors(path) as (metadata, _):
            return metadata.get("format") == storage.FORMAT
    return False

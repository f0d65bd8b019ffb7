"""Read vectors from the files that people keep them in.

Each reader takes a path and a `Request`, and returns `Vectors`. None of them loads a pickle.
"""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from safetensors import SafetensorError

from halftile import files
from halftile.io.errors import CommandError, reading
from halftile.io.messages import say
from halftile.io.readers import arrays, delimited, hdf5, jsonl, parquet, shards, typed, words
from halftile.io.readers.vectors import Request, Vectors
from halftile.search import storage

_Readers = dict[str, Callable[[Path, Request], Vectors]]

_BINARY: _Readers = {
    ".npy": arrays.read_npy,
    ".npz": arrays.read_npz,
    ".safetensors": arrays.read_safetensors,
    **dict.fromkeys(arrays.VECS_TYPES, arrays.read_vecs),
    **dict.fromkeys(arrays.BIN_TYPES, arrays.read_bin),
    **dict.fromkeys(hdf5.SUFFIXES, hdf5.read),
    **dict.fromkeys(parquet.SUFFIXES, partial(typed.read, parquet.open_table)),
}
_TEXT: _Readers = {  # These may be pipes, or compressed.
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt", ".dat", ".data", ""), delimited.read),
    words.SUFFIX: delimited.read,
    **dict.fromkeys(jsonl.SUFFIXES, partial(typed.read, jsonl.open_table)),
}
_RENAME = f"end its name in one of {', '.join(_BINARY)}, .jsonl, .vec, .csv"
_SAVE_AS_TEXT = "save it as text, as gensim's save_word2vec_format(binary=False) does"
_ADVICE = {
    **dict.fromkeys(_BINARY, "only text is read compressed; decompress it, or drop the .gz"),
    ".bin": f"if it is word2vec's or fastText's, {_SAVE_AS_TEXT}; otherwise {_RENAME}",
    **dict.fromkeys(
        (".pkl", ".pickle", ".pt", ".pth", ".joblib"),
        "it is a pickle, which can run code when it is loaded; save it as .npy or safetensors",
    ),
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "save the sheet as CSV"),
}
# How a file begins, the endings that suit it, and what to say if it fails under another.
_SIGNATURES = (
    (rb"\x93NUMPY", (".npy",), "holds a NumPy array; end its name in .npy"),
    (rb"PK\x03\x04.{26}[^\0]*\.npy", (".npz",), "holds NumPy's archive; end its name in .npz"),
    (rb"PAR1\x15", parquet.SUFFIXES, "holds Parquet; end its name in .parquet"),
    (rb"\d+ \d+\n\S+ .*[\0-\x08]", (), f"is in word2vec's binary format; {_SAVE_AS_TEXT}"),
    (rb"version \S+git-lfs", (), "is a Git LFS pointer; `git lfs pull` fetches the file itself"),
)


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


def _read(path: Path, request: Request) -> Vectors:
    with reading(path), _naming_the_format(path):
        if reader := _TEXT.get(text_suffix(path)):
            return reader(path, request)
        if not (reader := _BINARY.get(path.suffix.lower())):
            raise CommandError(f"cannot read {path}: {_ADVICE.get(text_suffix(path), _RENAME)}")
        if not (path.is_file() and path.stat().st_size):
            raise CommandError(f"{path} is {'empty' if path.is_file() else 'not a regular file'}")
        return reader(path, request)


@contextmanager
def _naming_the_format(path: Path) -> Iterator[None]:
    """If a file cannot be read because it is not what its name says, say what it is."""
    try:
        yield
    except CommandError:
        if path.is_file():
            with path.open("rb") as file:
                head = file.read(1024)
            for signature, suffixes, fault in _SIGNATURES:
                if re.match(signature, head, re.DOTALL) and path.suffix.lower() not in suffixes:
                    raise CommandError(f"{path} {fault}") from None
        raise


def _is_index(path: Path) -> bool:
    if os.path.isfile(path):
        with suppress(OSError, MemoryError, SafetensorError), files.open_tensors(path) as opened:
            return opened[0].get("format") == storage.FORMAT
    return False

"""Read vectors from the files that people keep them in.

Each reader takes a path and a `Request`, and returns `Vectors`. None of them loads a pickle.
"""

import os
from collections.abc import Callable
from pathlib import Path

from halftile.cli.errors import CommandError, first_line
from halftile.cli.messages import say
from halftile.cli.readers import arrays, delimited, hdf5, parquet
from halftile.cli.readers.vectors import Request, Vectors

_TEXT = (".csv", ".tsv", ".tab", ".txt", ".dat", ".data", "")
_READERS: dict[str, Callable[[Path, Request], Vectors]] = {
    ".npy": arrays.read_npy,
    ".npz": arrays.read_npz,
    ".safetensors": arrays.read_safetensors,
    **dict.fromkeys(arrays.VECS_TYPES, arrays.read_vecs),
    **dict.fromkeys((".hdf5", ".h5"), hdf5.read),
    **dict.fromkeys((".parquet", ".pq"), parquet.read),
}
_ADVICE = {
    **dict.fromkeys(
        (".pkl", ".pickle", ".pt", ".pth", ".joblib"),
        "it is a pickle, which can run code when it is loaded; save it as .npy or safetensors",
    ),
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "save the sheet as CSV"),
}


def read_vectors(path: Path, request: Request) -> Vectors:
    """Read a file in the format that its name gives, and say on standard error what was used.

    Raises
    ------
    CommandError
        If the file is missing, damaged or ambiguous, or does not hold what was asked for.
    """
    if os.path.isdir(path):
        raise CommandError(f"{path} is a folder; name a file")
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    reader = delimited.read if suffix in _TEXT else _READERS.get(path.suffix.lower())
    try:
        if str(path) != "-":
            path.stat()
        if reader is None:
            advice = _ADVICE.get(suffix, f"end its name in one of {', '.join(_READERS)}, .csv")
            raise CommandError(f"cannot read {path}: {advice}")
        if reader is not delimited.read and not (path.is_file() and path.stat().st_size):
            raise CommandError(f"{path} is {'empty' if path.is_file() else 'not a regular file'}")
        vectors = reader(path, request)
    except OSError as error:
        raise CommandError(f"cannot read {path}: {error.strerror or first_line(error)}") from error
    for line in vectors.description():
        say(f"{path}: {line}")
    return vectors

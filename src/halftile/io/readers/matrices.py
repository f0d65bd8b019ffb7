"""What the formats that hold arrays share: choosing one, and checking that it is a matrix."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from halftile.arrays import BF16, Array
from halftile.io.errors import CommandError
from halftile.io.messages import listed, quoted
from halftile.io.readers import columns
from halftile.io.readers.gather import joined
from halftile.io.readers.vectors import Labels, NoRows, Request, Vectors
from halftile.system import require_memory

_MOST_COLUMNS = 1 << 24


@dataclass(frozen=True)
class Stored:
    """An array in a file that has several: its shape, and a function that reads it."""

    shape: tuple[int, ...]
    read: Callable[[], Array]


def from_named(path: Path, stored: Mapping[str, Stored], request: Request) -> Vectors:
    """Read the array that was asked for or the only matrix, and any arrays of labels."""
    key = request.key if request.key is not None else _usual_key(path, stored, request)
    matrix = _look_up(path, stored, key).read()
    vectors = from_array(path, matrix, replace(request, id_column=None, key=None, carry=None))

    def labels(key: str) -> Array:
        array = _look_up(path, stored, key).read()
        return _labels(f"{path}: {quoted(key)}", array, len(vectors.rows))

    notes, names = [f"used the array {quoted(key)}", *vectors.notes], None
    choice = replace(vectors.choice, id_array=request.id_column)
    if request.id_column is not None:
        names = labels(request.id_column)
        notes.append(f"names from the array {quoted(request.id_column)}")
    keys = (key for pick in request.carry or () for key in pick.split(","))
    carried = {key: labels(key) for key in keys}
    return replace(vectors, choice=choice, labels=Labels(names, carried), notes=notes)


def from_array(path: Path, array: Array, request: Request) -> Vectors:
    """Check an array, and take the columns that were asked for."""
    if request.key is not None:
        raise CommandError(f"{path} holds one array, so {request.prefix}key does not apply")
    for option, value in ("id-column", request.id_column), ("carry", request.carry):
        if value is not None:
            raise CommandError(
                f"{path} holds only numbers, so {request.prefix}{option} does not apply; keep "
                "labels in CSV, Parquet, .npz or HDF5"
            )
    notes = []
    if array.dtype == np.dtype("V2"):
        array = array.view(BF16)
        notes.append("read its 2-byte values as bfloat16, which NumPy saves without a type")
    if array.dtype.kind not in "biuf" and array.dtype != BF16:
        kind = "records with fields" if array.dtype.names else f"values of type {array.dtype}"
        raise CommandError(f"{path} holds {kind}; it must hold a plain array of real numbers")
    if array.ndim == 1 and request.queries:
        array = array[np.newaxis]
    if array.ndim != 2 or array.size == 0 or array.shape[1] > _MOST_COLUMNS:
        raise (NoRows if array.shape[:1] == (0,) else CommandError)(
            f"{path} has shape {array.shape}; it must be (rows, columns), with at least one of "
            f"each and at most {_MOST_COLUMNS:,} columns"
        )

    like = request.like
    if like is not None and (any(like.titles) or like.labelled or len(like.titles) == 1):
        request = replace(request, like=None)  # An array has a table's features, and no more.
    choice, left_out = columns.choose(path, [""] * array.shape[1], {}, request)
    if (span := choice.span) and array.dtype.isnative:
        return Vectors(path, array[:, span], choice, notes=notes + left_out)
    count = len(choice.features)
    nbytes = len(array) * count * array.itemsize
    require_memory(nbytes, f"a copy of {path}", "save the columns to use in native byte order")
    rows = np.empty((len(array), count), array.dtype.newbyteorder("="))
    step = max(2**20 // count, 1)
    for start in range(0, len(rows), step):
        rows[start : start + step] = array[start : start + step, choice.features]
    return Vectors(path, rows, choice, notes=notes + left_out)


def check_size(what: str, shape: Sequence[int], itemsize: int, held: int, advice: str = "") -> None:
    """Refuse an array whose header and contents differ in size."""
    promised = math.prod(shape) * itemsize
    if promised != held or min(shape, default=0) < 0:
        fault = "is truncated" if promised > held else "is damaged, or holds more than one array"
        raise CommandError(
            f"{what} {fault}: its header promises {promised:,} bytes for shape {tuple(shape)}, "
            f"and it has {held:,}{advice}"
        )


def _usual_key(path: Path, stored: Mapping[str, Stored], request: Request) -> str:
    if "train" in stored and "test" in stored:  # As ann-benchmarks names them.
        return "test" if request.queries else "train"
    keys = [key for key, array in stored.items() if len(array.shape) == 2] or list(stored)
    if len(keys) != 1:
        raise CommandError(f"{path} holds {_contents(stored)}; choose with {request.prefix}key")
    return keys[0]


def _look_up(path: Path, stored: Mapping[str, Stored], key: str) -> Stored:
    if key not in stored:
        raise CommandError(f"{path} has no array {quoted(key)}; it holds {_contents(stored)}")
    return stored[key]


def _contents(stored: Mapping[str, Stored]) -> str:
    return listed([f"{quoted(key)} {array.shape}" for key, array in stored.items()]) or "no arrays"


def _labels(what: str, array: Array, count: int) -> Array:
    if array.shape != (count,) or array.dtype.kind not in "biufUSO":
        raise CommandError(
            f"{what} is {array.dtype} of shape {array.shape}; labels must be {count:,} texts or "
            "numbers, one for each row"
        )
    try:
        return joined([array.astype(array.dtype.newbyteorder("="))])
    except UnicodeDecodeError as error:
        raise CommandError(f"{what} has a text that is not UTF-8: {error.object!r}") from error

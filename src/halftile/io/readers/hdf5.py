"""Read HDF5 files, such as those of ann-benchmarks."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from halftile.arrays import Array
from halftile.extras import import_extra
from halftile.io.errors import CommandError, first_line
from halftile.io.messages import quoted
from halftile.io.readers.gather import TOO_LARGE
from halftile.io.readers.matrices import Stored, from_named
from halftile.io.readers.vectors import Request, Vectors
from halftile.system import require_memory

SUFFIXES = (".hdf5", ".h5")
DAMAGE = (OSError, RuntimeError, KeyError, TypeError, ValueError)


def read(path: Path, request: Request) -> Vectors:
    """Read one data set, and one of names if asked."""
    h5py = import_extra("h5py", "files", f"reading {path}")
    stored = {}

    def collect(key: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and item.shape is not None:
            stored[str(key)] = Stored(item.shape, partial(values, path, key, item))

    try:
        with h5py.File(path, "r") as file:
            file.visititems(collect)
            vectors = from_named(path, stored, request)
            distance = file.attrs.get("distance")
    except DAMAGE as error:
        raise CommandError(f"cannot read {path} as HDF5: {first_line(error)}") from error
    if isinstance(distance, bytes):
        distance = distance.decode(errors="replace")
    if not isinstance(distance, str) or distance == "euclidean" or request.queries:
        return vectors
    advice = ", which is --metric cosine" if distance == "angular" else ""
    return replace(vectors, notes=[*vectors.notes, f"made for {quoted(distance)} distance{advice}"])


def values(path: Path, key: str, dataset: Any) -> Array:
    """Read a data set that lies wholly in its file."""
    what = f"{path}: {key!r}"
    if dataset.external or dataset.is_virtual:
        raise CommandError(f"{what} keeps its values in other files; read those")
    # HDF5 would fill in what was never written, usually with zeros.
    if dataset.chunks is None:
        is_whole = dataset.id.get_storage_size() >= dataset.nbytes
    else:
        sides = zip(dataset.shape, dataset.chunks, strict=True)
        is_whole = dataset.id.get_num_chunks() >= math.prod(-(-n // step) for n, step in sides)
    if not is_whole:
        raise CommandError(f"{what} promises shape {dataset.shape}, but not all of it was written")
    require_memory(dataset.nbytes, what, TOO_LARGE)
    return np.asarray(dataset[()])

"""Write a result as CSV, Parquet or ``.npz``."""

import csv
import io
import re
import sys
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO, TextIO

import numpy as np

from halftile.arrays import Array, Dtype
from halftile.extras import import_extra
from halftile.io import outputs
from halftile.io.errors import CommandError
from halftile.io.messages import counted, progress_bar, say
from halftile.io.readers.gather import as_text
from halftile.system import require_memory

_BLOCK_ROWS = 1 << 17
_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_FORMULA = re.compile(r"(?!-[0-9.]+\Z)\s*[-+=@]|[\t\r]")


@dataclass(frozen=True)
class Field:
    """A column of a result.

    Attributes
    ----------
    title : str
    values : callable
        Given the numbers of some of the result's rows, returns their values.
    labels : array or None
        If given, the values are places in this array, and the column holds what is there.
    is_carried : bool
        Whether the title comes from the user's file, and so gives way to one that is the same.
    """

    title: str
    values: Callable[[Array], Array]
    labels: Array | None = None
    is_carried: bool = False


@dataclass(frozen=True)
class Result:
    """A result in both its forms: a table of `length` rows, and the named arrays of an npz."""

    length: int
    fields: Sequence[Field]
    arrays: Sequence[tuple[str, Array]]

    def titles(self) -> list[str]:
        """Return the columns' titles, no two of them the same."""
        taken = {field.title for field in self.fields if not field.is_carried}
        return [unused(f.title, taken) if f.is_carried else f.title for f in self.fields]


def unused(title: str, taken: set[str]) -> str:
    """Add underscores to a title until it is not in `taken`, and then put it there."""
    while title in taken:
        title += "_"
    taken.add(title)
    return title


class Destination:
    """Standard output or a file. Making one checks that it can be written."""

    def __init__(self, path: Path | None, inputs: Iterable[Path | None]) -> None:
        self.path = outputs.file_or_none(path)
        self._suffix = ".csv"
        if self.path is None:
            return
        outputs.check_writable(self.path, inputs)
        if self.path.suffix or not outputs.is_stream(self.path):
            self._suffix = self.path.suffix.lower()
        if self._suffix == ".parquet":
            import_extra("pyarrow.parquet", "files", f"writing {path}")
        elif self._suffix not in (*_SEPARATORS, ".npz"):
            raise CommandError(
                f"cannot tell what to write to {path}: end its name in .csv, .tsv, .parquet or .npz"
            )

    def write(self, result: Result) -> None:
        """Write the result. After a failure, a file that was there is as it was."""
        if self.path is None:
            if isinstance(sys.stdout, io.TextIOWrapper):
                sys.stdout.reconfigure(encoding="utf-8")
            _write_csv(result, sys.stdout, ",", lambda done: None)
            return
        with outputs.replacing(self.path) as draft, progress_bar("write") as advance:
            if self._suffix == ".npz":
                _write_arrays(result, draft)
            elif self._suffix == ".parquet":
                _write_parquet(result, draft, advance)
            else:
                with draft.open("w", encoding="utf-8", newline="") as file:
                    _write_csv(result, file, _SEPARATORS[self._suffix], advance)
        say(f"Wrote {self.path}")


def _blocks(result: Result, advance: Callable[[float], None]) -> Iterator[list[Array]]:
    """Yield the table's columns a block of rows at a time, and at least once."""
    total = max(result.length, 1)
    for start in range(0, total, _BLOCK_ROWS):
        advance(start / total)
        rows = np.arange(start, min(start + _BLOCK_ROWS, result.length))
        yield [
            field.values(rows) if field.labels is None else field.labels[field.values(rows)]
            for field in result.fields
        ]


def _write_csv(
    result: Result, file: TextIO, separator: str, advance: Callable[[float], None]
) -> None:
    labels = {id(f.labels): f.labels for f in result.fields if f.labels is not None}
    texts = {
        key: list(map(as_text, cells)) for key, cells in labels.items() if cells.dtype == object
    }
    titles = result.titles()
    every = [*titles, *(text for column in texts.values() for text in column)]
    say_disarmed(sum(bool(_FORMULA.match(text)) for text in every))
    safe = {key: np.array(list(map(disarmed, column)), object) for key, column in texts.items()}
    fields = [replace(f, labels=safe.get(id(f.labels), f.labels)) for f in result.fields]

    # A spreadsheet may split at any of these, whichever the file's own separator is.
    others = re.compile("[,;\t\r]".replace(separator, ""))
    quoting: Any = csv.QUOTE_NONNUMERIC if any(map(others.search, every)) else csv.QUOTE_MINIMAL
    writer = csv.writer(file, delimiter=separator, lineterminator="\n", quoting=quoting)
    writer.writerow(map(disarmed, titles))
    for block in _blocks(replace(result, fields=fields), advance):
        writer.writerows(zip(*(values.tolist() for values in block), strict=True))


def disarmed(text: str) -> str:
    """Put an apostrophe before a text that a spreadsheet would run as a formula."""
    return "'" + text if _FORMULA.match(text) else text


def say_disarmed(count: int) -> None:
    """Tell the user of the texts that got an apostrophe, if there are any."""
    if count:
        say(
            f"A spreadsheet would run {counted(count, 'text')} as a formula, so the CSV puts an "
            "apostrophe in front. Parquet keeps texts as they are."
        )


def _write_parquet(result: Result, path: Path, advance: Callable[[float], None]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    samples = [f.values(np.arange(0)) if f.labels is None else f.labels for f in result.fields]
    types = [
        pa.infer_type(a) if a.dtype == object else pa.from_numpy_dtype(a.dtype) for a in samples
    ]
    schema = pa.schema(zip(result.titles(), types, strict=True))
    with path.open("wb") as file, pq.ParquetWriter(file, schema) as writer:
        for block in _blocks(result, advance):
            writer.write_table(pa.table(block, schema=schema))


def write_npy(file: BinaryIO, array: Array) -> None:
    """Save an array as `numpy.save` does, which would not notice that its last block was lost."""
    array = np.ascontiguousarray(array)
    write_npy_header(file, array.dtype, array.shape)
    file.write(array.reshape(-1).view(np.uint8).data)


def write_npy_header(file: BinaryIO, dtype: Dtype, shape: tuple[int, ...]) -> None:
    """Begin a ``.npy`` file, whose values are to follow row by row."""
    facts = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, facts)


def _write_arrays(result: Result, path: Path) -> None:
    arrays: dict[str, Any] = {}
    for key, array in result.arrays:
        if array.dtype == object:
            texts = list(map(as_text, array))
            nbytes = 4 * len(texts) * max(map(len, texts), default=0)
            require_memory(nbytes, f"{key}, padded to the longest,", "write Parquet or CSV")
            array = np.array(texts, np.str_)
        arrays[unused(key, set(arrays))] = array
    with path.open("wb") as file:
        write_npz(file, arrays)


def write_npz(file: BinaryIO, arrays: Mapping[str, Array]) -> None:
    """Save arrays as `numpy.savez` does, which would take one called ``file`` for its argument."""
    with zipfile.ZipFile(file, "w") as archive:
        for key, array in arrays.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)

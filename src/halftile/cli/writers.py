"""Write a result as CSV, Parquet or ``.npz``."""

import io
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from halftile.arrays import Array
from halftile.cli import outputs
from halftile.cli.errors import CommandError, import_extra
from halftile.cli.limits import require_memory
from halftile.cli.messages import counted, progress_bar, say

_BLOCK_ROWS = 1 << 17
_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_FORMULA = re.compile(r"(?!-[0-9.]+\Z)\s*[-+=@]|[\t\r]")
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')  # Some spreadsheets split a CSV file at semicolons.


@dataclass(frozen=True)
class Field:
    """A column of a result.

    Attributes
    ----------
    title : str
    values : callable
        Given the numbers of some of the result's rows, returns their values.
    names : sequence of str or None
        If given, the values are places in this list, and the column holds the names there.
    """

    title: str
    values: Callable[[Array], Array]
    names: Sequence[str] | None = None


@dataclass(frozen=True)
class Result:
    """A result in both its forms: a table of `length` rows, and the arrays and names of an npz."""

    length: int
    fields: Sequence[Field]
    arrays: Mapping[str, Array]
    names: Mapping[str, Sequence[str] | None]


class Destination:
    """Standard output or a file. Making one checks that it can be written."""

    def __init__(self, path: Path | None, inputs: Iterable[Path | None]) -> None:
        self.path = None if str(path) in ("-", "/dev/stdout") else path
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
                _write_npz(result, draft)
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
        yield [field.values(rows) for field in result.fields]


def _write_csv(
    result: Result, file: TextIO, separator: str, advance: Callable[[float], None]
) -> None:
    lists = {id(field.names): field.names for field in result.fields if field.names is not None}
    cells = {key: np.array(list(map(_as_cell, names)), object) for key, names in lists.items()}
    if formulas := sum(bool(_FORMULA.match(name)) for names in lists.values() for name in names):
        say(
            f"A spreadsheet would run {counted(formulas, 'name')} as a formula, so the CSV puts an "
            "apostrophe in front. Parquet and .npz keep names as they are."
        )
    file.write(separator.join(field.title for field in result.fields) + "\n")
    line = separator.join(["%s"] * len(result.fields)) + "\n"
    for block in _blocks(result, advance):
        columns = (
            (values if field.names is None else cells[id(field.names)][values]).tolist()
            for field, values in zip(result.fields, block, strict=True)
        )
        file.write("".join(map(line.__mod__, zip(*columns, strict=True))))


def _as_cell(name: str) -> str:
    if _FORMULA.match(name):
        name = "'" + name
    return '"' + name.replace('"', '""') + '"' if _NEEDS_QUOTES.search(name) else name


def _write_parquet(result: Result, path: Path, advance: Callable[[float], None]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    titles = [field.title for field in result.fields]
    names = [None if f.names is None else pa.array(f.names, pa.string()) for f in result.fields]
    tables = (
        pa.table([v if n is None else n.take(v) for n, v in zip(names, block, strict=True)], titles)
        for block in _blocks(result, advance)
    )
    first = next(tables)
    with path.open("wb") as file, pq.ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def _write_npz(result: Result, path: Path) -> None:
    arrays: dict[str, Any] = dict(result.arrays)
    for key, names in result.names.items():
        if names is not None:
            nbytes = 4 * len(names) * max(map(len, names))
            require_memory(nbytes, "the names, padded to the longest,", "write Parquet or CSV")
            arrays[key] = np.array(names, np.str_)
    with path.open("wb") as file:
        np.savez(file, **arrays)

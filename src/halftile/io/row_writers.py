"""Write a table's own rows again: all or some of them, with or without further columns.

In the input's own format the rows are copied as they are stored, so that nothing about them
changes. In another format their cells are converted.
"""

import codecs
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Protocol

import numpy as np

from halftile.arrays import Array
from halftile.extras import import_extra
from halftile.io import outputs
from halftile.io.errors import CommandError
from halftile.io.readers import jsonl, parquet, text_suffix
from halftile.io.readers.gather import as_text
from halftile.io.readers.layout import Record
from halftile.io.readers.rows import (
    LINE_SUFFIXES,
    SEPARATORS,
    Batch,
    DelimitedFile,
    JsonFile,
    LineFile,
    ParquetFile,
    RowFile,
    TextFile,
)
from halftile.io.writers import disarmed, say_disarmed, unused

Columns = Sequence[Sequence[Any]]

_LINE_BREAK = re.compile(r"[\r\n]\s*")
_AS_READ = "surrogateescape"  # Bytes that did not decode are written back as they were.


class Write(Protocol):
    """Writes a batch's rows, or those where `keep` is true. `added` has a cell for every row."""

    def __call__(self, batch: Batch, keep: Array | None = None, added: Columns = ()) -> None: ...


class RowDestination:
    """Standard output or a file, for the rows of `rows`. Making one checks that both will do.

    Parameters
    ----------
    path : Path or None
        Its ending gives the format. Standard output gets the input's own, or CSV for Parquet.
    rows : RowFile
    added : mapping
        The titles and types of further columns: `str`, `int`, `float`, `bool`, or `object` for
        any value that JSON has.
    inputs : iterable of Path
        Other files of the command, which must not be replaced.

    Attributes
    ----------
    added : dict
        The further columns. A title that the input has too is followed by an underscore.
    """

    def __init__(
        self,
        path: Path | None,
        rows: RowFile,
        added: Mapping[str, type] | None = None,
        inputs: Iterable[Path | None] = (),
    ) -> None:
        self.path, self.rows = outputs.file_or_none(path), rows
        taken: set[str] = set()
        self.titles = [unused(title or str(at), taken) for at, title in enumerate(rows.titles, 1)]
        self.added = {unused(title, taken): kind for title, kind in (added or {}).items()}
        self.suffix = None  # which stands for the input's own format
        if self.path is not None:
            outputs.check_writable(self.path, [rows.path, *inputs])
            if self.path.suffix or not outputs.is_stream(self.path):
                self.suffix = text_suffix(self.path)
        self._format = self._choose_format()
        if not self._format.is_copy:
            for batch in rows.batches():
                for place in range(len(rows.titles)):
                    batch.texts(place)  # to refuse now what cannot be decoded

    @contextmanager
    def writing(self) -> Iterator[Write]:
        """Yield a function that writes a batch. After a failure, an old file is as it was."""

        def write(batch: Batch, keep: Array | None = None, added: Columns = ()) -> None:
            kept = np.arange(len(batch)) if keep is None else np.flatnonzero(keep)
            if len(kept):
                self._format.write(batch, kept.tolist(), added)

        with outputs.opening(self.path) as file, self._format.writing(file):
            yield write

    def _choose_format(self) -> "_TextFormat | _Parquet":
        rows, suffix = self.rows, self.suffix
        if self.path is not None and self.path.suffix.lower() in parquet.SUFFIXES:
            import_extra("pyarrow.parquet", "files", f"writing {self.path}")
            return _Parquet(self)
        if suffix in jsonl.SUFFIXES or (suffix is None and isinstance(rows, JsonFile)):
            return _Json(self)
        if isinstance(rows, LineFile) and suffix in (None, *LINE_SUFFIXES) and not self.added:
            return _Lines(self, is_copy=True)
        is_alike = isinstance(rows, DelimitedFile) and suffix == text_suffix(rows.path)
        if suffix is None or suffix in SEPARATORS or is_alike:
            return _Delimited(self)
        raise CommandError(
            f"cannot tell what to write to {self.path}: end its name in .csv, .tsv, .jsonl, .json "
            "or .parquet"
        )


class _TextFormat:
    """A copy keeps the input's encoding, unless that might lack a character of an added cell."""

    def __init__(self, destination: RowDestination, *, is_copy: bool) -> None:
        self._to, self.is_copy, self._encoding = destination, is_copy, "utf-8"
        own = destination.rows.encoding if isinstance(destination.rows, TextFile) else "utf-8"
        if is_copy and (not destination.added or own.lower().startswith("utf")):
            self._encoding = own

    @contextmanager
    def writing(self, file: BinaryIO) -> Iterator[None]:
        self._file, self._encode = file, codecs.getincrementalencoder(self._encoding)(_AS_READ)
        self._put(self._beginning())
        yield
        self._put(self._end())

    def write(self, batch: Batch, kept: Sequence[int], added: Columns) -> None:
        self._put("".join(self._texts(batch, kept, added)))

    def _put(self, text: str) -> None:
        self._file.write(self._encode.encode(text))

    def _beginning(self) -> str:
        return ""

    def _texts(self, batch: Batch, kept: Sequence[int], added: Columns) -> Iterable[str]:
        raise NotImplementedError

    def _end(self) -> str:
        return ""


class _Lines(_TextFormat):
    def _texts(self, batch: Batch, kept: Sequence[int], added: Columns) -> Iterable[str]:
        return (batch.stored[row].text for row in kept)


class _Delimited(_TextFormat):
    """A text that looks like a formula gets an apostrophe, unless it came from such a file."""

    def __init__(self, destination: RowDestination) -> None:
        rows, suffix = destination.rows, destination.suffix
        self._separator, self._formulas = SEPARATORS.get(suffix or "", ","), 0
        self._source = source = rows if isinstance(rows, DelimitedFile) else None
        is_copy = False
        if source is not None:
            if suffix in (None, text_suffix(source.path)):
                self._separator = source.separator
            may_quote = source.dialect.quotes or not destination.added
            is_copy = self._separator == source.separator and may_quote
        # A spreadsheet may split at any of these, whichever the file's own separator is.
        self._needs_quotes = re.compile(f'[{re.escape(self._separator)},;\t\r\n"]|^ ').search
        super().__init__(destination, is_copy=is_copy)

    def _beginning(self) -> str:
        source, added = self._source, list(map(self._safe, self._to.added))
        if source is None:
            return self._line([*map(self._safe, self._to.titles), *added])
        if not self.is_copy:
            return self._line([*source.titles, *added]) if source.header else ""
        return source.above + (self._copy(source.header, added) if source.header else "")

    def _texts(self, batch: Batch, kept: Sequence[int], added: Columns) -> Iterable[str]:
        if self.is_copy:
            return (self._copy(batch.stored[r], [self._safe(c[r]) for c in added]) for r in kept)
        own = [batch.cells(place) for place in range(len(self._to.titles))]
        convert = self._safe if self._source is None else str
        return (
            self._line([*(convert(c[row]) for c in own), *(self._safe(c[row]) for c in added)])
            for row in kept
        )

    def _end(self) -> str:
        say_disarmed(self._formulas)
        return ""

    def _copy(self, row: Record, added: Sequence[str]) -> str:
        if not added:
            return row.text
        text, width = row.text.rstrip("\r\n"), len(self._to.titles)
        ending = row.text[len(text) :] or "\n"
        if len(row.cells) != width:
            return self._line([*(row.cells + [""] * width)[:width], *added], ending)
        return text + self._separator + self._line(added, ending)

    def _line(self, cells: Sequence[str], ending: str = "\n") -> str:
        quoted = ('"' + c.replace('"', '""') + '"' if self._needs_quotes(c) else c for c in cells)
        return (self._separator.join(quoted) or '""') + ending

    def _safe(self, cell: Any) -> str:
        text = as_text(cell)
        if isinstance(cell, str | bytes) and (safe := disarmed(text)) != text:
            self._formulas += 1
            return safe
        return text


class _Json(_TextFormat):
    """A ``.json`` file is an array, unless the input has that ending too and is not one."""

    def __init__(self, destination: RowDestination) -> None:
        rows, self._is_empty = destination.rows, True
        self._is_array = destination.suffix == ".json"
        if isinstance(rows, JsonFile) and destination.suffix in (None, text_suffix(rows.path)):
            self._is_array = rows.is_array
        super().__init__(destination, is_copy=isinstance(rows, JsonFile))

    def _beginning(self) -> str:
        return "[" * self._is_array

    def _texts(self, batch: Batch, kept: Sequence[int], added: Columns) -> Iterable[str]:
        titles = self._to.titles
        own = [] if self.is_copy else [batch.cells(place) for place in range(len(titles))]
        for row in kept:
            new = {title: cells[row] for title, cells in zip(self._to.added, added, strict=True)}
            if self.is_copy:
                text = _extended(batch.stored[row], new)
            else:
                text = _dumps({t: cells[row] for t, cells in zip(titles, own, strict=True)} | new)
            if self._is_array:
                yield f"{'' if self._is_empty else ','}\n{text}"
            else:
                yield _LINE_BREAK.sub(" ", text) + "\n"  # JSON has no line break inside a string.
            self._is_empty = False

    def _end(self) -> str:
        return "\n]\n" * self._is_array


class _Parquet:
    def __init__(self, destination: RowDestination) -> None:
        import pyarrow as pa

        from halftile.io import arrow

        self._rows = rows = destination.rows
        self.is_copy = isinstance(rows, ParquetFile)
        if isinstance(rows, ParquetFile):
            self._schema = rows.schema
        else:
            types = arrow.column_types(rows, range(len(rows.titles)))
            self._schema = pa.schema(zip(destination.titles, types, strict=True))
        plain = {int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
        for title, kind in destination.added.items():
            self._schema = self._schema.append(pa.field(title, plain.get(kind, pa.string())))
        self._are_json = [kind is object for kind in destination.added.values()]

    @contextmanager
    def writing(self, file: BinaryIO) -> Iterator[None]:
        from halftile.io import arrow

        with arrow.writing(file, self._schema) as self._write:
            yield

    def write(self, batch: Batch, kept: Sequence[int], added: Columns) -> None:
        import pyarrow as pa

        from halftile.io import arrow

        types, width = self._schema.types, len(self._rows.titles)
        columns = [arrow.column(self._rows, batch, place, types[place]) for place in range(width)]
        for cells, kind, is_json in zip(added, types[width:], self._are_json, strict=True):
            values = [None if c is None else _dumps(c) for c in cells] if is_json else cells
            columns.append(arrow.array_of(values, kind))
        table = pa.table(columns, schema=self._schema)
        # Arrow can slice every type, but cannot filter them all.
        runs = np.split(kept, np.flatnonzero(np.diff(kept) > 1) + 1)
        self._write(pa.concat_tables(table.slice(run[0], len(run)) for run in runs))


def _extended(record: jsonl.JsonRecord, added: Mapping[str, Any]) -> str:
    """Splice keys into a record's own text, where numbers have all their digits."""
    text = record.text.strip()
    if not added:
        return text
    if not (text.startswith("{") and record.cells):
        return _dumps({**record.cells, **added})
    return f"{text[:-1].rstrip()}, {_dumps(added)[1:]}"


def _dumps(value: Any) -> str:
    return json.dumps(_finite(value), ensure_ascii=False, default=as_text)


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value

"""Read a table's whole rows, a batch at a time and as often as needed.

A batch holds its rows as the file stores them, so that `halftile.io.row_writers` can write them
again unchanged. Opening a file reads it once, to count its rows and to find a fault before any long
work begins.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, dropwhile, groupby, repeat
from pathlib import Path
from typing import Any

from halftile.io.errors import CommandError, reading
from halftile.io.messages import counted, say
from halftile.io.readers import delimited, headers, jsonl, layout, parquet, shards, text_suffix
from halftile.io.readers.columns import Titles
from halftile.io.readers.gather import NAME_THE_ENCODING, SURROGATE, Block, as_text, check_cells
from halftile.io.readers.layout import Record
from halftile.io.readers.lines import Text, batched, open_text, rereadable
from halftile.io.readers.vectors import Dialect, Request, TextLayout, Vectors

USUAL_TITLE = "text"
SEPARATORS = {".csv": ",", ".tsv": "\t", ".tab": "\t"}
LINE_SUFFIXES = (".txt", ".text", "")


@dataclass(frozen=True)
class Batch:
    """Consecutive rows, of which the first has the number `start`.

    `stored` is a list of `Record` or of `JsonRecord`, or Arrow's record batch.
    """

    start: int
    stored: Any
    block: Block

    def __len__(self) -> int:
        return len(self.stored)

    def cells(self, place: int) -> list[Any]:
        """Return a column's cells as Python's objects."""
        cells: list[Any] = self.block.cells(place)
        return cells

    def texts(self, place: int) -> list[str]:
        """Return a column's cells as a text file would hold them, and refuse undecodable ones."""
        cells = self.cells(place)
        check_cells(self.block, place, cells)
        return list(map(as_text, cells))


class RowFile(ABC):
    """A file's rows. `titles` has one for each column, which is empty if the column has none."""

    path: Path
    titles: Sequence[str]
    notes: Sequence[str] = ()
    _length: int | None = None

    def __len__(self) -> int:
        return self._length or 0

    def place(self, pick: str, option: str) -> int:
        """Return the place of the column that the user names by its title or its number."""
        return Titles(self.path, self.titles).one(pick, option)

    def batches(self, places: Sequence[int] | None = None) -> Iterator[Batch]:
        """Yield all the rows from the first. With `places`, other columns may be left unread."""
        start = 0
        with reading(self.path):
            for stored, block in self._read(places):
                if self._length is not None and start + len(stored) > self._length:
                    raise _changed(self.path)
                yield Batch(start, stored, block)
                start += len(stored)
        if self._length not in (None, start):
            raise _changed(self.path)
        self._length = start

    @abstractmethod
    def _read(self, places: Sequence[int] | None) -> Iterator[tuple[Any, Block]]: ...


class TextFile(RowFile):
    """A file of text, whose `encoding` is known once it has been opened."""

    def __init__(self, path: Path, dialect: Dialect, copy: Path | None) -> None:
        self.path, self.dialect, self._copy = path, dialect, copy
        with reading(path):
            self._version = _version(copy or path)

    def _count(self, look: Callable[[Batch], None] = lambda batch: None) -> None:
        for batch in self.batches():
            look(batch)

    @contextmanager
    def _open(self) -> Iterator[Text]:
        quiet = self._length is not None
        with (
            reading(self.path),
            open_text(self.path, self.dialect, self._copy, quiet=quiet) as text,
        ):
            self.encoding = text.encoding
            yield text
            if _version(self._copy or self.path) != self._version:
                raise _changed(self.path)


class LineFile(TextFile):
    """A text on each line. Blank ones before the last text count, so that rows follow lines."""

    def __init__(self, path: Path, dialect: Dialect, copy: Path | None) -> None:
        super().__init__(path, dialect, copy)
        self.titles = [USUAL_TITLE]
        self._count()

    def _read(self, places: Sequence[int] | None) -> Iterator[tuple[Any, Block]]:
        with self._open() as text:
            numbered = enumerate(_without_blank_end(text.lines()), text.first_line)
            rows = (Record(number, [line.rstrip("\r\n")], line) for number, line in numbered)
            for some in batched(rows, lambda row: len(row.text)):
                yield some, _block(self.path, self.titles, some)


class DelimitedFile(TextFile):
    """A CSV file or the like. Wholly empty rows are no rows.

    Attributes
    ----------
    separator : str
    above : str
        The file's text above its header, or above its first row if it has no header.
    header : Record or None
    """

    def __init__(
        self, path: Path, dialect: Dialect, copy: Path | None, given: TextLayout | Sequence[str]
    ) -> None:
        """`given` is the layout, or else titles that the header is expected to have."""
        super().__init__(path, dialect, copy)
        if not isinstance(given, TextLayout):
            with self._open() as text:
                usual = SEPARATORS.get(text_suffix(path), ",")
                given = headers.find_layout(text, dialect, usual, given)
        self._layout, self.titles, self.separator = given, given.titles, given.separator
        self.header: Record | None = None
        gaps = layout.Gaps(given.header_line or given.first_line)
        self._count(lambda batch: gaps.add(batch.stored))
        self.notes = gaps.notes()

    def _read(self, places: Sequence[int] | None) -> Iterator[tuple[Any, Block]]:
        found, dialect = self._layout, self.dialect
        with self._open() as text:
            lines = text.lines()
            head, first, _ = delimited.read_head(self.path, lines, dialect)
            hint = f"sep={self.separator}\r\n" if first > text.first_line else ""
            self.above = hint + "".join(head[: (found.header_line or found.first_line) - first])
            rows = layout.records(
                self.path, chain(head, lines), self.separator, first, dialect.quotes
            )
            for some in batched(dropwhile(self._is_above, rows), lambda row: len(row.text)):
                block = _block(self.path, self.titles, some)
                self._check_widths(some, block)
                yield some, block

    def _is_above(self, row: Record) -> bool:
        if row.line == self._layout.header_line:
            self.header = row
        return row.line < self._layout.first_line

    def _check_widths(self, rows: Sequence[Record], block: Block) -> None:
        """A row may differ from the header by empty cells at its end, and in no other way."""
        width = len(self.titles)
        needed = max((at + 1 for at, title in enumerate(self.titles) if title), default=width)
        for at, row in enumerate(rows):
            count = len(row.cells)
            if count < needed or (count > width and "".join(row.cells[width:]).strip()):
                fault = (
                    f"the row has {counted(count, 'cell')}, and the first {width}; a text that "
                    "holds the separator needs quotation marks"
                )
                raise block.blame(at, min(count, width), fault)


class JsonFile(TextFile):
    """JSON Lines, or an array of records if `is_array`. Its titles are all its rows' keys."""

    def __init__(
        self, path: Path, dialect: Dialect, copy: Path | None, wanted: Sequence[str] = ()
    ) -> None:
        super().__init__(path, dialect, copy)
        keys: dict[str, None] = {}
        self.titles = []
        self._count(lambda batch: keys.update((k, None) for row in batch.stored for k in row.cells))
        self.titles = list(keys or dict.fromkeys(wanted))

    def _read(self, places: Sequence[int] | None) -> Iterator[tuple[Any, Block]]:
        with self._open() as text:
            self.is_array, rows = jsonl.records(text)
            for some in batched(rows, lambda row: len(row.text)):
                yield some, jsonl.block(self.path, self.titles, some)


class ParquetFile(RowFile):
    """A Parquet file, or a folder of shards, with Arrow's `schema`."""

    def __init__(self, path: Path) -> None:
        self.path, self._length = path, 0
        paths, self.notes = shards.find_shards(path) if path.is_dir() else ([path], [])
        if paths[0].suffix.lower() not in parquet.SUFFIXES:
            raise CommandError(f"{path} is a folder with no Parquet files; name a file")
        self._versions = {}
        schemas: dict[Path, Any] = {}
        for shard in paths:
            with reading(shard), parquet.open_file(shard) as file:
                if file.metadata.num_rows or (shard == paths[-1] and not schemas):
                    self._versions[shard], schemas[shard] = _version(shard), file.schema_arrow
                    self._length += file.metadata.num_rows
        first, self.schema = next(iter(schemas.items()))
        self.titles = self.schema.names
        for shard, schema in schemas.items():
            if {f.name: f.type for f in schema} != {f.name: f.type for f in self.schema}:
                raise CommandError(f"{shard} and {first} differ in their columns or their types")

    def _read(self, places: Sequence[int] | None) -> Iterator[tuple[Any, Block]]:
        wanted = self.titles if places is None else [self.titles[p] for p in dict.fromkeys(places)]
        for shard, version in self._versions.items():
            with parquet.open_file(shard) as file:
                if _version(shard) != version:
                    raise _changed(self.path)
                for batch, blame in parquet.batches(shard, file, self.titles, wanted):
                    yield batch, Block(self._cells_of(shard, batch), blame)

    def _cells_of(self, shard: Path, batch: Any) -> Callable[[int], list[Any]]:
        def cells(place: int) -> list[Any]:
            with parquet.naming_damage(shard):
                return list(batch[self.titles[place]].to_pylist())

        return cells


@contextmanager
def open_rows(
    path: Path, dialect: Dialect, wanted: Sequence[str] = (USUAL_TITLE,), *, is_table: bool = False
) -> Iterator[RowFile]:
    """Open a file in the format that its name gives, or a folder of Parquet files, or a pipe.

    Parameters
    ----------
    path : Path
    dialect : Dialect
    wanted : sequence of str
        The titles of the columns that will be used, which show where a CSV file's header is.
    is_table : bool
        Whether the user has named a column, so that a ``.txt`` file is not just lines.
    """
    if os.path.isdir(path) or path.suffix.lower() in parquet.SUFFIXES:
        yield _checked(ParquetFile(path))
        return
    suffix = text_suffix(path)
    if suffix not in (*SEPARATORS, *LINE_SUFFIXES, *jsonl.SUFFIXES):
        raise CommandError(
            f"cannot read {path}: end its name in .txt, .csv, .tsv, .jsonl or .parquet"
        )
    is_table |= bool(set(wanted) - {USUAL_TITLE} or dialect.separator or dialect.header)
    with rereadable(path) as copy:
        if suffix in jsonl.SUFFIXES:
            yield _checked(JsonFile(path, dialect, copy, wanted))
        elif suffix in LINE_SUFFIXES and not is_table:
            yield LineFile(path, dialect, copy)
        else:
            yield _checked(DelimitedFile(path, dialect, copy, wanted))


def rows_behind(vectors: Vectors, request: Request) -> RowFile | None:
    """Open the table that some vectors were read from, if that was a table."""
    path = vectors.path
    sample = shards.find_shards(path)[0][0] if os.path.isdir(path) else path
    rows: RowFile
    if vectors.layout is not None:
        rows = DelimitedFile(path, request.dialect, request.copy, vectors.layout)
    elif text_suffix(path) in jsonl.SUFFIXES:
        rows = JsonFile(path, request.dialect, request.copy)
    elif sample.suffix.lower() in parquet.SUFFIXES:
        rows = ParquetFile(path)
    else:
        return None
    if len(rows) != len(vectors.rows):
        raise _changed(path)
    return rows


def _changed(path: Path) -> CommandError:
    return CommandError(f"{path} changed while it was being read; run the command again")


def _checked(rows: RowFile) -> RowFile:
    for at, title in enumerate(rows.titles):
        if SURROGATE.search(title):
            fault = f"the title cannot be decoded; {NAME_THE_ENCODING}"
            raise CommandError(f"{rows.path}, column {at + 1}: {fault}")
    for note in rows.notes:
        say(f"{rows.path}: {note}")
    return rows


def _version(path: Path) -> tuple[int, ...]:
    facts = path.stat()
    return facts.st_ino, facts.st_size, facts.st_mtime_ns


def _without_blank_end(lines: Iterator[str]) -> Iterator[str]:
    """Blank lines wait for the next text as counts, so that they take no memory."""
    waiting: list[tuple[str, int]] = []
    for line, run in groupby(lines):
        if line.lstrip(" \t\r\n"):
            yield from chain(*(repeat(*blanks) for blanks in waiting), run)
            waiting.clear()
        else:
            waiting.append((line, sum(1 for _ in run)))


def _block(path: Path, titles: Sequence[str], rows: Sequence[Record]) -> Block:
    def cells(place: int) -> list[str]:
        return [row.cells[place] if place < len(row.cells) else "" for row in rows]

    def blame(row: int, place: int, fault: str) -> CommandError:
        title = f" ({titles[place]})" if place < len(titles) and titles[place] else ""
        where = f", column {place + 1}{title}" if len(rows[row].cells) * len(titles) > 1 else ""
        return CommandError(f"{path}, line {rows[row].line}{where}: {fault}")

    return Block(cells, blame)

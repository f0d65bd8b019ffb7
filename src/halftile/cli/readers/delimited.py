"""Read CSV and TSV files in one pass, so that they may be pipes."""

import codecs
import gzip
import io
import math
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from halftile.arrays import Array
from halftile.cli.errors import CommandError, first_line
from halftile.cli.limits import require_memory
from halftile.cli.messages import counted, progress_bar, quoted
from halftile.cli.readers import columns, layout
from halftile.cli.readers.layout import Layout, Record
from halftile.cli.readers.matrices import TOO_LARGE
from halftile.cli.readers.numbers import CellError, NumberParser, is_number
from halftile.cli.readers.vectors import Choice, Request, Vectors

_SAMPLE_LINES = 200
_BLOCK_CELLS = 1 << 15
_MEMORY_STEP = 1 << 26
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_UNDECODED = re.compile("[\udc80-\udcff]")
_NAME_THE_ENCODING = "name the file's encoding, as in --encoding cp1252"
_LEADING_ZERO = re.compile(r"0\d+")
_SUMMARIES: dict[str, Callable[..., Array]] = {
    **dict.fromkeys(("total", "totals", "grand total", "sum"), np.sum),
    **dict.fromkeys(("mean", "average"), np.mean),
}


def read(path: Path, request: Request) -> Vectors:
    """Read a table of text. Its numbers become float64."""
    if request.key is not None:
        raise CommandError(f"{path} is a table, so {request.prefix}key does not apply")
    dialect = request.dialect
    with _open(path, dialect.encoding) as (file, done), progress_bar("read") as advance:
        lines = islice(file, dialect.skip_lines, None)
        head, first = list(islice(lines, _SAMPLE_LINES)), dialect.skip_lines + 1
        if head and "\0" in head[0][:8]:
            raise CommandError(
                f"{path}, line {first}: this is not plain text. If it is UTF-16 with no byte-order "
                "mark, pass --encoding utf-16-le"
            )
        separator = dialect.separator
        if head and (hint := re.fullmatch(r"sep=([^\"\r\n])[\r\n]*", head[0])):  # Excel's own
            separator, head, first = separator or hint[1], head[1:], first + 1
        separator = separator or layout.find_separator(path, head, dialect.decimal)

        empty: list[int] = []
        rows = layout.records(path, chain(head, lines), separator, first, empty)
        early = list(islice(rows, _SAMPLE_LINES))
        if not early:
            raise CommandError(f"{path} has no rows")
        found = layout.find_layout(path, early, separator, dialect.header, _named_titles(request))
        table = _Table(path, found, request, separator)
        data = chain((row for row in early if row.line >= found.first_line), rows)
        while block := list(islice(data, math.ceil(_BLOCK_CELLS / len(found.titles)))):
            table.add(block)
            advance(done())
    return table.finish(early[0].line, empty)


@contextmanager
def _open(path: Path, encoding: str | None) -> Iterator[tuple[TextIO, Callable[[], float]]]:
    """Yield the text, and a function that tells what fraction of it has been read."""
    with ExitStack() as stack:
        is_stdin = str(path) == "-"
        if is_stdin and sys.stdin is None:
            raise CommandError("standard input is closed")
        raw = stack.enter_context(
            open(sys.stdin.fileno() if is_stdin else path, "rb", closefd=not is_stdin)
        )
        size = os.fstat(raw.fileno()).st_size if raw.seekable() else 0
        content = gzip.GzipFile(fileobj=raw) if path.suffix.lower() == ".gz" else raw
        try:
            start = content.peek(4)
            marked = (name for mark, name in _BYTE_ORDER_MARKS.items() if start.startswith(mark))
            encoding = next(marked, encoding or "utf-8")
            # Bytes that do not decode matter only in a cell that is used, whose place is known.
            text = io.TextIOWrapper(content, encoding, "surrogateescape", newline="")
            yield text, lambda: raw.tell() / size if size else 0.0
        except UnicodeError as error:
            raise CommandError(f"{path} is not {encoding} text: {first_line(error)}") from error
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise CommandError(f"cannot decompress {path}: {first_line(error)}") from error


def _named_titles(request: Request) -> list[str]:
    picks = [request.id_column or "", *(request.columns or ())]
    return [title for pick in picks for title in pick.split(",") if title]


class _Table:
    """Gathers a table's values and names, and says where a faulty cell is."""

    def __init__(self, path: Path, found: Layout, request: Request, separator: str) -> None:
        self._path, self._layout, self._request, self._separator = path, found, request, separator
        for place, title in enumerate(found.titles):
            if _UNDECODED.search(title):
                raise CommandError(
                    f"{path}, line {found.header_line}, column {place + 1}: the title cannot be "
                    f"decoded; {_NAME_THE_ENCODING}"
                )
        self._choice: Choice
        self._choice, self._notes = columns.choose(path, found.titles, found.unfit, request)
        features = self._choice.features
        span = slice(features[0], features[0] + len(features))
        is_span = list(features) == list(range(span.start, span.stop))
        self._pick: Callable[[list[str]], Any] = (
            itemgetter(span) if is_span else itemgetter(*features)
        )
        self._is_picked = request.columns is not None
        used = {*self._choice.features, self._choice.id_column}
        self._empty = [p for p, why in found.unfit.items() if why == "empty" and p not in used]
        self._numbers = NumberParser(request.dialect.decimal, separator)
        self._values = bytearray()  # It grows in place, where a list of blocks would be copied.
        self._names: list[str] = []
        self._last = found.sample[0]
        if not self._is_picked and request.like is None:
            self._check_leading_zeros()

    def add(self, block: Sequence[Record]) -> None:
        """Convert the next rows."""
        width, features = len(self._layout.titles), self._choice.features
        grid = [row.cells if len(row.cells) == width else self._fitted(row, width) for row in block]
        try:
            values = self._numbers.parse(list(chain.from_iterable(map(self._pick, grid))))
        except CellError as error:
            at, feature = divmod(error.place, len(features))
            place = features[feature]
            raise self._error(block[at], place, f"{error}{self._advice(place)}") from None

        for place in () if self._is_picked else self._empty:
            for row, cells in zip(block, grid, strict=True):
                if cell := cells[place].strip():
                    raise self._error(row, place, f"{quoted(cell)} is in a column that began empty")
        if self._choice.id_column is not None:
            self._add_names(block, self._choice.id_column, grid)
        if (len(self._values) + values.nbytes) // _MEMORY_STEP > len(self._values) // _MEMORY_STEP:
            what = f"{self._path}, beyond line {block[-1].line:,},"
            require_memory(2 * _MEMORY_STEP, what, TOO_LARGE)
        self._values += values.tobytes()
        self._last = block[-1]

    def finish(self, first: int, empty: Sequence[int]) -> Vectors:
        """Return all that was added, given the file's first row's line and its empty rows'."""
        rows = np.frombuffer(self._values, np.float64).reshape(-1, len(self._choice.features))
        found, notes = self._layout, self._check_last_row(rows)
        top = found.header_line or found.first_line
        if first < top:
            lines = f"line {first}" if first == top - 1 else f"lines {first} to {top - 1}"
            notes.append(f"skipped {lines}, above the table")
        if found.header_line is None:
            notes.append(f"no header: the data begins on line {found.first_line}")
        if gaps := [line for line in empty if (found.header_line or top) < line < self._last.line]:
            notes.append(f"skipped {counted(len(gaps), 'empty row')}, from line {gaps[0]} on")
        if self._numbers.mark == ",":
            notes.append("read commas as decimal marks")
        if self._numbers.grouped:
            notes.append(f"read grouped digits, such as {self._numbers.grouped}")
        names = None if self._choice.id_column is None else self._names
        return Vectors(self._path, rows, self._choice, names, notes + self._notes)

    def _fitted(self, row: Record, width: int) -> list[str]:
        """Let a row differ from the others by empty cells at its end, and in no other way."""
        count = len(row.cells)
        if count > width and not "".join(row.cells[width:]).strip():
            return row.cells[:width]
        if count < width and all(place in self._empty for place in range(count, width)):
            return row.cells + [""] * (width - count)
        separators = layout.SEPARATORS.get(self._separator, repr(self._separator))
        fault = f"the row has {counted(count, 'cell')} between {separators}, and others {width}"
        raise self._error(row, min(count, width), fault)

    def _advice(self, place: int) -> str:
        """Say how to leave out a column that was taken by default, if it has few numbers."""
        cells = [row.cells[place] for row in self._layout.sample if place < len(row.cells)]
        if self._is_picked or 2 * sum(map(is_number, cells)) >= len(cells):
            return ""
        return f"; if the column is not a feature, list those with {self._request.prefix}columns"

    def _add_names(self, block: Sequence[Record], place: int, grid: Sequence[list[str]]) -> None:
        names = [cells[place].strip() for cells in grid]
        if not all(names) or _UNDECODED.search("".join(names)):
            for row, name in zip(block, names, strict=True):
                if not name:
                    raise self._error(row, place, "the name is empty")
                if _UNDECODED.search(name):
                    fault = f"the name cannot be decoded; {_NAME_THE_ENCODING}"
                    raise self._error(row, place, fault)
        self._names += names

    def _check_leading_zeros(self) -> None:
        for row in self._layout.sample:
            for place in self._choice.features:
                if place < len(row.cells) and _LEADING_ZERO.fullmatch(row.cells[place]):
                    raise self._error(
                        row,
                        place,
                        f"{quoted(row.cells[place])} looks like a name; pass its column as "
                        f"{self._request.prefix}id-column, or list the features with "
                        f"{self._request.prefix}columns",
                    )

    @np.errstate(all="ignore")
    def _check_last_row(self, rows: Array) -> list[str]:
        """Refuse a row that says that it sums up the others, and note one that only seems to."""
        if len(rows) <= 2:
            return []
        others, last = rows[:-1], rows[-1]
        for place, cell in enumerate(self._last.cells):
            summary = _SUMMARIES.get(cell.strip(" :").lower())
            if summary and np.isclose(summary(others, axis=0), last, rtol=1e-3).any():
                kind = "totals" if summary is np.sum else "means"
                raise self._error(self._last, place, f"this row holds {kind}; delete it")
        if last.any() and np.allclose(others.sum(axis=0), last, rtol=1e-3, atol=0):
            return [f"line {self._last.line} is used, but is the sum of the rows above it"]
        return []

    def _error(self, row: Record, place: int, fault: str) -> CommandError:
        found = self._layout
        title = found.titles[place] if place < len(found.titles) else ""
        column = f"{place + 1} ({title})" if title else str(place + 1)
        if found.header_line is None and row.line == found.first_line and "--" not in fault:
            fault += f". If this line is a title, pass --skip-lines {row.line}"
            if len(row.cells) == len(found.titles):
                fault += "; if it is the header, --header"
            elif (len(row.cells), len(found.titles), self._separator) == (1, 2, ","):
                fault += "; if it heads one column with decimal commas, --decimal ,"
        return CommandError(f"{self._path}, line {row.line}, column {column}: {fault}")

"""Read CSV and TSV files."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from halftile.arrays import Array
from halftile.io.errors import CommandError
from halftile.io.messages import counted, quoted
from halftile.io.readers import columns, layout, words
from halftile.io.readers.gather import NAME_THE_ENCODING, SURROGATE, Block, Gatherer
from halftile.io.readers.layout import Layout, Record
from halftile.io.readers.lines import LONGEST_LINE, batched, open_lines
from halftile.io.readers.lists import parse_lists
from halftile.io.readers.numbers import CellError, NumberParser, is_number
from halftile.io.readers.vectors import Dialect, NoRows, Request, TextLayout, Vectors

_HEAD_LINES = 3 * layout.SAMPLE_LINES  # NumPy prints a list over as many as 250.
_BLOCK_CELLS = 1 << 15
_LEADING_ZERO = re.compile(r"0\d+")
_SUMMARIES: dict[str, Callable[..., Array]] = {
    **dict.fromkeys(("total", "totals", "grand total", "sum"), np.sum),
    **dict.fromkeys(("mean", "average"), np.mean),
}


def read(path: Path, request: Request) -> Vectors:
    """Read a table of text, or word vectors. The numbers become float64."""
    dialect = request.dialect
    with open_lines(path, dialect, request.copy) as lines:
        head, first, separator = read_head(path, lines, dialect)
        may_be_words = separator in (None, " ") and not dialect.header
        if words.SUFFIX in map(str.lower, path.suffixes) or (
            may_be_words and words.recognise(head)
        ):
            return words.read(path, chain(head, lines), request)
        separator = separator or layout.find_separator(path, head, dialect)

        rows = layout.records(path, chain(head, lines), separator, first, dialect.quotes)
        early = list(islice(rows, layout.SAMPLE_LINES))
        if not early:
            raise NoRows(f"{path} has no rows")
        found = layout.find_layout(path, early, separator, dialect.header, _named_titles(request))
        table = _Table(path, found, request, separator)
        table.add(chain((row for row in early if row.line >= found.first_line), rows))
    return table.finish(early[0].line)


def read_head(
    path: Path, lines: Iterator[str], dialect: Dialect
) -> tuple[list[str], int, str | None]:
    """Return a table's first lines, the number of the first, and the separator if it is stated."""
    head, first = next(batched(lines, len, _HEAD_LINES, LONGEST_LINE), []), dialect.skip_lines + 1
    if head and "\0" in head[0][:8]:
        raise CommandError(f"{path}, line {first}: this is not plain text; {NAME_THE_ENCODING}")
    if head and (hint := re.fullmatch(r"sep=([^\"\r\n])[\r\n]*", head[0])):  # Excel's own
        return head[1:], first + 1, dialect.separator or hint[1]
    return head, first, dialect.separator


def _named_titles(request: Request) -> list[str]:
    picks = [request.id_column or "", *(request.columns or ()), *(request.carry or ())]
    return [title for pick in picks for title in pick.split(",") if title]


class _Table:
    """Gathers a table's values and names, and says where a faulty cell is."""

    def __init__(self, path: Path, found: Layout, request: Request, separator: str) -> None:
        self._path, self._layout, self._request, self._separator = path, found, request, separator
        for place, title in enumerate(found.titles):
            if SURROGATE.search(title):
                raise CommandError(
                    f"{path}, line {found.header_line}, column {place + 1}: the title cannot be "
                    f"decoded; {NAME_THE_ENCODING}"
                )
        lists = [place for place, why in found.unfit.items() if why == columns.LISTS_AS_TEXT]
        self._choice, self._notes = columns.choose(path, found.titles, found.unfit, request, lists)
        self._list_widths: dict[int, int | None] = {
            p: None for p in lists if p in self._choice.features
        }
        span = self._choice.span
        self._pick = itemgetter(span) if span else itemgetter(*self._choice.features)
        self._is_picked = request.columns is not None
        used = {*self._choice.features, *self._choice.labelled}
        self._empty = [p for p, why in found.unfit.items() if why == "empty" and p not in used]
        self._numbers = NumberParser(request.dialect.decimal, separator)
        self._gatherer = Gatherer(path, self._choice)
        self._last = found.sample[0]
        self._gaps = layout.Gaps(found.header_line or found.first_line)
        if not self._is_picked and request.like is None:
            self._check_leading_zeros()

    def add(self, rows: Iterator[Record]) -> None:
        """Convert the rows, a block at a time."""
        # A list costs about as much as a cell does for each ten of its characters.
        cost = (
            len(self._layout.titles) + len("".join(self._last.cells)) * len(self._list_widths) / 10
        )
        while block := list(islice(rows, math.ceil(_BLOCK_CELLS / cost))):
            self._add_block(block)

    def finish(self, first: int) -> Vectors:
        """Return all that was added, given the line of the file's first row."""
        vectors = self._gatherer.finish(self._notes)
        found, notes = self._layout, self._check_last_row(vectors.rows)
        top = found.header_line or found.first_line
        if first < top:
            lines = f"line {first}" if first == top - 1 else f"lines {first} to {top - 1}"
            notes.append(f"skipped {lines}, above the table")
        if found.header_line is None:
            notes.append(f"no header: the data begins on line {found.first_line}")
        notes += self._gaps.notes()
        if self._numbers.mark == ",":
            notes.append("read commas as decimal marks")
        if self._numbers.grouped:
            notes.append(f"read grouped digits, such as {self._numbers.grouped}")
        placed = TextLayout(self._separator, found.titles, found.header_line, found.first_line)
        return replace(vectors, notes=notes + self._notes, layout=placed)

    def _add_block(self, block: Sequence[Record]) -> None:
        width, features = len(self._layout.titles), self._choice.features
        grid = [row.cells if len(row.cells) == width else self._fitted(row, width) for row in block]

        def blame(row: int, place: int, fault: str) -> CommandError:
            return self._error(block[row], place, fault)

        def cells(place: int) -> list[Any]:
            empty = None if place == self._choice.id_column else ""
            return [row[place].strip() or empty for row in grid]

        places = features
        try:
            if self._list_widths:
                parts = []
                for place in features:
                    places = [place]
                    parts.append(self._parse_column(place, cells(place)))
                values = np.hstack(parts)
            else:
                values = self._numbers.parse(list(chain.from_iterable(map(self._pick, grid))))
        except CellError as error:
            row, at = divmod(error.place, len(places))
            raise blame(row, places[at], f"{error}{self._advice(places[at])}") from None

        for place in () if self._is_picked else self._empty:
            for row, cell in enumerate(cells(place)):
                if cell:
                    raise blame(row, place, f"{quoted(cell)} is in a column that began empty")
        self._gatherer.add(values.reshape(len(block), -1), Block(cells, blame))
        self._gaps.add(block)
        self._last = block[-1]

    def _parse_column(self, place: int, cells: Sequence[str]) -> Array:
        if place not in self._list_widths:
            return self._numbers.parse(cells)[:, np.newaxis]
        values = parse_lists(cells, self._list_widths[place])
        self._list_widths[place] = values.shape[1]
        return values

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
        if self._is_picked or self._list_widths or 2 * sum(map(is_number, cells)) >= len(cells):
            return ""
        return f"; if the column is not a feature, list those with {self._request.prefix}columns"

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
        if len(rows) <= 2 or self._list_widths:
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

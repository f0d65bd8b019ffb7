"""Work out from a text table's first lines how it is laid out: separator, title and header."""

import csv
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from halftile.io.errors import CommandError
from halftile.io.messages import counted, quoted
from halftile.io.readers.columns import LISTS_AS_TEXT, UNNAMED, comparable
from halftile.io.readers.lists import are_lists, is_list
from halftile.io.readers.numbers import is_meant_as_number, is_missing, is_number
from halftile.io.readers.vectors import Dialect

SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
SAMPLE_LINES = 200

_LONGEST_CELL = 1 << 24
_NO_QUOTES = "if quotation marks are ordinary text in this file, pass --no-quotes"


class Record(NamedTuple):
    """A row's first line, its cells, its text in the file, and the empty rows just above it."""

    line: int
    cells: list[str]
    text: str = ""
    gap: int = 0


class Gaps:
    """Counts the empty rows that lie between a table's top line and its last row."""

    def __init__(self, top: int) -> None:
        self._top, self._count, self._first = top, 0, 0

    def add(self, rows: Iterable[Record]) -> None:
        """Count those above some further rows."""
        for row in rows:
            if row.gap and row.line > self._top:
                self._count += row.gap
                self._first = self._first or row.line - row.gap

    def notes(self) -> list[str]:
        """Return what to tell the user, if anything."""
        note = f"skipped {counted(self._count, 'empty row')}, from line {self._first} on"
        return [note] if self._count else []


@dataclass(frozen=True)
class Layout:
    """Where a table's data begins, and what its columns hold.

    Attributes
    ----------
    first_line : int
        The first line that may hold data.
    header_line : int or None
    titles : list of str
        One for each column, empty if it has none.
    unfit : dict
        By place, why a column is not a feature unless it is asked for.
    sample : list of Record
        The first rows of data, with their cells stripped.
    """

    first_line: int
    header_line: int | None
    titles: list[str]
    unfit: dict[int, str]
    sample: list[Record]


def records(
    path: Path, lines: Iterable[str], separator: str, first_line: int, quotes: bool
) -> Iterator[Record]:
    """Split lines into rows, and pass over the empty ones."""
    taken: list[str] = []

    def each_line() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line.strip() + "\n" if separator == " " else line

    csv.field_size_limit(_LONGEST_CELL)
    quoting: Any = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    reader = csv.reader(
        each_line(), delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True
    )
    line, gap = first_line, 0
    try:
        for cells in reader:
            if separator == "\t" and len(taken) > 1:
                _check_no_row_is_quoted(path, Record(line, cells))
            if cells and (cells[0].strip() or "".join(cells).strip()):
                yield Record(line, cells, "".join(taken), gap)
                gap = 0
            else:
                gap += 1
            line += len(taken)
            taken.clear()
    except csv.Error as error:
        fault = f"a quotation mark is not closed where its cell ends ({error}); {_NO_QUOTES}"
        if "field limit" in str(error):
            fault = f"a cell is longer than the limit of {_LONGEST_CELL:,} characters"
            fault += f", or a quotation mark is not closed; {_NO_QUOTES}" * (len(taken) > 1)
        advice = "; if these are word vectors, end the file's name in .vec" * (separator == " ")
        raise CommandError(f"{path}, line {line}: {fault}{advice}") from error


def first_records(path: Path, lines: Sequence[str], separator: str, quotes: bool) -> list[Record]:
    """Split a file's first lines as far as they go, and strip the cells."""
    rows = []
    with suppress(CommandError):  # A real fault is met again when the rows are read.
        for row in records(path, lines, separator, 1, quotes):
            rows.append(_stripped(row))
    return rows


def _check_no_row_is_quoted(path: Path, row: Record) -> None:
    """TSV is often written with no quoting, and two stray marks then join the rows between them."""
    for place, cell in enumerate(row.cells):
        breaks = cell.count("\n") or cell.count("\r")
        if cell.count("\t") == breaks * (len(row.cells) - 1) > 0:
            raise CommandError(
                f"{path}, line {row.line}, column {place + 1}: a quotation mark joins this row "
                f"to those down to line {row.line + breaks}; remove it or quote the cell, or "
                f"{_NO_QUOTES}"
            )


def find_separator(path: Path, lines: Sequence[str], dialect: Dialect) -> str:
    """Return the separator that gives the most rows one width, with numbers in them."""
    if any("[" in line or "{" in line for line in lines):
        for separator in "\t;|,":  # The commas or spaces in lists would give even rows too.
            if _list_columns(first_records(path, lines, separator, dialect.quotes)):
                return separator
    lines = lines[:SAMPLE_LINES]
    filled = [line.strip() for line in lines if line.strip() and not line.startswith("#")]
    if dialect.decimal == "," and all(map(is_number, filled[len(filled) // 2 :])):
        return ";"  # There is one column, and its commas are decimal marks.
    agreeing: dict[str, int] = {}
    for separator in SEPARATORS:
        if separator == " " and 2 * max(agreeing.values(), default=0) >= len(filled):
            break
        rows = first_records(path, lines, separator, dialect.quotes)
        width, numeric = _shape(rows)
        if width > 1 and numeric:
            if separator not in ", " and _has_decimal_commas(rows[len(rows) // 2 :], width):
                return separator  # The commas would give even rows too, and may suit a title.
            agreeing[separator] = sum(len(row.cells) == width for row in rows)
    if agreeing:
        return max(agreeing, key=agreeing.__getitem__)
    return next((mark for mark in "\t;" if all(mark in line for line in filled[-2:])), ",")


def find_layout(
    path: Path, rows: Sequence[Record], separator: str, header: bool | None, wanted: Collection[str]
) -> Layout:
    """Find the header and the data among a table's first rows.

    Parameters
    ----------
    path : Path
    rows : sequence of Record
        The first rows, at least one.
    separator : str
    header : bool or None
        Whether there is a header, if the user has said.
    wanted : collection of str
        Titles that the user has named. A row that has one of them is a header.
    """
    rows = [_stripped(row) for row in rows]
    table = _Table(path, rows, separator, wanted)
    at = table.find_header() if header is None else table.find_given_header() if header else None
    data = list(rows[table.find_data() if at is None else at + 1 :])
    if not data:
        raise CommandError(f"{path} has a header on line {rows[-1].line}, but no rows of data")
    titles = [""] * table.width if at is None else table.titles(rows[at])

    unfit, has_lists = {}, bool(_list_columns(data))
    for place, title in enumerate(titles):
        cells = [row.cells[place] for row in data if place < len(row.cells) and row.cells[place]]
        if not cells and not title:
            unfit[place] = "empty"
        elif are_lists(cells):
            unfit[place] = LISTS_AS_TEXT
        elif _is_text(cells, has_lists) or (has_lists and not cells):
            unfit[place] = "text"
        elif UNNAMED.fullmatch(title) or (not title and any(titles)):
            unfit[place] = "no title"
    return Layout(data[0].line, None if at is None else rows[at].line, titles, unfit, data)


def _has_decimal_commas(rows: Sequence[Record], width: int) -> bool:
    """Whether the rows are of one width, and have commas, but only inside numbers."""
    cells = [cell for row in rows for cell in row.cells if "," in cell]
    return (
        bool(cells) and all(len(row.cells) == width for row in rows) and all(map(is_number, cells))
    )


def _stripped(row: Record) -> Record:
    return Record(row.line, [cell.strip() for cell in row.cells])


def _shape(rows: Sequence[Record]) -> tuple[int, list[int]]:
    """Return the usual number of cells, and the places of the columns that hold numbers.

    They are judged by the later rows that have numbers, which no title reaches.
    """
    body = [
        row.cells for row in rows if not _is_comment(row) and any(map(_is_data_cell, row.cells))
    ]
    body = body or [row.cells for row in rows]
    later = body[len(body) // 2 :]
    widths, overall = Counter(map(len, later)), Counter(len(row.cells) for row in rows)
    width = max(
        map(len, body), key=lambda n: (widths[n] if len(body) > 3 else 0, overall[n], n), default=0
    )
    full = [cells for cells in body if len(cells) == width]
    columns = (
        [cell for cell in cells if cell]
        for cells in zip(*full[len(full) // 2 :][-20:], strict=True)
    )
    has_lists = bool(_list_columns(rows))
    return width, [
        place for place, cells in enumerate(columns) if cells and not _is_text(cells, has_lists)
    ]


def _list_columns(rows: Sequence[Record]) -> list[int]:
    later = [row.cells for row in rows[len(rows) // 2 :][-20:]]
    return [p for p, cells in enumerate(zip_longest(*later, fillvalue="-")) if are_lists(cells)]


def _is_data_cell(cell: str) -> bool:
    return _is_value(cell) or is_list(cell)


def _is_value(cell: str) -> bool:
    return is_meant_as_number(cell) or is_missing(cell)


def _is_text(cells: Sequence[str], beside_lists: bool) -> bool:
    """Whether a column's cells are text. If a tenth of them are numbers, the rest are faults.

    Beside a column of lists, which is likely to hold the vectors, it takes half.
    """
    numbers, words = sum(map(is_meant_as_number, cells)), sum(not _is_value(c) for c in cells)
    return numbers < len(cells) and words > (1 if beside_lists else 9) * numbers


def _is_comment(row: Record) -> bool:
    return row.cells[0].startswith("#") and not is_missing(row.cells[0])


def _counts_up(cells: Sequence[str]) -> bool:
    if not all(cell.isdecimal() and len(cell) < 19 for cell in cells):
        return False
    return all(int(b) == int(a) + 1 for a, b in pairwise(cells))


class _Table:
    """The first rows of a table, and the tests that tell its header from titles and data."""

    def __init__(
        self, path: Path, rows: Sequence[Record], separator: str, wanted: Collection[str]
    ) -> None:
        self._path, self._rows, self._separator = path, rows, separator
        self._wanted = {comparable(title) for title in wanted if not _is_value(title)}
        self.width, numeric = _shape(rows)
        self._numeric = numeric or [place for place in _list_columns(rows) if place < self.width]
        self._last = next(row.cells for row in reversed(rows) if len(row.cells) == self.width)

    def titles(self, row: Record) -> list[str]:
        """Return a row as one title for each column, or nothing if it has another width."""
        cells = [" ".join(cell.split()) for cell in row.cells]
        if cells[0] == "#" and len(cells) > self.width:  # numpy.savetxt's header
            del cells[0]
        cells[0] = cells[0].removeprefix("# ")
        while len(cells) > self.width and not cells[-1]:
            cells.pop()
        if len(cells) < self.width and not any(self._last[len(cells) :]):
            return cells + [""] * (self.width - len(cells))
        # R's write.table gives the row names no title. Between commas, the cell that is too many
        # may instead come from a decimal comma.
        if 2 <= len(cells) == self.width - 1 and self._separator != ",":
            is_index = 0 not in self._numeric or self._is_index(0, row)
            if is_index and not any(map(is_number, cells)):
                return ["", *cells]
        return cells if len(cells) == self.width else []

    def find_header(self) -> int | None:
        """Return the header's place among the rows, if there is one."""
        found: list[int] = []
        for at, row in enumerate(self._rows):
            if self._is_header(row, may_be_numbers=not found):
                found.append(at)
                if not self._numeric:
                    break
            elif self._is_data(row):
                break
        found = [at for at in found if not _is_comment(self._rows[at])] or found[-1:]
        if len(found) > 1 and not self._follows_gap(found[-1]):
            upper, lower = (self._rows[at] for at in found[-2:])
            place = self._numeric[0]
            raise CommandError(
                f"{self._path}, line {lower.line}, column {place + 1}: "
                f"{quoted(self.titles(lower)[place])} is not a number. If this line is the "
                f"header, and not line {upper.line}, pass --skip-lines {lower.line - 1}"
            )
        return found[-1] if found else None

    def find_given_header(self) -> int | None:
        """Return the place of a header that the user vouches for: the first row that fits."""
        at = next((at for at, row in enumerate(self._rows) if self.titles(row)), None)
        if at and self._is_data(self._rows[at]) and not self._follows_gap(at):
            above = self._rows[at - 1]
            if (count := len(above.cells)) > 1 and not _is_comment(above):
                raise CommandError(
                    f"{self._path}, line {above.line}, column {min(count, self.width) + 1}: the "
                    f"header has {count} cells, and the rows {self.width}. If this line is a "
                    f"title, pass --skip-lines {above.line}"
                )
        return at

    def find_data(self) -> int:
        """With no header, skip comments, and a title that an empty line sets apart."""
        start = 0
        for at, row in enumerate(self._rows):
            if self._follows_gap(at):
                start = at
            if self._is_data(row):
                break
            if _is_comment(row) and start == at:
                start = at + 1
            elif any(map(_is_value, row.cells)):
                break
        return min(start, len(self._rows) - 1)

    def _follows_gap(self, at: int) -> bool:
        if at == 0:
            return False
        above, row = self._rows[at - 1 : at + 1]
        # A file whose every line is followed by an empty one, as Windows can write, has no gaps.
        is_spaced = all(b.line > a.line + 1 for a, b in pairwise(self._rows))
        return row.line > above.line + 1 + (is_spaced and len(self._rows) > 2)

    def _is_index(self, place: int, header: Record) -> bool:
        """Whether a column numbers the rows below `header`, from 0 or from 1."""
        numbers = self._below(header, place)
        return numbers[:1] in (["0"], ["1"]) and _counts_up(numbers)

    def _below(self, row: Record, place: int) -> list[str]:
        return [r.cells[place] for r in self._rows if r.line > row.line and place < len(r.cells)]

    def _is_data(self, row: Record) -> bool:
        return len(row.cells) == self.width and all(
            _is_data_cell(row.cells[p]) for p in self._numeric
        )

    def _is_header(self, row: Record, may_be_numbers: bool) -> bool:
        titles = self.titles(row)
        if not titles:
            return False
        first = next((place for place, title in enumerate(titles) if title), self.width)
        for place in range(first, self.width):
            if self._last[place] and not titles[place] and not self._is_index(place, row):
                return False
        if self._wanted & set(map(comparable, titles)):
            return True
        over_numbers = [titles[place] for place in self._numeric if titles[place]]
        numbers = [title for title in over_numbers if is_number(title)]
        has_words = not all(map(_is_data_cell, over_numbers))
        if self._numeric and not over_numbers:  # The only numbers are in an index with no title.
            at = self._rows.index(row) + 1
            heads_data = at < len(self._rows) and self._is_data(self._rows[at])
            is_text = may_be_numbers and not any(map(is_list, titles))
            return is_text and heads_data and not self._follows_gap(at)
        if not numbers:
            return has_words or not self._numeric
        return may_be_numbers and self._is_numbered_header(row, numbers, has_words)

    def _is_numbered_header(self, row: Record, numbers: Sequence[str], has_words: bool) -> bool:
        """Whether a row's numbers are titles, as pandas' 0, 1, 2 are, or years."""
        if numbers == ["0"] and not has_words:
            return self._is_series_header(row)
        if len(numbers) < 2 or not _counts_up(numbers):
            return False
        below = [other.cells for other in self._rows if other.line > row.line][:1]
        fractions = sum(not cell.lstrip("-").isdecimal() for cells in below for cell in cells)
        is_usual = int(numbers[0]) == 0 or 1800 <= int(numbers[0]) <= 2100
        if is_usual and (has_words or (not row.cells[0] and self._last[0])):
            return True
        if is_usual or (len(numbers) > 2 and fractions >= len(numbers)):
            raise CommandError(
                f"{self._path}, line {row.line}, column {row.cells.index(numbers[0]) + 1}: "
                f"{numbers[0]}, {numbers[1]} and so on may be the columns' titles or a row of "
                "data; pass --header or --no-header"
            )
        return False

    def _is_series_header(self, row: Record) -> bool:
        """Whether a lone 0 is the title that pandas gives to a column without one."""
        if not row.cells[0] and self._last[0]:
            return True
        place = row.cells.index("0")
        below = self._below(row, place)
        if below and not any(cell.lstrip("-").isdecimal() for cell in below):
            raise CommandError(
                f"{self._path}, line {row.line}, column {place + 1}: 0 may be the column's title "
                "or a value; pass --header or --no-header"
            )
        return False

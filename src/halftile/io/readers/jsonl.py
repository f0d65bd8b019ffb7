"""Open JSON Lines files, and JSON arrays of records.

Python's parser reads each record, since Arrow's would retype text that looks like a date, give no
line for a fault, and refuse a file for mixing types in a column that nobody asked for.
"""

import json
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, count, islice
from pathlib import Path
from typing import Any, NamedTuple

from halftile.io.errors import CommandError, first_line
from halftile.io.readers import columns, lines
from halftile.io.readers.gather import Block, Table
from halftile.io.readers.lines import Text, batched, open_text
from halftile.io.readers.lists import are_lists
from halftile.io.readers.vectors import NoRows, Request

SUFFIXES = (".jsonl", ".ndjson", ".json")

_BLOCK_ROWS = 256
_CHUNK = 1 << 20
_SPACE = re.compile(r"[ \t\r\n]*")
_ARRAY_OF_RECORDS = re.compile(r'\s*\[\s*[]{["]')  # and not a line that is a list of numbers
_UNDECIDED = re.compile(r"\s*\[?\s*")


class JsonRecord(NamedTuple):
    """A row's cells by their titles, its text in the file, and where that begins."""

    cells: dict[str, Any]
    text: str
    line: int
    number: int | None = None  # in an array, which may be all on one line


@contextmanager
def open_table(path: Path, request: Request) -> Iterator[Table]:
    """Open a file. Its columns are the keys of its first rows."""
    with open_text(path, request.dialect, request.copy) as text:
        _, rest = records(text)
        sample = list(islice(rest, _BLOCK_ROWS))
        if not sample:
            raise NoRows(f"{path} has no rows")
        titles = list(dict.fromkeys(key for record in sample for key in record.cells))

        def blocks(places: Sequence[int]) -> Iterator[Block]:
            for some in batched(chain(sample, rest), lambda row: len(row.text), _BLOCK_ROWS):
                yield block(path, titles, some)

        kinds = [_kind([record.cells.get(title) for record in sample]) for title in titles]
        yield Table(titles, kinds, blocks)


def records(text: Text) -> tuple[bool, Iterator[JsonRecord]]:
    """Return whether a file is an array, and its records."""
    start, first = "", text.first_line
    for piece in text.pieces:
        if not start and piece.isspace():
            first += 1
            continue
        start += piece
        if not _UNDECIDED.fullmatch(piece) or len(start) > 1024:
            break
    is_array = bool(_ARRAY_OF_RECORDS.match(start))
    text = text._replace(pieces=chain(filter(None, [start]), text.pieces), first_line=first)
    return is_array, iter(_Array(text)) if is_array else _lines(text)


def block(path: Path, titles: Sequence[str], rows: Sequence[JsonRecord]) -> Block:
    """Return some records as a block of a table with these titles."""

    def blame(row: int, place: int, fault: str) -> CommandError:
        record = "" if rows[row].number is None else f", record {rows[row].number}"
        where = f"line {rows[row].line}{record}, column {titles[place]}"
        return CommandError(f"{path}, {where}: {fault}")

    return Block(lambda place: [row.cells.get(titles[place]) for row in rows], blame)


def _lines(text: Text) -> Iterator[JsonRecord]:
    for number, line in enumerate(text.lines(), text.first_line):
        if line.isspace():
            continue
        try:
            value = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise CommandError(
                f"{text.path}, line {number}: this is not JSON ({_fault(error)}); each line must "
                "hold one whole object, or the file one array of them, as pandas' "
                "to_json(orient='records') writes"
            ) from None
        yield JsonRecord(_cells(value), line, number)


class _Array:
    """Yields the elements of an array, or of several in a row, and holds only a few at a time."""

    def __init__(self, text: Text) -> None:
        self._text, self._buffer, self._at = text, "", 0
        self._line = text.first_line
        self._decode = json.JSONDecoder().raw_decode

    def __iter__(self) -> Iterator[JsonRecord]:
        numbers = count(1)
        while self._peek():
            self._take("[")
            mark = self._take("]") if self._peek() == "]" else ","
            while mark == ",":
                self._peek()
                value, end = self._element()
                text = self._buffer[self._at : end]
                yield JsonRecord(_cells(value), text, self._line, next(numbers))
                self._advance(end)
                mark = self._take(",]")

    def _element(self) -> tuple[Any, int]:
        """Decode the next value, and read on for as long as it may only be cut short."""
        while True:
            try:
                value, end = self._decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                near_end = error.pos > len(self._buffer) - 16  # within a word such as -Infinity
                if not ((near_end or error.msg.startswith("Unterminated")) and self._read_on()):
                    self._advance(error.pos)
                    raise self._error(_fault(error)) from None
            except (ValueError, RecursionError) as error:
                raise self._error(_fault(error)) from None
            else:
                if end - self._at > lines.LONGEST_LINE:
                    raise self._too_long()
                return value, end

    def _peek(self) -> str:
        """Pass over white space, and return the next character, or none at the file's end."""
        while True:
            space = _SPACE.match(self._buffer, self._at)
            self._advance(space.end() if space else self._at)
            if self._at < len(self._buffer) or not self._read_on():
                return self._buffer[self._at : self._at + 1]

    def _take(self, marks: str) -> str:
        if not (mark := self._peek()) or mark not in marks:
            raise self._error(f"Expecting {' or '.join(map(repr, marks))}")
        self._at += 1
        return mark

    def _advance(self, end: int) -> None:
        self._line += self._buffer.count("\n", self._at, end)
        self._at = end

    def _read_on(self) -> bool:
        """At least double what is held, so that a long record is decoded only a few times."""
        held = len(self._buffer) - self._at
        if held > lines.LONGEST_LINE:
            raise self._too_long()
        more = next(batched(self._text.pieces, len, sys.maxsize, max(held, _CHUNK)), [])
        if more:
            self._buffer, self._at = "".join([self._buffer[self._at :], *more]), 0
        return bool(more)

    def _error(self, fault: str) -> CommandError:
        return CommandError(f"{self._text.path}, line {self._line}: this is not JSON ({fault})")

    def _too_long(self) -> CommandError:
        return CommandError(
            f"{self._text.path}, line {self._line}: the record is longer than the limit of "
            f"{lines.LONGEST_LINE:,} characters"
        )


def _cells(value: Any) -> dict[str, Any]:
    if isinstance(value, dict):
        return value
    return {"vector" if isinstance(value, list) else "text": value}


def _fault(error: Exception) -> str:
    return str(getattr(error, "msg", first_line(error))).removesuffix(" at")


def _kind(cells: Sequence[Any]) -> str:
    """Judge a column by most of its cells, so that the others are met as faults in their lines."""
    filled = [cell for cell in cells if cell is not None]
    if 2 * sum(map(_is_number, filled)) > len(filled):
        return columns.NUMBERS
    if 2 * sum(isinstance(c, list) and any(map(_is_number, c)) for c in filled) > len(filled):
        return columns.LISTS
    return columns.LISTS_AS_TEXT if are_lists(filled) else "not numbers"


def _is_number(cell: Any) -> bool:
    return type(cell) in (int, float)

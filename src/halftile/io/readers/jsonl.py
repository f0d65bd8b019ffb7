"""Open JSON Lines files.

Python's parser reads each line, since Arrow's would retype text that looks like a date, give no
line for a fault, and refuse a file for mixing types in a column that nobody asked for.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any

from halftile.io.errors import CommandError, first_line
from halftile.io.readers import columns
from halftile.io.readers.gather import Block, Table
from halftile.io.readers.lines import open_lines
from halftile.io.readers.lists import are_lists
from halftile.io.readers.vectors import NoRows, Request

SUFFIXES = (".jsonl", ".ndjson", ".json")

_BLOCK_ROWS = 256

_Record = tuple[int, dict[str, Any]]  # a line's number, and its object


@contextmanager
def open_table(path: Path, request: Request) -> Iterator[Table]:
    """Open a file. Its columns are the keys of its first rows."""
    with open_lines(path, request.dialect) as lines:
        records = _records(path, lines, request.dialect.skip_lines + 1)
        sample = list(islice(records, _BLOCK_ROWS))
        if not sample:
            raise NoRows(f"{path} has no rows")
        titles = list(dict.fromkeys(key for _, record in sample for key in record))

        def blocks(places: Sequence[int]) -> Iterator[Block]:
            rest = chain(sample, records)
            while some := list(islice(rest, _BLOCK_ROWS)):
                yield _block(path, titles, some)

        yield Table(titles, [_kind([r.get(title) for _, r in sample]) for title in titles], blocks)


def _records(path: Path, lines: Iterable[str], first: int) -> Iterator[_Record]:
    for number, line in enumerate(lines, first):
        if line.isspace():
            continue
        try:
            value = json.loads(line)
        except (ValueError, RecursionError) as error:
            fault = getattr(error, "msg", first_line(error)).removesuffix(" at")
            raise CommandError(
                f"{path}, line {number}: this is not JSON ({fault}); each line must hold one whole "
                "object, as pandas' to_json(orient='records', lines=True) writes them"
            ) from None
        is_table = isinstance(value, list) and value and isinstance(value[0], dict)
        for record in value if is_table else [value]:
            title = "vector" if isinstance(record, list) else "text"
            yield number, record if isinstance(record, dict) else {title: record}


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


def _block(path: Path, titles: Sequence[str], records: Sequence[_Record]) -> Block:
    def blame(row: int, place: int, fault: str) -> CommandError:
        return CommandError(f"{path}, line {records[row][0]}, column {titles[place]}: {fault}")

    return Block(lambda place: [record.get(titles[place]) for _, record in records], blame)

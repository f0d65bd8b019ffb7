"""Read word vectors as GloVe and word2vec write them: on each line a token, and its numbers.

Nothing is quoted, so any token can occur. word2vec adds a first line, of the rows and columns.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, compress, islice
from pathlib import Path

from halftile.arrays import Array
from halftile.io.errors import CommandError
from halftile.io.messages import counted
from halftile.io.readers import columns
from halftile.io.readers.gather import Block, Gatherer
from halftile.io.readers.numbers import CellError, NumberParser, is_meant_as_number
from halftile.io.readers.vectors import NoRows, Request, Vectors

SUFFIX = ".vec"

_BLOCK_ROWS = 256
_SHAPE = re.compile(r"\s*([0-9]{1,18})[ \t]+([0-9]{1,9})\s*")
_OPEN_QUOTE = re.compile(r'"(?!.*"\Z)')


def recognise(head: Sequence[str]) -> bool:
    """Whether a file's first lines are word vectors that would not do as a table with spaces."""
    rows = [fields for fields in map(_fields, head) if fields]
    if len(rows) < 2 or not all(map(is_meant_as_number, (*rows[1][1:], *rows[-1][1:]))):
        return False
    if _shape(head[0], rows[1]):
        return bool(head[1].strip()) or not is_meant_as_number(rows[1][0])
    if len(rows[0]) < 3 or not all(map(is_meant_as_number, rows[0][1:])) or " " not in head[0]:
        return False
    tokens = [fields[0] for fields in rows if len(fields) == len(rows[0])]
    numbers = sum(map(is_meant_as_number, tokens))
    is_awkward = 10 * numbers >= len(tokens) or any(map(_OPEN_QUOTE.match, tokens))
    has_words = not any(re.search(r"\d[,;|]|[,;|]-?\d", token) for token in tokens[:3])
    return is_awkward and has_words and 2 * numbers < len(tokens) > 0.9 * len(rows)


def read(path: Path, lines: Iterable[str], request: Request) -> Vectors:
    """Read the lines of a file. Each row is named by its token."""
    numbered = enumerate(lines, request.dialect.skip_lines + 1)
    rows = ((number, fields) for number, line in numbered if (fields := _fields(line)))
    early = list(islice(rows, 2))
    if not early:
        raise NoRows(f"{path} has no rows")
    promised = _shape(" ".join(early[0][1]), early[-1][1])
    width = len(early[-1 if promised else 0][1]) - 1
    choice, notes = columns.choose(path, [""] * (1 + width), {0: "text"}, request.named_by("1"))
    gatherer, numbers = Gatherer(path, choice), NumberParser(request.dialect.decimal or ".", " ")

    def blame(row: int, place: int, fault: str) -> CommandError:
        return CommandError(f"{path}, line {block[row][0]}, column {place + 1}: {fault}")

    rest = chain(early[bool(promised) :], rows)
    while block := list(islice(rest, _BLOCK_ROWS)):
        for row, (_, fields) in enumerate(block):
            if len(fields) > 1 + width and not is_meant_as_number(fields[-width - 1]):
                # A few of GloVe's tokens have spaces.
                fields[:-width] = [" ".join(fields[:-width])]
            if (count := len(fields) - 1) != width:
                fault = f"the token has {counted(count, 'number')}, and others {width}"
                raise blame(row, 1 + min(count, width), fault)
        try:
            values = numbers.parse([fields[p] for _, fields in block for p in choice.features])
        except CellError as error:
            row, feature = divmod(error.place, len(choice.features))
            raise blame(row, choice.features[feature], str(error)) from None
        cells = Block(lambda place: [fields[place] for _, fields in block], blame)
        gatherer.add(values.reshape(len(block), -1), cells)

    vectors = gatherer.finish(["read as word vectors", *notes])
    if promised and promised != len(vectors.rows):
        raise CommandError(
            f"{path}, line {early[0][0]}: it promises {counted(promised, 'row')}, and the file has "
            f"{len(vectors.rows):,}; to read those, pass --skip-lines {early[0][0]}"
        )
    return vectors


def kept_lines(lines: Iterable[str], keep: Array) -> Iterator[str]:
    """Yield the lines of the rows where `keep` is true, under any line of counts."""
    filled = (line for line in lines if _fields(line))
    early = list(islice(filled, 2))
    if _shape(early[0], _fields(early[-1])):
        yield re.sub("[0-9]+", str(keep.sum()), early.pop(0), count=1)
    yield from compress(chain(early, filled), keep)


def _fields(line: str) -> list[str]:
    """Split at ASCII's spaces only, since any other character may be part of a token."""
    return list(filter(None, line.rstrip("\r\n").replace("\t", " ").split(" ")))


def _shape(line: str, below: Sequence[str]) -> int | None:
    """Return the rows that word2vec's first line promises, if `line` is one."""
    found = _SHAPE.fullmatch(line)
    return int(found[1]) if found and int(found[2]) == len(below) - 1 > 1 else None

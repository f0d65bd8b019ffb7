"""Read text within limits, so that an endless pipe or a small ``.gz`` cannot exhaust the memory."""

import gzip
import io
import json
import os
import sys
import tempfile
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeVar

from halftile.io.errors import CommandError, first_line, reading
from halftile.io.messages import progress_bar
from halftile.io.readers.vectors import Dialect
from halftile.system import require_memory

T = TypeVar("T")

LONGEST_LINE = 1 << 26  # characters, or some twenty copies of War and Peace
_MOST_BLANK_LINES = 1 << 21  # in a row: twice the rows of a spreadsheet
_LONGEST_PROMPT = 1 << 23  # bytes, or some two million tokens
_LARGEST_COPY = 1 << 31  # bytes

_BLANK = " \t\r\n,;|"
_CHUNK = 1 << 20
_MEMORY_STEP = 1 << 24
_MARKED = ("utf-8-sig", "utf-16", "utf-32")  # by a byte-order mark, which outranks --encoding


class Text(NamedTuple):
    """An open file of text, after the lines that the user said to skip.

    `pieces` are its lines with their ends, except that a line beyond the limit comes in several.
    """

    path: Path
    pieces: Iterator[str]
    first_line: int
    encoding: str

    def lines(self) -> Iterator[str]:
        """Yield whole lines, and refuse one that is too long."""
        for number, piece in enumerate(self.pieces, self.first_line):
            if len(piece) > LONGEST_LINE:
                raise CommandError(
                    f"{self.path}, line {number}: the line is longer than the limit of "
                    f"{LONGEST_LINE:,} characters"
                )
            yield piece


@contextmanager
def open_text(
    path: Path, dialect: Dialect, copy: Path | None = None, *, quiet: bool = False
) -> Iterator[Text]:
    """Open a file or a pipe for one pass, and show its progress unless `quiet`.

    `copy` is what `rereadable` gave for the path.
    """
    with _open(copy or path) as raw, progress_bar("read", quiet=quiet) as advance:
        size = os.fstat(raw.fileno()).st_size if raw.seekable() else 0
        content = gzip.GzipFile(fileobj=raw) if path.suffix.lower() == ".gz" else raw
        try:
            encoding: str = json.detect_encoding(content.peek(4)[:4])
            if encoding not in _MARKED:
                encoding = dialect.encoding or encoding
            # Bytes that do not decode matter only in a cell that is used, whose place is known.
            with io.TextIOWrapper(content, encoding, "surrogateescape", newline="") as file:
                pieces = _pieces(path, file, lambda: advance(raw.tell() / size if size else 0.0))
                deque(islice(Text(path, pieces, 1, encoding).lines(), dialect.skip_lines), 0)
                yield Text(path, pieces, dialect.skip_lines + 1, encoding)
        except UnicodeError as error:
            raise CommandError(f"{path} is not {encoding} text: {first_line(error)}") from error
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise CommandError(f"cannot decompress {path}: {first_line(error)}") from error


@contextmanager
def open_lines(path: Path, dialect: Dialect, copy: Path | None = None) -> Iterator[Iterator[str]]:
    """Yield the lines after those to skip, with their ends."""
    with open_text(path, dialect, copy) as text:
        yield text.lines()


@contextmanager
def rereadable(path: Path) -> Iterator[Path | None]:
    """Yield a temporary copy of a pipe, which can be read only once, or None for anything else."""
    if str(path) != "-" and (os.path.isfile(path) or os.path.isdir(path)):
        yield None
        return
    with tempfile.NamedTemporaryFile(prefix="halftile-", buffering=0) as copy:
        with reading(path), _open(path) as source:
            _copy(path, source, copy.name)
        yield Path(copy.name)


def read_standard_input() -> str:
    """Return all of standard input as one text, such as a prompt."""
    content = b"" if sys.stdin is None else sys.stdin.buffer.read(_LONGEST_PROMPT + 1)
    if len(content) > _LONGEST_PROMPT:
        raise CommandError(f"standard input is longer than the limit of {_LONGEST_PROMPT:,} bytes")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise CommandError(f"standard input is not UTF-8 text: {error}") from error


def batched(
    items: Iterable[T], size: Callable[[T], int], count: int = 1024, characters: int = 1 << 22
) -> Iterator[list[T]]:
    """Yield lists that end at `count` items, or sooner once their sizes reach `characters`.

    Examples
    --------
    >>> list(batched(["a", "b", "c", "long", "d"], len, 2, 4))
    [['a', 'b'], ['c', 'long'], ['d']]
    """
    batch: list[T] = []
    held = 0
    for item in items:
        batch.append(item)
        held += size(item)
        if len(batch) == count or held >= characters:
            yield batch
            batch, held = [], 0
    if batch:
        yield batch


def _open(path: Path) -> io.BufferedReader:
    if str(path) != "-":
        return path.open("rb")
    if sys.stdin is None:
        raise CommandError("standard input is closed")
    return open(sys.stdin.fileno(), "rb", closefd=False)


def _pieces(path: Path, file: io.TextIOWrapper, on_chunk: Callable[[], None]) -> Iterator[str]:
    blanks, read, next_chunk, next_check = 0, 0, 0, _MEMORY_STEP
    for number, piece in enumerate(iter(partial(file.readline, LONGEST_LINE + 1), ""), 1):
        blanks = 0 if piece.lstrip(_BLANK) else blanks + 1
        if blanks > _MOST_BLANK_LINES:
            raise CommandError(
                f"{path}, line {number - blanks + 1}: more blank lines follow than the limit of "
                f"{_MOST_BLANK_LINES:,} in a row"
            )
        yield piece
        read += len(piece)
        if read >= next_chunk:
            on_chunk()
            next_chunk = read + _CHUNK
            if read >= next_check:  # Whatever the caller keeps of the lines shows here.
                require_memory(8 * _MEMORY_STEP, f"{path}, beyond line {number},", "split the file")
                next_check = read + _MEMORY_STEP


def _copy(path: Path, source: BinaryIO, target: str) -> None:
    try:
        with open(target, "wb") as file:
            while chunk := source.read(_CHUNK):
                if file.tell() + len(chunk) > _LARGEST_COPY:
                    raise CommandError(
                        f"{path} is longer than the limit of {_LARGEST_COPY:,} bytes for a pipe "
                        "that must be read twice; save it as a file"
                    )
                file.write(chunk)
    except OSError as error:
        raise CommandError(
            f"cannot keep a copy of {path} in {tempfile.gettempdir()}: {error.strerror}; set "
            "TMPDIR to a folder that has room"
        ) from error

"""Open a text file for one pass over its lines, so that it may be a pipe."""

import gzip
import io
import json
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from halftile.io.errors import CommandError, first_line
from halftile.io.messages import progress_bar
from halftile.io.readers.vectors import Dialect

_CHUNK = 1 << 20
_MARKED = ("utf-8-sig", "utf-16", "utf-32")  # by a byte-order mark, which outranks --encoding


@contextmanager
def open_lines(path: Path, dialect: Dialect) -> Iterator[Iterator[str]]:
    """Yield the lines after those to skip, with their ends, and show progress as they are read."""
    is_stdin = str(path) == "-"
    if is_stdin and sys.stdin is None:
        raise CommandError("standard input is closed")
    with (
        open(sys.stdin.fileno() if is_stdin else path, "rb", closefd=not is_stdin) as raw,
        progress_bar("read") as advance,
    ):
        size = os.fstat(raw.fileno()).st_size if raw.seekable() else 0
        content = gzip.GzipFile(fileobj=raw) if path.suffix.lower() == ".gz" else raw

        def lines() -> Iterator[str]:
            while chunk := text.readlines(_CHUNK):
                advance(raw.tell() / size if size else 0.0)
                yield from chunk

        try:
            encoding: str = json.detect_encoding(content.peek(4)[:4])
            if encoding not in _MARKED:
                encoding = dialect.encoding or encoding
            # Bytes that do not decode matter only in a cell that is used, whose place is known.
            text = io.TextIOWrapper(content, encoding, "surrogateescape", newline="")
            yield islice(lines(), dialect.skip_lines, None)
        except UnicodeError as error:
            raise CommandError(f"{path} is not {encoding} text: {first_line(error)}") from error
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise CommandError(f"cannot decompress {path}: {first_line(error)}") from error

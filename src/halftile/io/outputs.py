"""Write a file whole or not at all."""

import errno
import gzip
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import BinaryIO, cast

from halftile import files
from halftile.io.errors import CommandError, first_line
from halftile.io.messages import say
from halftile.io.readers import shards


def check_writable(path: Path, inputs: Iterable[Path | None] = ()) -> None:
    """Fail now rather than after the work, and leave the file as it is."""
    with naming(path):
        if path.is_dir():
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        if path.exists() and not os.access(path, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        if path.is_file() and any(_is_read_from(path, source) for source in inputs if source):
            raise CommandError(f"{path} is an input of this command; write to another file")
        if not is_stream(path):
            with files.draft_beside(Path(os.path.realpath(path))):
                pass


def _is_read_from(path: Path, source: Path) -> bool:
    if os.path.isdir(source):
        is_shard = any(path.suffix.lower() in kind for kind in shards.SUFFIXES)
        return is_shard and path.parent.resolve().is_relative_to(source.resolve())
    return os.path.exists(source) and path.samefile(source)


def file_or_none(path: Path | None) -> Path | None:
    """Return None for the names of standard output."""
    return None if str(path) in ("-", "/dev/stdout") else path


def is_stream(path: Path) -> bool:
    """Whether this is a device or a pipe, which is written to and never replaced."""
    return path.is_char_device() or path.is_fifo()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a file to write, which takes the place of `path` if the block ends well."""
    with naming(path), nullcontext(path) if is_stream(path) else files.replacing(path) as draft:
        yield draft


@contextmanager
def opening(path: Path | None) -> Iterator[BinaryIO]:
    """Yield standard output, or a file as in `replacing`, compressed if its name ends in .gz."""
    if path is None:
        sys.stdout.flush()
        yield sys.stdout.buffer
        return
    with replacing(path) as draft, draft.open("wb") as file:
        if path.suffix.lower() == ".gz":
            with gzip.GzipFile("", "wb", 6, file, mtime=0) as compressed:
                yield cast(BinaryIO, compressed)
        else:
            yield file
    say(f"Wrote {path}")


@contextmanager
def changing(path: Path) -> Iterator[None]:
    """Make other commands wait while this one reads, changes and replaces a file.

    The lock is a hidden file beside it, since the file itself is replaced.
    """
    import filelock

    if not os.path.isfile(path):
        yield
        return
    target = Path(os.path.realpath(path))
    lock = filelock.FileLock(target.with_name(f".{target.name[:60]}.lock"))
    with naming(path):
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            say(f"Waiting for another command to finish changing {path}")
            lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Report a failure to write as one of `path`."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise CommandError(f"cannot write {path}: {error.strerror or first_line(error)}") from error

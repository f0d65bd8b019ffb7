"""Write a file whole or not at all."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from halftile.cli.errors import CommandError, first_line


def check_writable(path: Path, inputs: Iterable[Path | None] = ()) -> None:
    """Fail now rather than after the work, and leave the file as it is."""
    with _naming(path):
        if path.is_dir():
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        if path.exists() and not os.access(path, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        if path.is_file() and any(os.path.exists(p) and path.samefile(p) for p in inputs if p):
            raise CommandError(f"{path} is an input of this command; write to another file")
        if not is_stream(path):
            _draft_beside(Path(os.path.realpath(path))).unlink()


def is_stream(path: Path) -> bool:
    """Whether this is a device or a pipe, which is written to and never replaced."""
    return path.is_char_device() or path.is_fifo()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a file to write, which takes the place of `path` if the block ends well."""
    with _naming(path):
        if is_stream(path):
            yield path
            return
        target = Path(os.path.realpath(path))
        draft = _draft_beside(target)
        try:
            yield draft
            with draft.open("rb") as file:
                os.fsync(file.fileno())
            with suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def _draft_beside(target: Path) -> Path:
    draft = target.with_name(f".halftile-{uuid.uuid4().hex}.tmp")
    draft.touch(exist_ok=False)
    return draft


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise CommandError(f"cannot write {path}: {error.strerror or first_line(error)}") from error

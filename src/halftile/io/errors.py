"""Errors that reach the user as one line, with no traceback."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class CommandError(Exception):
    """Bad input to a command. The message names the cause."""


def first_line(error: BaseException) -> str:
    """Return the first line of an exception's message, or its type if it has none."""
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Check that a file is there, and report a failure to read it."""
    try:
        if str(path) != "-":
            path.stat()
        yield
    except OSError as error:
        raise CommandError(f"cannot read {path}: {error.strerror or first_line(error)}") from error


@contextmanager
def reporting_models() -> Iterator[None]:
    """Pass on what `halftile.models` has to say about a checkpoint or an argument."""
    try:
        yield
    except ValueError as error:
        raise CommandError(str(error)) from error

"""Errors that reach the user as one line, with no traceback."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class CommandError(Exception):
    """Bad input to a command. The message names the cause."""


def first_line(error: BaseException) -> str:
    """Return the first line of an exception's message, or its type if it has none."""
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """Import an optional package, or say which of halftile's extras brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise CommandError(f"{purpose} needs {package}: pip install 'halftile[{extra}]'") from error


@contextmanager
def reporting_models() -> Iterator[None]:
    """Pass on what `halftile.models` has to say about a checkpoint or an argument."""
    try:
        yield
    except (ImportError, MemoryError, ValueError) as error:
        raise CommandError(str(error) or "out of memory") from error

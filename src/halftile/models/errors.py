"""What goes wrong in loading or running a model."""

import importlib
from typing import Any


class CheckpointError(ValueError):
    """A checkpoint is missing or damaged, or needs something that halftile does not implement."""

    __module__ = "halftile.models"


def import_extra(module: str) -> Any:
    """Import a package of the ``models`` extra, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(
            f"halftile.models needs {package}: pip install 'halftile[models]'"
        ) from error


def require_unicode(text: str, what: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(
            f"{what} is not valid Unicode: it has the lone surrogate {text[error.start]!r}"
        ) from None

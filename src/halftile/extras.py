"""The optional packages, which are imported when they are first needed."""

import importlib
from typing import Any


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """Import an optional package, or raise an `ImportError` that names the extra which has it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(f"{purpose} needs {package}: pip install 'halftile[{extra}]'") from error

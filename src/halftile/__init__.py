"""BF16 matrix multiplication and exact nearest neighbours on a CPU's low-precision hardware."""

# ruff: noqa: F405

import sys as _sys
from importlib import import_module as _import_module
from importlib.metadata import version as _version
from typing import TYPE_CHECKING


def _is_the_command() -> bool:
    """Whether this process was started as ``halftile`` or ``python -m halftile``."""
    started = _sys.orig_argv[-len(_sys.argv) :][:1]
    return [name.rpartition("/")[2] for name in started] == ["halftile"]


# Importing ml_dtypes takes most of a second, which ``--help`` should not wait for. Programs get
# everything at once, since they may count on the import to register bfloat16 with NumPy.
if TYPE_CHECKING or not _is_the_command():
    from halftile._api import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'halftile' has no attribute {name!r}")
        value = globals()[name] = getattr(_import_module("halftile._api"), name)
        return value


__version__ = _version("halftile")

__all__ = [
    "Index",
    "PackedWeight",
    "bfloat16",
    "config_context",
    "gated_linear",
    "get_config",
    "knn",
    "linear",
    "machine",
    "matmul",
    "pack",
    "pairwise_distances",
    "profile",
    "set_config",
    "to_bfloat16",
]

"""BF16 matrix multiplication and exact nearest neighbours on a CPU's low-precision hardware."""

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
    from halftile.arrays import bfloat16
    from halftile.config import config_context, get_config, set_config
    from halftile.cpu import machine
    from halftile.gemm.convert import to_bfloat16
    from halftile.gemm.linear import gated_linear, linear
    from halftile.gemm.matmul import matmul
    from halftile.gemm.packed import PackedWeight, pack
    from halftile.profiling import profile
    from halftile.search.index import Index
    from halftile.search.knn import knn
    from halftile.search.pairwise import pairwise_distances
else:
    _MODULES = {
        "bfloat16": "arrays",
        "config_context": "config",
        "get_config": "config",
        "set_config": "config",
        "machine": "cpu",
        "to_bfloat16": "gemm.convert",
        "gated_linear": "gemm.linear",
        "linear": "gemm.linear",
        "matmul": "gemm.matmul",
        "PackedWeight": "gemm.packed",
        "pack": "gemm.packed",
        "profile": "profiling",
        "Index": "search.index",
        "knn": "search.knn",
        "pairwise_distances": "search.pairwise",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'halftile' has no attribute {name!r}")
        value = globals()[name] = getattr(_import_module(f"halftile.{_MODULES[name]}"), name)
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

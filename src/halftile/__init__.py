"""BF16 matrix multiplication and exact nearest neighbours on a CPU's low-precision hardware."""

from importlib.metadata import version as _version

from halftile.arrays import bfloat16
from halftile.config import config_context, get_config, set_config
from halftile.cpu import machine
from halftile.gemm.convert import to_bfloat16
from halftile.gemm.linear import gated_linear, linear
from halftile.gemm.matmul import matmul
from halftile.gemm.packed import PackedWeight, pack
from halftile.profiling import profile
from halftile.search.duplicates import duplicates
from halftile.search.index import Index
from halftile.search.knn import knn
from halftile.search.pairwise import pairwise_distances

__version__ = _version("halftile")

__all__ = [
    "Index",
    "PackedWeight",
    "bfloat16",
    "config_context",
    "duplicates",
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

"""An estimator answers for the rows as they were at `fit`, so it copies any that could change."""

import mmap
from typing import Any

import numpy as np
from scipy.sparse import issparse


def may_change(rows: Any, given: Any) -> bool:
    """Whether the user could write to `rows`, which validation has made of what was `given`."""
    if issparse(rows):
        return True
    if isinstance(given, list | tuple):
        return False
    if isinstance(given, np.ndarray) and not np.may_share_memory(rows, given):
        return False
    # An array's own flag proves nothing, since another view of its memory may be writable.
    memory = rows
    while isinstance(memory, np.ndarray | memoryview):
        memory = memory.base if isinstance(memory, np.ndarray) else memory.obj
    return not (isinstance(memory, bytes | mmap.mmap) and memoryview(memory).readonly)


def tree_over(tree: Any, rows: Any) -> Any:
    """One of scikit-learn's trees, with `rows` in place of the equal ones that it was built on."""
    old, *rest = tree.__getstate__()
    kind: Any = type(tree)
    moved = kind.__new__(kind)
    moved.__setstate__((np.ascontiguousarray(rows, old.dtype), *rest))
    return moved

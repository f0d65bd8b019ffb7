"""Work on distances that gives the same result if another library has left flush-to-zero on.

The core sets the floating-point mode for itself, but NumPy would take a subnormal number for zero.
"""

import numpy as np
from numpy.typing import NDArray

from halftile.arrays import F64, Array


def ranks(values: Array | float) -> NDArray[np.int64]:
    """Integers that compare as the values do. None of them may be NaN."""
    bits = np.asarray(values, F64).view(np.int64)
    return np.where(bits < 0, -(bits & np.iinfo(np.int64).max), bits)

"""Rounding to BF16, once and to nearest even."""

from typing import Any

import numpy as np

from halftile import _core, config
from halftile.arrays import BF16, F32, F64, Array, Dtype, as_array, is_torch, to_torch


def to_bfloat16(x: Any) -> Any:
    """Round to BF16, to nearest even.

    Subnormals are kept, NaN stays NaN, and float64 is rounded once, not by way of float32.

    Parameters
    ----------
    x : array_like or torch.Tensor of real numbers

    Returns
    -------
    ndarray or torch.Tensor
        A new array of the same shape. A tensor if `x` is one.

    Examples
    --------
    >>> import halftile as ht
    >>> ht.to_bfloat16([1 + 2**-8, 1 + 3 * 2**-8]).astype(float).tolist()
    [1.0, 1.015625]
    """
    array = as_array(x, "to_bfloat16", "x")
    if array.dtype.kind == "c":
        raise TypeError(f"to_bfloat16: x is {array.dtype}; convert x.real and x.imag apart")
    result = _rounded(array)
    return to_torch(result) if is_torch(x) else result


def cast(array: Array, dtype: Dtype) -> Array:
    """`astype`, with one rounding on the way to BF16, and no copy when the type is right."""
    if dtype == BF16 and array.dtype != BF16:
        return _rounded(array)
    return array.astype(dtype, copy=False)


def _rounded(array: Array) -> Array:
    result = np.empty(array.shape, BF16)
    if array.size == 0:
        return result
    if array.dtype not in (F32, BF16):
        array = array.astype(F32) if np.can_cast(array.dtype, F32) else _round_to_odd(array)
    shape = (-1,) if array.flags.c_contiguous else (-1, array.shape[-1])
    settings = config.current()
    _core.convert(
        array.reshape(shape), result.reshape(shape), settings.native, settings.thread_count()
    )
    return result


def _round_to_odd(array: Array) -> Array:
    """To float32, marking inexact values in the last bit, so that a second rounding is right."""
    exact = np.longdouble if array.dtype.kind in "iu" else np.result_type(array, F64)
    wide = array.astype(exact, copy=False)
    size = np.abs(wide)
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        narrow = wide.astype(F32)
        inexact, too_far = narrow != wide, np.abs(narrow) > size
    bits = narrow.view(np.uint32)
    bits -= too_far
    bits |= inexact
    # The cast loses subnormals if another library has left flush-to-zero on.
    if (tiny := inexact & (size < 2.0**-126)).any():
        steps, rest = np.divmod(size[tiny] * 2.0**149, 1)
        bits[tiny] = bits[tiny] & 0x8000_0000 | steps.astype(np.uint32) | (rest > 0)
    return narrow

"""`matmul`, with NumPy's shapes and broadcasting."""

import functools
from typing import Any

import numpy as np

from halftile.arrays import as_array, is_torch
from halftile.gemm import results
from halftile.gemm.packed import PackedWeight
from halftile.gemm.product import MATMUL, multiply

Shape = tuple[int, ...]


def matmul(a: Any, b: Any, *, out: Any = None, out_dtype: Any = None) -> Any:
    """Multiply matrices, or stacks of them, with float32 sums.

    Parameters
    ----------
    a, b : array_like or torch.Tensor
        Shaped and broadcast as for `numpy.matmul`. float32 and BF16 run on halftile's kernels, and
        other types go to NumPy.
    out : ndarray or torch.Tensor, optional
        Where to write the result, in its own dtype. It may overlap an operand.
    out_dtype : dtype, optional
        By default BF16 for two BF16 operands, and float32 when either is float32.

    Returns
    -------
    ndarray or torch.Tensor
        `out` if given, and otherwise a tensor if either operand is one.

    Examples
    --------
    >>> import halftile as ht, numpy as np
    >>> ones = np.ones((1, 3000), ht.bfloat16)
    >>> ht.matmul(ones, ones.T, out_dtype=np.float32)
    array([[3000.]], dtype=float32)
    """
    if type(a) is PackedWeight or type(b) is PackedWeight:
        raise TypeError("matmul: a and b must be arrays; for packed weights use linear(x, w)")
    if out is None and out_dtype is None:
        result = multiply(MATMUL, a, b, None, None, 1.0, None, None)
        if result is not None:
            return result

    left, right = as_array(a, "matmul", "a"), as_array(b, "matmul", "b")
    target = None if out is None else results.view_of_out("matmul", out)
    requested = results.requested_dtype("matmul", target, out_dtype)
    shape, sizes = _shapes(left.shape, right.shape)
    natural = results.natural_dtype(left.dtype, right.dtype)
    dtype = results.result_dtype("matmul", natural, requested)
    results.check_out_shape("matmul", target, shape)

    if left.dtype not in results.NATIVE or right.dtype not in results.NATIVE:
        working = results.working_dtype(natural, dtype)
        result = results.with_numpy(
            "matmul",
            sizes,
            natural,
            lambda: left.astype(working, copy=False) @ right.astype(working, copy=False),
        )
    else:
        result = matrices = results.native_target(shape, dtype, target, (left, right))
        if right.ndim == 1:
            right, matrices = right[:, np.newaxis], matrices[..., np.newaxis]
        if left.ndim == 1:
            matrices = matrices[..., np.newaxis, :]
        multiply(MATMUL, left, right, None, None, 1.0, None, matrices)

    as_torch = is_torch(a) or is_torch(b)
    value = results.deliver(result, dtype, out, target, as_torch)
    return value if shape or as_torch or out is not None else value[()]


@functools.lru_cache(maxsize=256)
def _shapes(a: Shape, b: Shape) -> tuple[Shape, Shape]:
    """The result's shape, and the batch axes followed by M, N and K."""
    if not a or not b:
        raise ValueError(f"matmul: {'b' if a else 'a'} is a scalar; multiply by it with *")
    k, depth = a[-1], b[-2] if len(b) > 1 else b[0]
    if k != depth:
        raise ValueError(
            f"matmul: a has shape {a} and b has shape {b}; b must have {k} rows, one for each "
            f"column of a{'. Pass b.mT?' if b[-1] == k else ''}"
        )
    try:
        batch = np.broadcast_shapes(a[:-2], b[:-2])
    except ValueError:
        raise ValueError(
            f"matmul: the batch axes of a, {a[:-2]}, and of b, {b[:-2]}, do not broadcast; each "
            "pair must be equal, or one of them 1"
        ) from None
    m, n = a[-2:-1], b[-1:] if len(b) > 1 else ()
    return (*batch, *m, *n), (*batch, *(m or (1,)), *(n or (1,)), k)

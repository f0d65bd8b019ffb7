"""A model's layers: `linear` and `gated_linear`."""

import math
from typing import Any

import numpy as np

from halftile.arrays import BF16, F32, F64, Array, Dtype, as_array, is_torch, view_of
from halftile.gemm import activations, results
from halftile.gemm.packed import PackedWeight
from halftile.gemm.product import LAYER, multiply

Shape = tuple[int, ...]
Weight = Array | PackedWeight

_WEIGHT_NAMES = {"linear": ("w",), "gated_linear": ("w_gate", "w_up")}


def linear(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    scale: float = 1.0,
    activation: str | None = None,
    out: Any = None,
    out_dtype: Any = None,
) -> Any:
    """Compute ``activation(scale * x @ w.T + bias)`` in one pass.

    Scale, bias and activation act on the float32 sums, and the result is rounded once. With packed
    weights, a row's bits do not depend on the other rows or on the thread count.

    Parameters
    ----------
    x : array_like or torch.Tensor of shape (..., K)
    w : PackedWeight or array_like of shape (N, K)
    bias : array_like of shape (N,), optional
    scale : float
    activation : {"relu", "gelu", "gelu_tanh", "silu"}, optional
    out, out_dtype
        As for `matmul`. The bias plays no part in the result's dtype.

    Returns
    -------
    ndarray or torch.Tensor of shape (..., N)

    Examples
    --------
    >>> import halftile as ht, numpy as np
    >>> w = ht.pack(np.array([[1, 2], [-3, -4]], np.float32), dtype=ht.bfloat16)
    >>> ht.linear(np.ones(2, np.float32), w, [0.5, 0.5], activation="relu")
    array([3.5, 0. ], dtype=float32)
    """
    if out is None and out_dtype is None:
        result = multiply(LAYER, x, w, None, bias, scale, activation, None)
        if result is not None:
            return result
    return _checked_layer("linear", x, w, None, bias, scale, activation, out, out_dtype)


def gated_linear(
    x: Any,
    w_gate: Any,
    w_up: Any,
    *,
    activation: str | None,
    out: Any = None,
    out_dtype: Any = None,
) -> Any:
    """Compute ``activation(x @ w_gate.T) * (x @ w_up.T)`` in one pass.

    Neither product is written to memory, or rounded, before they are multiplied.

    Parameters
    ----------
    x : array_like or torch.Tensor of shape (..., K)
    w_gate, w_up : PackedWeight or array_like of shape (N, K)
    activation : {"relu", "gelu", "gelu_tanh", "silu"} or None
    out, out_dtype
        As for `matmul`.

    Returns
    -------
    ndarray or torch.Tensor of shape (..., N)

    Examples
    --------
    >>> import halftile as ht, numpy as np
    >>> w = ht.pack(np.array([[1, 2], [-3, -4]], np.float32))
    >>> ht.gated_linear(np.ones(2, np.float32), w, w, activation="relu")
    array([ 9., -0.], dtype=float32)
    """
    if w_up is None:
        raise TypeError("gated_linear: w_up is None; for one weight matrix use linear")
    if out is None and out_dtype is None:
        result = multiply(LAYER, x, w_gate, w_up, None, 1.0, activation, None)
        if result is not None:
            return result
    return _checked_layer("gated_linear", x, w_gate, w_up, None, 1.0, activation, out, out_dtype)


def _checked_layer(
    op: str,
    x: Any,
    w: Any,
    w_up: Any,
    bias: Any,
    scale: Any,
    activation: str | None,
    out: Any,
    out_dtype: Any,
) -> Any:
    """A call that the core cannot take as it stands: check it, and convert it or hand it on."""
    rows = as_array(x, op, "x")
    gate = w if isinstance(w, PackedWeight) else as_array(w, op, _WEIGHT_NAMES[op][0])
    up = w_up if w_up is None or isinstance(w_up, PackedWeight) else as_array(w_up, op, "w_up")
    target = None if out is None else results.view_of_out(op, out)
    requested = results.requested_dtype(op, target, out_dtype)
    weights = (gate,) if up is None else (gate, up)
    _check_shapes(op, rows.shape, tuple(each.shape for each in weights))
    shape = (*rows.shape[:-1], gate.shape[0])
    results.check_out_shape(op, target, shape)
    scale = _checked_scale(scale)
    bias = None if bias is None else _checked_bias(bias, shape[-1])
    activations.check(op, activation)

    dtypes = rows.dtype, *_weight_dtypes(weights)
    natural = results.natural_dtype(*dtypes)
    if natural.kind in "biu" and (bias is not None or scale != 1 or activation):
        natural = F64
    if activation and natural.kind == "c":
        raise TypeError(f"{op}: activations take real numbers, and the operands are {natural}")
    dtype = results.result_dtype(op, natural, requested)

    if all(each in results.NATIVE for each in dtypes):
        bias = None if bias is None else bias.astype(F32)
        result = results.native_target(shape, dtype, target, (rows, *weights))
        if multiply(LAYER, rows, gate, up, bias, scale, activation, result) is None:
            raise ValueError(
                f"{op}: scale is {scale}, which float32 cannot hold; scale x or w, or use float64"
            )
    else:
        working = results.working_dtype(natural, dtype)
        sizes = (math.prod(shape[:-1]), *gate.shape)
        result = results.with_numpy(
            op, sizes, natural, lambda: _in_numpy(rows, gate, up, bias, scale, activation, working)
        )
    return results.deliver(result, dtype, out, target, rows is not x and is_torch(x))


def _weight_dtypes(weights: tuple[Weight, ...]) -> list[Dtype]:
    """Quantized weights count as BF16, so that the result has the type of x."""
    quantized = [isinstance(each, PackedWeight) and each.dtype == np.int8 for each in weights]
    if any(quantized) and not all(quantized):
        raise TypeError("gated_linear: only one of w_gate and w_up is quantized; pack them alike")
    return [BF16] if all(quantized) else [each.dtype for each in weights]


def _checked_bias(value: Any, n: int) -> Array:
    bias = as_array(value, "linear", "bias")
    if bias.shape != (n,):
        raise ValueError(
            f"linear: bias has shape {bias.shape}; it must be ({n},), a value for each row of w"
        )
    if bias.dtype.kind == "c":
        raise TypeError(f"linear: bias is {bias.dtype}; it must be real")
    return bias


def _checked_scale(value: Any) -> float:
    scale = view_of(value, "linear", "scale")
    if scale.ndim or not np.can_cast(scale.dtype, np.longdouble):
        raise TypeError(f"linear: scale must be one real number, got {value!r}")
    return float(scale)


def _in_numpy(
    x: Array,
    gate: Weight,
    up: Weight | None,
    bias: Array | None,
    scale: float,
    activation: str | None,
    dtype: Dtype,
) -> Any:
    def product(w: Weight) -> Any:
        weight = w._values() if isinstance(w, PackedWeight) else w
        return x.astype(dtype, copy=False) @ weight.astype(dtype, copy=False).T

    result = product(gate) if scale == 1 else scale * product(gate)
    if bias is not None:
        result += bias.astype(dtype)
    result = activations.FUNCTIONS[activation](result)
    return result if up is None else result * product(up)


def _check_shapes(op: str, x: Shape, shapes: tuple[Shape, ...]) -> None:
    if not x:
        raise ValueError(f"{op}: x is a scalar; it must have shape (..., in_features)")
    k = x[-1]
    for name, shape in zip(_WEIGHT_NAMES[op], shapes, strict=True):
        if len(shape) != 2 or shape[1] != k:
            hint = f". Pass {name}.T?" if len(shape) == 2 and shape[0] == k else ""
            raise ValueError(
                f"{op}: x has {k} columns but {name} has shape {shape}; {name} must be "
                f"(out_features, {k}){hint}"
            )
    if shapes[0] != shapes[-1]:
        raise ValueError(
            f"{op}: w_gate has shape {shapes[0]} but w_up has shape {shapes[1]}; they must be equal"
        )

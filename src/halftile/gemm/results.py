"""The result of a product: its dtype, and delivering it to the caller's `out`."""

import functools
import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from halftile import _core, profiling
from halftile.arrays import (
    BF16,
    F32,
    Array,
    Dtype,
    as_dtype,
    is_float,
    is_torch,
    mark_written,
    to_torch,
    view_of,
)
from halftile.gemm.convert import cast

NATIVE = (F32, BF16)


@functools.lru_cache(maxsize=64)
def natural_dtype(*dtypes: Dtype) -> Dtype:
    """BF16 from BF16 alone. With anything else, BF16 counts as float32."""
    if all(dtype == BF16 for dtype in dtypes):
        return BF16
    return np.result_type(*(F32 if dtype == BF16 else dtype for dtype in dtypes))


def working_dtype(natural: Dtype, result: Dtype) -> Dtype:
    """What NumPy computes in: wide enough that nothing wraps or rounds on the way to the result."""
    if result.kind == "c":
        return natural
    wider = natural_dtype(natural, result)
    if not is_float(result) and is_float(wider):  # no integer holds both int64 and uint64
        return natural
    return np.result_type(wider, F32) if is_float(wider) else wider


def requested_dtype(op: str, out: Array | None, out_dtype: Any) -> Dtype | None:
    if out_dtype is None:
        return None if out is None else out.dtype
    dtype = as_dtype(out_dtype, op, "out_dtype")
    if out is not None and out.dtype != dtype:
        raise TypeError(
            f"{op}: out is {out.dtype} but out_dtype is {dtype}; leave out_dtype out, or make "
            "them agree"
        )
    return dtype


def result_dtype(op: str, natural: Dtype, requested: Dtype | None) -> Dtype:
    if requested is None:
        return natural
    source, target = (F32 if is_float(dtype) else dtype for dtype in (natural, requested))
    if target.kind not in "biufc" or not np.can_cast(source, target, "same_kind"):
        raise TypeError(
            f"{op}: the result is {natural}, which {requested} cannot hold; give out or out_dtype "
            f"a type such as {natural}"
        )
    return requested


def view_of_out(op: str, out: Any) -> Array:
    if not (isinstance(out, np.ndarray) or hasattr(out, "__dlpack__")):
        raise TypeError(f"{op}: out must be an array or a tensor, got {type(out).__name__}")
    if is_torch(out) and (out.requires_grad or out.is_neg() or out.is_conj()):
        raise ValueError(f"{op}: out requires grad or is a lazy view; pass a plain tensor")
    array = view_of(out, op, "out")
    if not array.flags.writeable:
        raise ValueError(f"{op}: out is read-only; pass a writable array")
    if array.size and any(
        s == 0 and n > 1 for s, n in zip(array.strides, array.shape, strict=True)
    ):
        raise ValueError(f"{op}: out is broadcast, so its elements share memory; pass a copy")
    return array


def check_out_shape(op: str, out: Array | None, shape: tuple[int, ...]) -> None:
    if out is not None and out.shape != shape:
        raise ValueError(f"{op}: out has shape {out.shape}; it must have the result's, {shape}")


def native_target(
    shape: tuple[int, ...], dtype: Dtype, out: Array | None, inputs: Iterable[object]
) -> Array:
    """Where the driver writes: `out` itself if it can, or else a new array."""
    if out is not None and dtype in NATIVE:
        dense = out.flags.aligned and (out.ndim == 0 or out.strides[-1] == out.itemsize)
        arrays = (x for x in inputs if isinstance(x, np.ndarray))
        if dense and not any(np.may_share_memory(out, x) for x in arrays):
            return out
    return _core.empty(shape, dtype == BF16)


def deliver(result: Array, dtype: Dtype, out: Any, target: Array | None, as_torch: bool) -> Any:
    """Give the caller its result. `target` is the NumPy view of its `out`."""
    if result.dtype is not dtype:
        result = cast(result, dtype)
    if target is None:
        return to_torch(result) if as_torch else result
    if result is not target:
        np.copyto(target, result)
    if out is not target:
        mark_written(out)
    return out


def with_numpy(op: str, shape: tuple[int, ...], dtype: Dtype, compute: Callable[[], Any]) -> Array:
    """Hand a call on, and say so in the profile."""
    start = time.perf_counter()
    result = np.asarray(compute())
    zones = {"multiply": time.perf_counter() - start}
    reason = f"the kernels take float32 and BF16, and this is {dtype}"
    profiling.record(profiling.Call(op, shape, "numpy", "numpy.matmul", reason, zones))
    return result

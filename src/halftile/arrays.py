"""Arrays in and out: NumPy's, PyTorch's, and any CPU tensor that speaks DLPack."""

import sys
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from halftile import _core

Array = NDArray[Any]
Dtype = np.dtype[Any]

bfloat16 = ml_dtypes.bfloat16

BF16: Dtype = np.dtype(bfloat16)
F32: Dtype = np.dtype(np.float32)
F64: Dtype = np.dtype(np.float64)


def loaded_class(module: str, name: str) -> Any:
    """A class for `isinstance`, which matches nothing if no one has imported its module."""
    return getattr(sys.modules.get(module), name, ())


def is_torch(value: object) -> bool:
    """Whether this is a torch tensor. PyTorch is never imported on our account."""
    return isinstance(value, loaded_class("torch", "Tensor"))


def require_order(value: object, op: str, name: str) -> None:
    """Refuse a set where each item goes with a row. A dict's keys have an order, and pass."""
    if isinstance(value, set | frozenset):
        raise TypeError(f"{op}: {name} is a set, which has no order; pass a list")


def as_array(value: Any, op: str, name: str) -> Array:
    """View an argument as a NumPy array of numbers in native byte order."""
    array = value if type(value) is np.ndarray else view_of(value, op, name)
    dtype = array.dtype
    if dtype is F32 or dtype is BF16:
        return array
    if not np.can_cast(dtype, np.clongdouble):
        found = f"dtype {dtype}" if array is value or array.ndim else type(value).__name__
        raise TypeError(f"{op}: {name} must be an array of numbers, got {found}")
    return array if dtype.isnative else array.astype(dtype.newbyteorder("="))


def view_of(value: Any, op: str, name: str) -> Array:
    """View an array of any library through NumPy, sharing its memory."""
    if is_torch(value):
        return _view_of_torch(value, op, name)
    if isinstance(value, loaded_class("numpy.ma", "MaskedArray")) and np.ma.is_masked(value):
        raise ValueError(f"{op}: {name} has masked values; fill them first, with {name}.filled()")
    if hasattr(value, "toarray"):
        raise TypeError(f"{op}: {name} is sparse; pass {name}.toarray()")
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        return _view_of_dlpack(value, op, name)
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{op}: {name} is not a rectangular array: {error}") from None


def _view_of_torch(tensor: Any, op: str, name: str) -> Array:
    try:
        return _from_torch(tensor)
    except (RuntimeError, TypeError):
        pass  # asking first would cost every plain tensor as much as a small product does
    if not tensor.is_cpu:
        raise ValueError(f"{op}: {name} is on {tensor.device}; move it with {name}.cpu()")
    if tensor.is_nested:
        raise TypeError(f"{op}: {name} is a nested tensor; pass {name}.to_padded_tensor(0)")
    if tensor.layout is not sys.modules["torch"].strided:
        raise TypeError(f"{op}: {name} has layout {tensor.layout}; pass {name}.to_dense()")
    try:
        return _from_torch(tensor.detach().resolve_neg().resolve_conj())
    except TypeError:
        remedy = "dequantize" if tensor.is_quantized else "float"
        raise TypeError(f"{op}: {name} is {tensor.dtype}; pass {name}.{remedy}()") from None


def _from_torch(tensor: Any) -> Array:
    torch = sys.modules["torch"]
    if tensor.dtype is torch.bfloat16:
        return np.asarray(tensor.view(torch.int16).numpy()).view(BF16)
    return np.asarray(tensor.numpy())


def _view_of_dlpack(tensor: Any, op: str, name: str) -> Array:
    try:
        bits = _core.bfloat16_bits(tensor)
        return np.from_dlpack(tensor) if bits is None else bits.view(BF16)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise TypeError(
            f"{op}: {name} cannot be read through DLPack; it must be a dense tensor on the CPU"
        ) from error


def to_torch(array: Array) -> Any:
    """View an array as a torch tensor."""
    torch = sys.modules["torch"]
    if array.dtype.type is bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def mark_written(value: object) -> None:
    """Tell autograd of a write through a view, or it would use the new values for old ones."""
    if is_torch(value):
        sys.modules["torch"].autograd.graph.increment_version(value)


def as_dtype(value: Any, op: str, name: str) -> Dtype:
    """Read a NumPy or PyTorch dtype, or the name of one."""
    if isinstance(value, loaded_class("torch", "dtype")):
        value = str(value).removeprefix("torch.")
    try:
        dtype: Dtype = np.dtype(value)
    except (SyntaxError, TypeError, ValueError):
        raise TypeError(
            f"{op}: {name} must be a dtype such as np.float32 or halftile.bfloat16, got {value!r}"
        ) from None
    return dtype


def is_float(dtype: Dtype) -> bool:
    return dtype.kind == "f" or dtype == BF16

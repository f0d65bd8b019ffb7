"""Packed copies of a model's weights, and telling when one is out of date."""

import weakref
from typing import Any

import torch
from torch.utils.dlpack import from_dlpack

from halftile._core import WeightFingerprint
from halftile.gemm.packed import pack


def values_of(weight: torch.Tensor, axis: int) -> torch.Tensor:
    """A weight as (out_features, in_features), in its own memory."""
    if _extent(weight) > weight.untyped_storage().nbytes():
        raise RuntimeError("a linear layer's weight has had its storage freed; load it again")
    # A storage that NumPy has viewed can never be resized again, so an alias takes that risk.
    values: torch.Tensor = from_dlpack(weight.detach().resolve_neg())
    return values if axis == 1 else values.T


class Copy:
    """A weight in packed form. It keeps neither the tensor nor its memory alive."""

    __slots__ = ("__weakref__", "_stamp", "_storage", "fingerprint", "has_version", "packed")

    def __init__(self, weight: torch.Tensor, dtype: torch.dtype, axis: int) -> None:
        storage, extent = weight.untyped_storage(), _extent(weight)
        values = values_of(weight, axis)
        # These come before the packing, so that a write during it shows at the next call.
        self._stamp = _stamp(weight)
        self._storage = weakref.ref(storage)
        address, version = weight.data_ptr(), _version(weight)
        self.has_version = version is not None
        self.fingerprint = WeightFingerprint(weight, self._storage, version, address, extent)
        self.packed = pack(values, dtype=dtype)

    def matches(self, weight: torch.Tensor) -> bool:
        """Whether this is still a copy of `weight`, as far as can be told in microseconds."""
        try:
            stamp = _stamp(weight)
        except RuntimeError:  # a tensor without strides or storage has taken its place
            return False
        # While the storage lives, no other can have its address. The sample is there for writes
        # that raise no version, and is read only once the stamp has vouched for the extent.
        return bool(
            stamp == self._stamp
            and self._storage() is not None
            and self.fingerprint.has_same_sample()
        )


def _stamp(weight: torch.Tensor) -> tuple[Any, ...]:
    """What PyTorch knows of a tensor's identity and changes, without reading its values."""
    layout = weight.dtype, weight.shape, weight.stride()
    return id(weight), weight.data_ptr(), layout, _version(weight)


def _version(weight: torch.Tensor) -> int | None:
    """None for a tensor made under ``inference_mode``, even if it has other data by now."""
    try:
        return None if weight.is_inference() else weight._version
    except RuntimeError:
        return None


def _extent(weight: torch.Tensor) -> int:
    """The bytes from a tensor's first element to the end of its last."""
    if weight.numel() == 0:
        return 0
    last = sum((size - 1) * step for size, step in zip(weight.shape, weight.stride(), strict=True))
    return (last + 1) * weight.element_size()

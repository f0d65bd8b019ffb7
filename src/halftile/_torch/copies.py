"""Packed copies of a model's weights, and telling when one is out of date."""

import weakref
from typing import Any

import torch
from torch.utils.dlpack import from_dlpack

from halftile._core import sample_hash  # type: ignore[attr-defined, unused-ignore]
from halftile.gemm.packed import pack

Stamp = tuple[Any, ...]


def stamp_of(weight: torch.Tensor, versioned: bool) -> Stamp:
    """What PyTorch knows of a tensor's identity and changes, without reading its values."""
    version = weight._version if versioned else None
    return id(weight), weight.data_ptr(), weight.dtype, weight.shape, weight.stride(), version


def has_version(weight: torch.Tensor) -> bool:
    """False for a tensor made under ``inference_mode``, even if it has other data by now."""
    try:
        return weight._version >= 0
    except RuntimeError:
        return False


class Copy:
    """A weight in packed form. It keeps neither the tensor nor its memory alive."""

    __slots__ = ("__weakref__", "_extent", "_sample", "_stamp", "_storage", "_versioned", "packed")

    def __init__(self, weight: torch.Tensor, dtype: torch.dtype, transposed: bool) -> None:
        # These come before the packing, so that a write during it shows at the next call.
        self._versioned = has_version(weight)
        self._stamp: Stamp | None = stamp_of(weight, self._versioned)
        self._storage = weakref.ref(weight.untyped_storage())
        self._extent = _extent(weight)
        if self._extent > weight.untyped_storage().nbytes():
            raise RuntimeError("a linear layer's weight has had its storage freed; load it again")
        self._sample = sample_hash(weight.data_ptr(), self._extent)
        # A storage that NumPy has viewed can never be resized again, so an alias takes that risk.
        values = from_dlpack(weight.detach().resolve_neg())
        self.packed = pack(values.T if transposed else values, dtype=dtype)

    def matches(self, weight: torch.Tensor) -> bool:
        """Whether this is still a copy of `weight`, as far as can be told in a microsecond."""
        try:
            stamp = stamp_of(weight, self._versioned)
        except RuntimeError:  # another kind of tensor has taken its place
            return False
        # While the storage lives, no other can have its address. The sample is there for writes
        # that raise no version, and is read only once the stamp has vouched for the extent.
        return (
            stamp == self._stamp
            and self._storage() is not None
            and sample_hash(stamp[1], self._extent) == self._sample
        )

    def expire(self) -> None:
        """Match nothing from now on, in any of the layers that share this copy."""
        self._stamp = None


def _extent(weight: torch.Tensor) -> int:
    """The bytes from a tensor's first element to the end of its last."""
    if weight.numel() == 0:
        return 0
    last = sum((size - 1) * step for size, step in zip(weight.shape, weight.stride(), strict=True))
    return (last + 1) * weight.element_size()

"""The state of one accelerated layer."""

from typing import Any

from torch import Tensor, bfloat16, float32

from halftile._core import plain_rows
from halftile._integrations.torch import sizes
from halftile._integrations.torch.copies import Copy, values_of
from halftile._integrations.torch.options import _Options
from halftile.gemm.packed import PackedWeight


class Packer:
    """Gives a layer's weight to its products: where it lies, or packed if the user asked for that.

    A packed copy is made at first use, and again after a change.
    """

    __slots__ = ("_autocast", "_plain", "axis", "options", "widens")

    def __init__(self, options: _Options, axis: int) -> None:
        self.options = options
        self.axis = axis  # of the weight's input features
        self.widens = options.dtype is float32  # so that a BF16 result has to be asked for
        self._plain: Copy | None = None
        self._autocast: Copy | None = None  # the same one, unless that is float32

    def __reduce__(self) -> Any:
        return Packer, (self.options, self.axis)  # for copies that pass by the module's own method

    def ready(self, x: Any, weight: Any, bias: Any) -> Tensor | PackedWeight | None:
        """The short way to `operand`, for a plain call that is not left to PyTorch."""
        rows = plain_rows(x, weight, bias, self.axis)
        if not rows or (rows >= sizes.FEWEST_ROWS and self.declines(x, weight, autocast=False)):
            return None
        if not self.options.pack:
            return weight if self.axis == 1 else weight.T  # type: ignore[no-any-return]
        copy = self._plain
        return copy.packed if copy and copy.fingerprint.matches(weight) else None

    def declines(self, x: Tensor, weight: Tensor, autocast: bool) -> bool:
        """Whether a call that could run here is left to PyTorch for its size."""
        own_type = autocast or self.options.dtype in (None, weight.dtype)
        return own_type and sizes.is_pytorchs(x, weight, autocast, self.options.pack)

    def operand(self, weight: Tensor, autocast: bool) -> Tensor | PackedWeight:
        """What to multiply by, as (out_features, in_features). The weight needs no fallback."""
        if self.options.pack:
            return self._packed(weight, autocast)
        values = values_of(weight, self.axis)
        return values.to(bfloat16) if autocast else values

    def _packed(self, weight: Tensor, autocast: bool) -> PackedWeight:
        copy = self._autocast if autocast else self._plain
        if copy is None or not copy.matches(weight):
            del copy  # so that the old one is freed before the new one is made
            self.drop_stale(weight)
            if autocast:
                copy = self._autocast = self.options.copy_of(weight, bfloat16, self.axis)
            else:
                dtype = self.options.dtype or weight.dtype
                copy = self._plain = self.options.copy_of(weight, dtype, self.axis)
        return copy.packed

    def copies(self) -> list[Copy]:
        return [copy for copy in (self._plain, self._autocast) if copy]

    def sees_versions(self) -> bool:
        """Whether PyTorch counts the writes to the weights that were packed."""
        return all(copy.has_version for copy in self.copies())

    def drop_stale(self, weight: Tensor | None) -> None:
        self._plain, self._autocast = (
            copy if copy and weight is not None and copy.matches(weight) else None
            for copy in (self._plain, self._autocast)
        )

    def expire(self) -> None:
        """Drop the copies, here and in the layers that share them."""
        for copy in self.copies():
            copy.fingerprint.expire()
        self.drop_stale(None)

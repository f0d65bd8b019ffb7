"""What became of each linear layer."""

from dataclasses import dataclass
from typing import Any
from weakref import WeakSet

import torch
from torch import nn

from halftile import profiling
from halftile._integrations.torch import blocks, fallbacks, layers
from halftile.gemm.linear import linear
from halftile.gemm.packed import PackedWeight

filtered_out: WeakSet[nn.Module] = WeakSet()


@dataclass(frozen=True)
class LayerReport:
    """One linear layer. The words of `kernel` and `reason` may change between releases.

    Attributes
    ----------
    name : str
        As in ``model.named_modules()``.
    shape : tuple of int
        (out_features, in_features).
    kernel : str or None
        The kernel for one row under the present settings. None if the layer is left to PyTorch.
    dtype : torch.dtype or None
        The type of the weights that the kernel reads.
    nbytes : int
        The bytes of the packed copy, if there is one. Of tied layers, the first counts them.
    fused : bool
        Whether it runs as one half of a gated block's fused product.
    reason : str or None
        Why the layer is left to PyTorch, or None if it is not.
    """

    __module__ = "halftile.torch"

    name: str
    shape: tuple[int, int]
    kernel: str | None = None
    dtype: torch.dtype | None = None
    nbytes: int = 0
    fused: bool = False
    reason: str | None = None


class Report(tuple[LayerReport, ...]):
    """A tuple of `LayerReport` that prints as a table."""

    __module__ = "halftile.torch"
    __slots__ = ()

    @property
    def nbytes(self) -> int:
        """The bytes of all the packed weights."""
        return sum(layer.nbytes for layer in self)

    def __repr__(self) -> str:
        rows = [("Layer", "Shape", "Packed bytes", "Kernel"), *map(_cells, self)]
        name, shape, size = (max(len(row[i]) for row in rows) for i in range(3))
        lines = [f"{a:<{name}}  {b:>{shape}}  {c:>{size}}  {d}" for a, b, c, d in rows]
        count = sum(layer.reason is None for layer in self)
        total = f"{count} of {len(self)} layers accelerated, {self.nbytes:,} bytes packed"
        return "\n".join([*lines, total])


def _cells(layer: LayerReport) -> tuple[str, str, str, str]:
    name, shape = layer.name or "(model)", "×".join(map(str, layer.shape))
    if layer.reason:
        return name, shape, "", f"left to PyTorch: {layer.reason}"
    return name, shape, f"{layer.nbytes:,}", f"{layer.kernel}{', fused' if layer.fused else ''}"


def describe(model: nn.Module) -> Report:
    gated = (blocks.fusable(m) for m in model.modules() if isinstance(m, blocks.GatedBlock))
    fused = {id(layer) for parts in gated if parts for layer in parts[:2]}
    counted: set[PackedWeight] = set()
    return Report(
        _describe_layer(name, module, id(module) in fused, counted)
        for name, module in model.named_modules()
        if layers.mixin_for(type(module))
    )


def _describe_layer(name: str, layer: Any, fused: bool, counted: set[PackedWeight]) -> LayerReport:
    is_linear = isinstance(layer, nn.Linear)
    shape = (layer.out_features, layer.in_features) if is_linear else (layer.nf, layer.nx)
    if reason := _reason(layer):
        return LayerReport(name, shape, reason=reason)

    weight, packer = layer.weight, layer._halftile
    operand = packer.operand(weight, autocast=False)
    with profiling.profile() as profile:
        linear(weight.new_zeros((1, operand.shape[1])), operand)
    held = {copy.packed for copy in packer.copies()} - counted
    counted |= held
    dtype = packer.options.dtype or weight.dtype
    nbytes = sum(each.nbytes for each in held)
    rows, cols = operand.shape
    return LayerReport(name, (rows, cols), profile.calls[-1].kernel, dtype, nbytes, fused)


def _reason(layer: nn.Module) -> str | None:
    if reason := layers.why_left(layer):
        return reason
    if layer in filtered_out:
        return "the filter left it out"
    if "_halftile" not in vars(layer):
        return "accelerate has not been called on it"
    parameters = layer._parameters
    fallback = fallbacks.in_parameters(parameters.get("weight"), parameters.get("bias", ...))
    return fallback.reason if fallback else None

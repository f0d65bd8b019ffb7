"""`nn.Linear` and GPT-2's `Conv1D` on halftile's kernels."""

import math
import sys
import time
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, bfloat16, get_num_threads, is_autocast_enabled, nn
from torch.compiler import is_compiling

from halftile import profiling
from halftile._core import set_host_team
from halftile._integrations.torch import fallbacks
from halftile._integrations.torch.classes import Accelerated, recogniser
from halftile._integrations.torch.fallbacks import is_plain_inference
from halftile._integrations.torch.options import _Options, warn_of_compiling
from halftile._integrations.torch.packer import Packer
from halftile.gemm.linear import linear


class Layer(Accelerated):
    """What the two kinds of layer share."""

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        # After `.to()` there may be no further call on the CPU at which to free the old copy.
        super()._apply(*args, **kwargs)  # type: ignore[no-untyped-call]
        if packer := vars(self).get("_halftile"):
            packer.drop_stale(self._parameters.get("weight"))
        return self

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        # Tensors made under inference_mode have no version to show a change that the sample misses.
        # Any state may change those, since a tied weight can arrive under its other name.
        packer = vars(self).get("_halftile")
        if packer and (prefix + "weight" in state_dict or not packer.sees_versions()):
            packer.expire()
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


class Linear(Layer):
    @staticmethod
    def new_state(options: _Options) -> Packer:
        return Packer(options, axis=1)

    def forward(self, input: Tensor) -> Tensor:
        if not torch.jit.is_scripting():  # type: ignore[attr-defined]
            return _forward(self, input, nn.Linear.forward)
        return nn.functional.linear(input, self.weight, self.bias)  # type: ignore[arg-type]


class Conv1D(Layer):
    @staticmethod
    def new_state(options: _Options) -> Packer:
        return Packer(options, axis=0)

    def forward(self, x: Tensor) -> Tensor:
        if not torch.jit.is_scripting():  # type: ignore[attr-defined]
            return _forward(self, x, _conv1d_class().forward)
        return nn.functional.linear(x, self.weight.T, self.bias)  # type: ignore[arg-type]


def _conv1d_class() -> Any:
    return getattr(sys.modules.get("transformers.pytorch_utils"), "Conv1D", ())


@recogniser
def mixin_for(cls: type[nn.Module]) -> type[Layer] | None:
    """The mixin for a kind of linear layer, or None for any other module."""
    if issubclass(cls, nn.Linear):
        return Linear
    return Conv1D if issubclass(cls, _conv1d_class()) else None


def why_left(layer: nn.Module) -> str | None:
    """Why a linear layer cannot be given the mixin, if it cannot."""
    cls = type(layer)
    if "forward" in vars(layer):
        return "another library has replaced its forward"
    if isinstance(layer, nn.modules.linear.NonDynamicallyQuantizableLinear):
        return "MultiheadAttention reads its weights and never calls it"
    if isinstance(layer, nn.modules.lazy.LazyModuleMixin):
        return "it is lazy, and has no weights yet"
    if nn.utils.parametrize.is_parametrized(layer):
        return fallbacks.COMPUTED.reason
    known = nn.Linear if isinstance(layer, nn.Linear) else _conv1d_class()
    if cls.forward not in (known.forward, Linear.forward, Conv1D.forward):
        return f"{cls.__name__} has a forward of its own"
    return None


def _forward(layer: Any, x: Tensor, original: Callable[[Any, Tensor], Tensor]) -> Tensor:
    attributes = layer.__dict__  # Module.__getattr__ is Python code, and slow
    packer = attributes.get("_halftile")
    if packer is None:
        return original(layer, x)
    if is_compiling():
        warn_of_compiling(packer.options.token)
        return original(layer, x)

    parameters = attributes["_parameters"]
    weight, bias = parameters.get("weight"), parameters.get("bias", ...)
    try:
        set_host_team(get_num_threads())
        operand = packer.ready(x, weight, bias) if is_plain_inference() else None
        if operand is None:
            autocast = is_autocast_enabled("cpu")
            if fallback := fallbacks.in_call(x, weight, bias, packer.axis, autocast):
                return _hand_on(layer, x, original, fallback)
            if packer.declines(x, weight, autocast):
                return _hand_on(layer, x, original, fallbacks.SIZE)
            x, operand = x.to(bfloat16) if autocast else x, packer.operand(weight, autocast)
        out_dtype = bfloat16 if packer.widens and x.dtype is bfloat16 else None
        result: Tensor = linear(x, operand, bias, out_dtype=out_dtype)
    finally:
        set_host_team(0)
    return result


def _hand_on(
    layer: Any, x: Tensor, original: Callable[[Any, Tensor], Tensor], fallback: fallbacks.Fallback
) -> Tensor:
    """Run a call on PyTorch's own code, and record why."""
    packer, start = layer._halftile, time.perf_counter()
    result = original(layer, x)
    packer.options.warn(fallback)
    if fallback is fallbacks.GRADIENTS and layer.weight.requires_grad:
        packer.expire()  # A step may follow, and fused optimizers raise no version.
    if profiling.active() and fallback not in (fallbacks.UNUSUAL_INPUT, fallbacks.TRANSFORMED):
        shape = math.prod(x.shape[:-1]), result.shape[-1], x.shape[-1]
        zones = {"multiply": time.perf_counter() - start}
        kernel = original.__qualname__
        profiling.record(profiling.Call("linear", shape, "torch", kernel, fallback.reason, zones))
    return result

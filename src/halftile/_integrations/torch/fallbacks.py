"""Why a call goes to PyTorch's own code."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, bfloat16, float32, is_grad_enabled, strided
from torch._C import (
    _are_functorch_transforms_active,
    _is_any_autocast_enabled,
    _is_torch_function_mode_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad
from torch.nn import Parameter
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext


class Fallback(NamedTuple):
    """A reason, and what to tell a user who wonders why nothing got faster, if anyone would."""

    reason: str
    remedy: str | None = None


GRADIENTS = Fallback("gradients are needed", "call the model under torch.inference_mode()")
COMPILING = Fallback("the model is being compiled", "call it without torch.compile")
TRANSFORMED = Fallback("a tracer, a transform or a mode that overrides operations is active")
AUTOCAST = Fallback("autocast is to a type other than bfloat16", "autocast to torch.bfloat16")
COMPUTED = Fallback(
    "the weight or bias is computed at each call", "make the pruning or parametrization permanent"
)
UNUSUAL_WEIGHT = Fallback("the weight is not a plain dense matrix", "use an ordinary Parameter")
UNUSUAL_INPUT = Fallback("the input is not a plain dense tensor")
MISMATCH = Fallback("the input, weight and bias do not agree")
SIZE = Fallback("PyTorch is as fast at this size on this CPU")

_PLAIN = (Tensor, Parameter)
_TYPES = (float32, bfloat16)


def is_plain_inference() -> bool:
    """Whether no mode of PyTorch's has a say in a call, so that only its operands matter."""
    return not (is_grad_enabled() or _is_any_autocast_enabled() or _is_watched())


def _is_watched() -> bool:
    # halftile works behind the dispatcher's back, so these would see nothing, or a constant.
    return (
        _is_tracing()
        or _len_torch_dispatch_stack() > 0
        or _are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or (_is_torch_function_mode_enabled() and _has_function_mode())
    )


def _has_function_mode() -> bool:
    """A default device is a mode too, but one that has no say in a product."""
    modes = _get_current_function_mode_stack()  # type: ignore[no-untyped-call]
    return not all(isinstance(mode, DeviceContext) for mode in modes)


def in_parameters(weight: Any, bias: Any) -> Fallback | None:
    """What keeps a layer off halftile's kernels, whatever its input."""
    if weight is None or bias is ...:
        return COMPUTED
    if type(weight) not in _PLAIN or weight.layout is not strided or weight.ndim != 2:
        return UNUSUAL_WEIGHT
    if not weight.is_cpu:
        return Fallback(f"the weights are on {weight.device.type}", "move the model to the CPU")
    if weight.dtype not in _TYPES:
        return Fallback(
            f"the weights are {weight.dtype}", "convert the model to bfloat16 or float32"
        )
    return None


def in_call(x: Any, weight: Any, bias: Any, axis: int, autocast: bool) -> Fallback | None:
    """What keeps one call off halftile's kernels. `axis` is the weight's for input features."""
    if type(x) not in _PLAIN or x.layout is not strided or x.is_nested:
        return UNUSUAL_INPUT
    if _is_watched():
        return TRANSFORMED
    if fallback := in_parameters(weight, bias):
        return fallback
    if autocast and torch.get_autocast_dtype("cpu") is not bfloat16:
        return AUTOCAST
    types = _TYPES if autocast else (weight.dtype,)
    shape = weight.shape
    if not x.is_cpu or x.dtype not in types or not x.ndim or x.shape[-1] != shape[axis]:
        return MISMATCH
    if bias is not None and not (
        type(bias) in _PLAIN
        and bias.is_cpu
        and bias.dtype in types
        and bias.shape == (shape[1 - axis],)
    ):
        return MISMATCH
    if is_grad_enabled() and (
        x.requires_grad or weight.requires_grad or (bias is not None and bias.requires_grad)
    ):
        return GRADIENTS
    return None

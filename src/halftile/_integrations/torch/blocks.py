"""The gated feed-forward blocks of known models, with their first two products fused."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, bfloat16, get_num_threads, is_autocast_enabled, nn
from torch.compiler import is_compiling
from torch.nn.modules.module import _global_forward_hooks, _global_forward_pre_hooks

from halftile._core import set_host_team
from halftile._integrations.torch import fallbacks, layers
from halftile._integrations.torch.classes import Accelerated, recogniser
from halftile._integrations.torch.options import _Options
from halftile.gemm.linear import gated_linear

# Each computes down_proj(act_fn(gate_proj(x)) * up_proj(x)), and has a test that says so. Other
# classes have the same attributes and do something else with them.
_BLOCKS = {
    (f"transformers.models.{family.lower()}.modeling_{family.lower()}", f"{family}MLP")
    for family in ("Gemma", "Gemma2", "Gemma3", "Llama", "Qwen2", "Qwen3")
}
_CHILDREN = {"gate_proj", "up_proj", "act_fn", "down_proj"}

_ACTIVATIONS = {
    ("torch.nn.modules.activation", "ReLU"): "relu",
    ("torch.nn.modules.activation", "SiLU"): "silu",
    ("transformers.activations", "GELUActivation"): "gelu",
    ("transformers.activations", "GELUTanh"): "gelu_tanh",
    ("transformers.activations", "NewGELUActivation"): "gelu_tanh",
    ("transformers.activations", "PytorchGELUTanh"): "gelu_tanh",  # GELUTanh in Transformers 4
    ("transformers.activations", "SiLUActivation"): "silu",
}

_Function = Callable[[Tensor], Tensor]


@dataclass(frozen=True, slots=True)
class _State:
    options: _Options


class GatedBlock(Accelerated):
    if TYPE_CHECKING:  # TorchScript would refuse these
        gate_proj: _Function
        up_proj: _Function
        act_fn: _Function
        down_proj: _Function

    @staticmethod
    def new_state(options: _Options) -> _State:
        return _State(options)

    def forward(self, x: Tensor) -> Tensor:
        if not torch.jit.is_scripting():  # type: ignore[attr-defined]
            gated = None if is_compiling() else _gated(self, x)
            if gated is not None:
                return self.down_proj(gated)
        return self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))


@recogniser
def mixin_for(cls: type[nn.Module]) -> type[GatedBlock] | None:
    """The mixin for a known block whose ``forward`` nobody has patched, or else None."""
    if (cls.__module__, cls.__qualname__) not in _BLOCKS:
        return None
    code = getattr(cls.forward, "__code__", None)
    unpatched = (
        code and cls.forward.__module__ == cls.__module__ and set(code.co_names) == _CHILDREN
    )
    return GatedBlock if unpatched else None


def fusable(block: nn.Module) -> tuple[Any, Any, str] | None:
    """The gate, the up layer and the activation's name, if nobody would miss the calls to them.

    Adapters and hooks come and go, so this is asked at every call.
    """
    attributes = block.__dict__
    if "_halftile" not in attributes or _global_forward_hooks or _global_forward_pre_hooks:
        return None
    children = attributes["_modules"]
    gate, up, function = children.get("gate_proj"), children.get("up_proj"), children.get("act_fn")
    activation = _activation_of(function.__class__)
    if activation and _is_bare(function) and _is_bare_layer(gate) and _is_bare_layer(up):
        return gate, up, activation
    return None


@functools.lru_cache(maxsize=64)
def _activation_of(cls: Any) -> str | None:
    return _ACTIVATIONS.get((cls.__module__, cls.__qualname__))


def _is_bare(module: nn.Module) -> bool:
    found = module.__dict__
    return not (found["_forward_hooks"] or found["_forward_pre_hooks"] or "forward" in found)


def _is_bare_layer(layer: Any) -> bool:
    return (
        getattr(type(layer), "forward", None) is layers.Linear.forward
        and "_halftile" in layer.__dict__
        and layer._parameters.get("bias", ...) is None
        and _is_bare(layer)
    )


def _gated(block: GatedBlock, x: Tensor) -> Tensor | None:
    """The input of ``down_proj``, or None to call the layers one by one."""
    parts = fusable(block)
    if parts is None:
        return None
    gate, up, activation = parts
    w_gate, w_up = gate._parameters.get("weight"), up._parameters.get("weight")
    first, second = gate._halftile, up._halftile
    try:
        set_host_team(get_num_threads())
        a: Any = first.ready(x, w_gate, None) if fallbacks.is_plain_inference() else None
        b = None if a is None else second.ready(x, w_up, None)
        if b is None:
            autocast = is_autocast_enabled("cpu")
            for packer, w in (first, w_gate), (second, w_up):
                if fallbacks.in_call(x, w, None, 1, autocast) or packer.declines(x, w, autocast):
                    return None
            a, b = first.operand(w_gate, autocast), second.operand(w_up, autocast)
            x = x.to(bfloat16) if autocast else x
        if a.shape != b.shape:
            return None
        out_dtype = bfloat16 if (first.widens or second.widens) and x.dtype is bfloat16 else None
        result: Tensor = gated_linear(x, a, b, activation=activation, out_dtype=out_dtype)
    finally:
        set_host_team(0)
    return result

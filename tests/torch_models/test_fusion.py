"""The gated feed-forward block."""

import pytest
import reference
import torch
from torch import nn
from torch_support import (
    FAMILIES,
    GATED,
    LINEAR,
    PACK,
    array,
    assert_same_model,
    logits,
    tiny_model,
    traced,
)

from halftile._integrations.torch import blocks
from halftile.torch import accelerate, report

pytestmark = pytest.mark.filterwarnings("error:halftile")


def block_of(**changes):
    return tiny_model(**changes).model.layers[0].mlp


def assert_unfused(ours, plain):
    x = torch.randn(3, 64)
    result, calls = traced(ours, x)
    assert GATED not in calls
    assert LINEAR in calls
    assert not any(layer.fused for layer in report(ours))
    assert_same_model(result, traced(plain, x)[0])


def test_every_known_class_is_tested():
    assert {name for _, name in blocks._BLOCKS} == {f"{family}MLP" for family in FAMILIES}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("pack", [False, True])
def test_known_blocks_are_fused(family, pack):
    model = accelerate(tiny_model(family), pack=pack)
    result, calls = traced(logits, model)
    assert (calls.count(GATED), calls.count(LINEAR), calls.count(PACK)) == (2, 11, 15 * pack)
    assert_same_model(result, logits(tiny_model(family)))
    fused = [layer.name.rpartition(".")[2] for layer in report(model) if layer.fused]
    assert fused == ["gate_proj", "up_proj"] * 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("relu", "relu"),
        ("silu", "silu"),
        ("swish", "silu"),
        ("gelu", "gelu"),
        ("gelu_new", "gelu_tanh"),
        ("gelu_pytorch_tanh", "gelu_tanh"),
    ],
)
def test_activations(theirs, ours, dtype):
    block = accelerate(block_of(hidden_act=theirs, dtype=dtype), dtype=torch.float32)
    block.down_proj = nn.Identity()
    x = torch.randn(5, 64, dtype=dtype)
    result, calls = traced(block, x)
    assert (calls[-1], result.dtype) == (GATED, dtype)
    operands = map(array, (x, block.gate_proj.weight, block.up_proj.weight))
    reference.assert_close(array(result), reference.gated_linear(*operands, activation=ours))
    grid = torch.linspace(-5, 5, 99, dtype=torch.float64)
    assert block.act_fn(grid).numpy() == pytest.approx(reference.ACTIVATIONS[ours](grid.numpy()))


def test_transformers_4s_name_for_gelu_tanh():
    old = type("PytorchGELUTanh", (nn.GELU,), {"__module__": "transformers.activations"})
    block, x = block_of(), torch.randn(5, 64)
    block.act_fn = old(approximate="tanh")
    expected, _ = traced(block, x)
    result, calls = traced(accelerate(block), x)
    assert GATED in calls
    assert_same_model(result, expected)


@pytest.mark.parametrize("changes", [{"hidden_act": "mish"}, {"mlp_bias": True}])
def test_other_activations_and_biases_are_not_fused(changes):
    assert_unfused(accelerate(block_of(**changes)), block_of(**changes))


@pytest.mark.parametrize("options", [{"fuse": False}, {"filter": lambda n, _: n != "up_proj"}])
def test_options_can_prevent_it(options):
    assert_unfused(accelerate(block_of(), **options), block_of())


def squared(self, x):
    return self.down_proj(self.act_fn(self.gate_proj(x)) ** 2 * self.up_proj(x))


def test_an_unknown_class_is_not_fused_whatever_its_name():
    ours, plain = block_of(), block_of()
    ours.__class__ = plain.__class__ = type("LlamaMLP", (type(ours),), {"forward": squared})
    assert_unfused(accelerate(ours), plain)


def test_a_patched_class_is_not_fused(monkeypatch):
    monkeypatch.setattr(type(block_of()), "forward", squared)
    assert_unfused(accelerate(block_of()), block_of())


@pytest.mark.parametrize("child", ["gate_proj", "up_proj", "act_fn"])
@pytest.mark.parametrize("kind", ["hook", "pre-hook", "global hook"])
def test_hooks_run_and_fusion_returns_after_them(child, kind):
    ours, plain = accelerate(block_of()), block_of()
    targets = [getattr(block, child) for block in (ours, plain)]
    if kind == "hook":
        handles = [m.register_forward_hook(lambda m, args, y: y + 1) for m in targets]
    elif kind == "pre-hook":
        handles = [m.register_forward_pre_hook(lambda m, args: args[0] + 1) for m in targets]
    else:
        register = nn.modules.module.register_module_forward_hook
        handles = [register(lambda m, args, y: y + (m in targets))]
    try:
        assert_unfused(ours, plain)
    finally:
        for handle in handles:
            handle.remove()
    assert traced(ours, torch.ones(64))[1] == [GATED, LINEAR]


def test_a_hook_on_the_last_layer_does_not_prevent_it():
    block = accelerate(block_of())
    block.down_proj.register_forward_hook(lambda m, args, y: "hooked")
    result, calls = traced(block, torch.ones(64))
    assert (result, GATED in calls) == ("hooked", True)


@pytest.mark.parametrize("pack", [False, True])
def test_changed_weights_reach_the_fused_product(pack):
    ours, plain, x = accelerate(block_of(), pack=pack), block_of(), torch.randn(3, 64)
    for name in ("gate_proj", "up_proj"):
        traced(ours, x)
        for block in (ours, plain):
            getattr(block, name).weight.data.neg_()
        result, calls = traced(ours, x)
        assert calls == pack * [PACK] + [GATED, LINEAR]
        assert_same_model(result, traced(plain, x)[0])


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_sees_the_original_block():
    x = torch.randn(3, 64)
    scripted = torch.jit.script(accelerate(block_of(hidden_act="swish")))
    assert_same_model(scripted(x), block_of()(x))

"""Leaving a size to PyTorch where it is faster. A false clock decides who wins."""

import functools
import types

import pytest
import torch
from torch import nn
from torch_support import assert_same_model, tiny_model

import halftile as ht
from halftile._integrations.torch import fallbacks, tuning
from halftile.torch import accelerate

ENOUGH_CALLS = 60


@pytest.fixture
def settle(monkeypatch):
    """Call a module until its tuner is done, and return the last result and its profile."""
    monkeypatch.setattr(tuning, "_tuner", functools.lru_cache(tuning._tuner.__wrapped__))

    def settle(module, x, torch_seconds):
        with ht.profile() as profile, torch.inference_mode():

            def clock():
                products = (call for call in profile.calls if call.op != "pack")
                return sum(torch_seconds if call.backend == "torch" else 1 for call in products)

            monkeypatch.setattr(tuning, "time", types.SimpleNamespace(perf_counter=clock))
            for _ in range(ENOUGH_CALLS):
                before, result = len(profile.calls), module(x)
        return result, profile.calls[before:], {call.backend for call in profile.calls}

    return settle


@pytest.mark.parametrize(
    ("torch_seconds", "winner"), [(0.8, "torch"), (1, "native"), (2, "native")]
)
def test_the_faster_one_is_kept(settle, torch_seconds, winner):
    layer, x = nn.Linear(256, 256), torch.randn(256, 256)
    expected = nn.functional.linear(x.double(), layer.weight.double(), layer.bias.double())
    result, (call,), tried = settle(accelerate(layer), x, torch_seconds)
    assert (call.backend, tried) == (winner, {"native", "torch"})
    assert (call.reason == fallbacks.TUNED.reason) == (winner == "torch")
    torch.testing.assert_close(result, expected.float())


def test_each_size_has_its_own_winner(settle):
    layer = accelerate(nn.Linear(256, 256))
    assert settle(layer, torch.randn(256, 256), 0.5)[1][0].backend == "torch"
    assert settle(layer, torch.randn(1024, 256), 2)[1][0].backend == "native"
    assert settle(layer, torch.randn(3, 70, 256), 2)[1][0].backend == "native"


@pytest.mark.parametrize(("torch_seconds", "ops"), [(0.3, 3 * ["linear"]), (2, ["gated_linear"])])
def test_a_fused_block_is_tuned_as_one(settle, torch_seconds, ops):
    plain, ours = (tiny_model(intermediate_size=512).model.layers[0].mlp for _ in range(2))
    x = torch.randn(512, 64)
    result, calls, _ = settle(accelerate(ours), x, torch_seconds)
    assert [call.op for call in calls][: len(ops)] == ops
    assert_same_model(result, plain(x).detach())


@pytest.mark.parametrize(
    ("rows", "options", "settings"),
    [
        (31, {}, {}),
        (64, {"dtype": torch.bfloat16}, {}),
        (64, {}, {"autotune": False}),
        (64, {}, {"backend": "native"}),
        (64, {}, {"precision": "require_bf16"}),
    ],
)
def test_what_is_never_tried_on_pytorch(settle, rows, options, settings):
    layer = accelerate(nn.Linear(1024, 1024), **options)
    with ht.config_context(**settings):
        assert settle(layer, torch.randn(rows, 1024), 0.1)[2] == {"native"}


def test_timing_has_no_say_when_pytorch_is_told_to_be_deterministic(settle):
    layer = accelerate(nn.Linear(256, 256))
    torch.use_deterministic_algorithms(True)
    try:
        assert settle(layer, torch.randn(256, 256), 0.1)[2] == {"native"}
    finally:
        torch.use_deterministic_algorithms(False)

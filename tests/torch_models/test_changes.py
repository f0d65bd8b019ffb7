"""Weights that change between calls, read where they lie and packed."""

import contextlib
import functools
import gc
import weakref

import pytest
import torch
from torch import nn
from torch_support import LINEAR, PACK, assert_right, traced

import halftile.torch
from halftile._integrations.torch import fallbacks, layers
from halftile.torch import report, restore

pytestmark = pytest.mark.filterwarnings("error:halftile")

N = 200

accelerate = functools.partial(halftile.torch.accelerate, pack=True)


def edited(weight):
    """The same values but for one, which the sample does not cover."""
    values = weight.detach().clone()
    values[101, 7] += 5
    return values


def replace_twice(layer):
    """The second tensor may well get the address and the id of the original."""
    values = edited(layer.weight)
    for _ in range(2):
        layer.weight.data = values.clone()


def take_a_step(layer):
    layer.weight.grad = torch.ones_like(layer.weight)
    torch.optim.Adam([layer.weight], lr=0.1, fused=True).step()


CHANGES = {
    "every value": lambda m: m.weight.mul_(2),
    "every value, through data": lambda m: m.weight.data.add_(0.1),
    "every value, through NumPy": lambda m: m.weight.detach().numpy().fill(3),
    "an eighth of the rows, through data": lambda m: m.weight.data[90:115].zero_(),
    "the last row, through data": lambda m: m.weight.data[-1].zero_(),
    "a new parameter": lambda m: setattr(m, "weight", nn.Parameter(edited(m.weight))),
    "new data": lambda m: setattr(m.weight, "data", edited(m.weight)),
    "new data, twice": replace_twice,
    "the same data, transposed": lambda m: setattr(m.weight, "data", m.weight.data.T),
    "a state dict": lambda m: m.load_state_dict({"weight": edited(m.weight)}, strict=False),
    "an assigned state dict": lambda m: m.load_state_dict(
        {"weight": edited(m.weight), "bias": m.bias}, assign=True
    ),
    "one value and a second accelerate": lambda m: (m.weight.data[101, 7].add_(5), accelerate(m)),
    "an optimizer's step": take_a_step,
    "a round trip through BF16": lambda m: m.bfloat16().float(),
}


@pytest.fixture(autouse=True, params=["short way", "long way"])
def way(request, monkeypatch):
    """The long way is the one for older PyTorch, and for frozen models outside no_grad."""
    if request.param == "long way":
        monkeypatch.setattr(layers, "is_plain_inference", lambda: False)
    return request.param


SMALL_WRITES = {
    "one value, through data": lambda m: m.weight.data[5, 7].add_(10),
    "one value, through NumPy": lambda m: m.weight.detach().numpy().__setitem__((101, 7), 10),
    "one column, through data": lambda m: m.weight.data[:, 33].zero_(),
}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_by_default_no_copy_is_held_and_every_write_is_seen(mode):
    for change in (*SMALL_WRITES.values(), *CHANGES.values()):
        with mode():
            layer, x = halftile.torch.accelerate(nn.Linear(N, N)), torch.randn(3, N)
            assert traced(layer, x)[1] == [LINEAR]
            assert report(layer).nbytes == 0
            change(layer)
            assert_right(layer, x)


@pytest.mark.parametrize("pack", [False, True])
def test_a_repeated_call_takes_the_short_way(way, pack, monkeypatch):
    if not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
        pytest.skip("this PyTorch's tensors all take the long way")
    layer, x = accelerate(nn.Linear(N, N), pack=pack), torch.randn(3, N)
    assert_right(layer, x)
    asked = []
    monkeypatch.setattr(fallbacks, "in_call", lambda *args: asked.append(args))
    assert_right(layer, x)
    assert bool(asked) == (way == "long way")


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("change", CHANGES)
def test_changed_weights_are_repacked_once(change, mode):
    with mode():
        layer, x = accelerate(nn.Linear(N, N)), torch.randn(3, N)
        assert [traced(layer, x)[1] for _ in range(2)] == [[PACK, LINEAR], [LINEAR]]
        CHANGES[change](layer)
        assert [traced(layer, x)[1] for _ in range(2)] == [[PACK, LINEAR], [LINEAR]]
        assert_right(layer, x)


def test_the_version_shows_a_change_of_one_value():
    layer, x = accelerate(nn.Linear(N, N)), torch.randn(3, N)
    assert_right(layer, x)
    with torch.no_grad():
        layer.weight[101, 7] += 5
    assert_right(layer, x)


@pytest.mark.parametrize("step", ["through data", "fused"])
def test_a_training_step_that_moves_one_column_is_seen(step):
    layer, x = accelerate(nn.Linear(2000, 8)), torch.eye(1, 2000).roll(1001)
    assert_right(layer, x)
    with pytest.warns(match="gradients are needed"):
        layer(x).sum().backward()
    if step == "fused":
        torch.optim.Adam([layer.weight], lr=1, fused=True).step()
    else:
        layer.weight.data -= layer.weight.grad
    assert_right(layer, x)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_state_dict_that_has_a_tied_weight_under_its_other_name(mode):
    with mode():
        embedding, head, x = nn.Embedding(N, N), nn.Linear(N, N), torch.randn(3, N)
        head.weight = embedding.weight
        model = accelerate(nn.Sequential(embedding, head))
        assert_right(head, x)
        model.load_state_dict({"0.weight": edited(head.weight)}, strict=False)
        assert_right(head, x)


def test_small_weights_are_checked_whole():
    layer, x = accelerate(nn.Linear(16, 16)), torch.randn(3, 16)
    for value in layer.weight.data.view(-1):
        value.add_(1)
        assert_right(layer, x)


def test_the_bias_is_never_copied():
    layer, x = accelerate(nn.Linear(N, N, dtype=torch.bfloat16)), torch.randn(N).bfloat16()
    assert_right(layer, x)
    layer.bias.data[77] = 9
    assert_right(layer, x)
    layer.bias = None
    assert_right(layer, x)


def test_weights_may_move_between_modes():
    layer, x = accelerate(nn.Linear(N, N)), torch.randn(3, N)
    for mode in (contextlib.nullcontext, torch.inference_mode, contextlib.nullcontext):
        with mode():
            layer.weight = nn.Parameter(torch.randn(N, N))
        assert_right(layer, x)


def test_tied_layers_share_a_copy_until_they_part():
    model, x = nn.Sequential(nn.Linear(N, N), nn.Linear(N, N)), torch.randn(3, N)
    model[1].weight = model[0].weight
    assert traced(accelerate(model), x)[1] == [PACK, LINEAR, LINEAR]
    assert [layer.nbytes > 0 for layer in report(model)] == [True, False]
    model[0].weight.data.mul_(2)
    assert traced(model, x)[1] == [PACK, LINEAR, LINEAR]
    model[1].weight = nn.Parameter(torch.randn(N, N))
    assert [traced(model, x)[1] for _ in range(2)] == [[LINEAR, PACK, LINEAR], [LINEAR, LINEAR]]
    for layer in model:
        assert_right(layer, x)


def test_a_move_that_changes_nothing_keeps_the_copy():
    layer, x = accelerate(nn.Linear(N, N)), torch.randn(3, N)
    assert_right(layer, x)
    assert traced(layer.to("cpu").float(), x)[1] == [LINEAR]


@pytest.mark.parametrize("end", [restore, accelerate, nn.Module.bfloat16, lambda m: m.to("meta")])
def test_packed_weights_are_freed_at_once(end):
    layer = accelerate(nn.Linear(N, N))
    packed = weakref.ref(layer._halftile.operand(layer.weight, autocast=False))
    gc.disable()
    try:
        assert packed() is not None
        end(layer)
        assert packed() is None
    finally:
        gc.enable()


def test_replaced_weights_are_not_kept_alive():
    layer = accelerate(nn.Linear(N, N))
    assert_right(layer, torch.randn(N))
    storage = weakref.ref(layer.weight.untyped_storage())
    layer.weight.data = torch.randn(N, N)
    assert storage() is None


def test_parameters_can_still_be_swapped():
    layer = accelerate(nn.Linear(N, N))
    assert_right(layer, torch.randn(N))
    torch.utils.swap_tensors(layer.weight, nn.Parameter(edited(layer.weight)))
    assert_right(layer, torch.randn(N))


@pytest.mark.parametrize("pack", [False, True])
def test_freed_storage_is_an_error_and_no_crash(pack):
    layer = accelerate(nn.Linear(N, N), pack=pack)
    traced(layer, torch.randn(N))
    layer.weight.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="storage freed"):
        traced(layer, torch.randn(N))

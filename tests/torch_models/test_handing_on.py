"""Calls that the engine must leave to PyTorch."""

import copy
import warnings

import pytest
import torch
from torch import bfloat16, float32, nn
from torch.autograd import forward_ad
from torch.nn.utils import parametrize, prune
from torch.utils.flop_counter import FlopCounterMode
from torch_support import (
    HANDED_ON,
    LINEAR,
    PACK,
    assert_product,
    assert_right,
    logits,
    tiny_model,
    tokens,
    traced,
)

import halftile as ht
from halftile.torch import accelerate, restore


@pytest.fixture
def pair():
    """A plain model and its accelerated twin. Rounded weights make the engine's results differ."""
    plain = nn.Sequential(nn.Linear(12, 20), nn.ReLU(), nn.Linear(20, 6))
    ours = accelerate(copy.deepcopy(plain), dtype=bfloat16)
    traced(ours, torch.ones(12))  # packs, so that the short way is open
    return plain, ours


def warnings_of(function):
    """Call twice, and return the last result and halftile's warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = [function() for _ in range(2)][-1]
    return result, [str(w.message) for w in caught if str(w.message).startswith("halftile")]


def test_gradients_are_pytorchs_with_one_warning():
    plain, ours = tiny_model(), copy.deepcopy(accelerate(tiny_model()))
    loss, (warning,) = warnings_of(lambda: ours(tokens(), labels=tokens()).loss)
    assert "inference_mode" in warning
    loss.backward()
    plain(tokens(), labels=tokens()).loss.backward()
    for a, b in zip(ours.parameters(), plain.parameters(), strict=True):
        assert torch.equal(a.grad, b.grad)


@pytest.mark.filterwarnings("ignore:halftile")
@pytest.mark.parametrize("needy", ["x", "weight", "bias", None])
def test_a_gradient_for_any_operand_counts(needy):
    layer, x = accelerate(nn.Linear(4, 4)).requires_grad_(False), torch.ones(4)
    layer(x)
    if needy:
        {"x": x, "weight": layer.weight, "bias": layer.bias}[needy].requires_grad_()
    with ht.profile() as profile:
        assert layer(x).requires_grad == bool(needy)
    call = profile.calls[-1]
    assert (call.shape, call.backend == "torch") == ((1, 4, 4), bool(needy))


@pytest.mark.parametrize("target", ["meta", torch.float16, torch.float64])
def test_other_devices_and_types_warn_once(pair, target):
    plain, ours = (model.to(target) for model in pair)
    x = torch.randn(3, 12).to(target)
    (result, calls), (warning,) = warnings_of(lambda: traced(ours, x))
    assert str(target) in warning
    assert calls == [HANDED_ON, HANDED_ON]
    assert (result.device, result.dtype) == (x.device, x.dtype)
    if not x.is_meta:
        assert torch.equal(result, plain(x))
        assert_right(accelerate(ours).float()[0], x.float())


@pytest.mark.skipif(torch.__version__ < "2.7", reason="it cannot compile the plain model either")
def test_compile_makes_one_graph_and_warns_once():
    ours = torch.compile(accelerate(tiny_model()), backend="aot_eager", fullgraph=True)
    result, (warning,) = warnings_of(lambda: logits(ours))
    assert "torch.compile" in warning
    torch.testing.assert_close(result, logits(tiny_model()))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "capture",
    [
        lambda model, x: torch.jit.trace(model, x),
        lambda model, x: torch.jit.script(model),
        lambda model, x: torch.fx.symbolic_trace(model),
        lambda model, x: torch.export.export(model, (x,)).module(),
    ],
    ids=["trace", "script", "fx", "export"],
)
def test_captured_graphs_hold_no_constant_result(pair, capture):
    plain, ours = pair
    with torch.no_grad():
        graph, x = capture(ours, torch.zeros(3, 12)), torch.randn(3, 12)
        torch.testing.assert_close(graph(x), plain(x))


def tangent(model, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(model(forward_ad.make_dual(x, x))).tangent


def flops(model, x):
    with FlopCounterMode(display=False) as counter:
        model(x)
    return counter.get_total_flops()


class Subclass(torch.Tensor):
    pass


@pytest.mark.filterwarnings("ignore:.*(nested tensors|torch.jit.script)")
@pytest.mark.parametrize(
    "use",
    [
        lambda model, x: torch.vmap(model)(x),
        lambda model, x: torch.func.jacrev(model)(x[0]),
        tangent,
        flops,
        lambda model, x: model(x.as_subclass(Subclass)),
        lambda model, x: model[0](x.to_sparse()),
        lambda model, x: model(torch.nested.nested_tensor([x, x[:1]])).unbind(),
    ],
    ids=["vmap", "jacrev", "forward mode", "flops", "subclass", "sparse", "nested"],
)
def test_transforms_and_unusual_tensors(pair, use):
    x = torch.randn(3, 12)
    with torch.no_grad():
        torch.testing.assert_close(use(pair[1], x), use(pair[0], x), rtol=0, atol=0)


def test_a_function_mode_sees_the_product_but_a_default_device_changes_nothing():
    class Zeros(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            return 0 * result if function is nn.functional.linear else result

    layer, x = accelerate(nn.Linear(8, 8)), torch.randn(3, 8)
    expected, _ = traced(layer, x)
    with Zeros():
        assert not traced(layer, x)[0].any()
    with torch.device("meta"):
        result, calls = traced(layer, x)
    assert calls == [LINEAR]
    assert torch.equal(result, expected)


def test_functional_call_uses_the_weights_that_it_is_given():
    layer, x, other = accelerate(nn.Linear(9, 9)), torch.randn(9), torch.randn(9, 9)
    assert_right(layer, x)
    result, _ = traced(torch.func.functional_call, layer, {"weight": other}, (x,))
    assert_product(result, x, other, layer.bias)
    assert_right(layer, x)


@pytest.mark.parametrize(
    "x", [torch.ones(3, 5), torch.ones(12).double(), torch.ones(12).bfloat16(), torch.ones(()), [1]]
)
def test_bad_input_gets_pytorchs_error(pair, x):
    messages = []
    for model in pair:
        with pytest.raises((RuntimeError, TypeError)) as caught:
            traced(model, x)
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


@pytest.mark.parametrize("bias", [torch.ones(1), torch.ones(()), torch.ones(3, 20)])
def test_a_bias_that_only_broadcasts(pair, bias):
    x = torch.randn(3, 12)
    for model in pair:
        model[0].bias = nn.Parameter(bias)
    assert torch.equal(*(traced(model[0], x)[0] for model in pair))


@pytest.mark.parametrize("weights", [float32, bfloat16])
@pytest.mark.parametrize("inputs", [float32, bfloat16])
@pytest.mark.parametrize("pack", [False, True])
@pytest.mark.usefixtures("own_backend")
def test_autocast_runs_in_bf16(weights, inputs, pack):
    layer = accelerate(nn.Linear(40, 9, dtype=weights), pack=pack)
    x = torch.randn(3, 40, dtype=inputs)
    for expected_calls in (pack * [PACK] + [LINEAR], [LINEAR]):
        with torch.autocast("cpu"), ht.config_context(backend="native"):
            result, calls = traced(layer, x)
        assert (result.dtype, calls) == (bfloat16, expected_calls)
        assert_product(result, x.bfloat16(), layer.weight.bfloat16(), layer.bias)
        assert_right(layer, x.to(weights))


@pytest.mark.filterwarnings("ignore:halftile")
@pytest.mark.parametrize("dtype", [bfloat16, torch.float16])
def test_autocast_gives_a_whole_model_pytorchs_type(dtype):
    with torch.autocast("cpu", dtype):
        ours, plain = logits(accelerate(tiny_model())), logits(tiny_model())
    assert ours.dtype == plain.dtype == dtype
    assert (ours - plain).norm() < 4 * torch.finfo(dtype).eps * plain.norm()


@pytest.mark.parametrize("name", ["weight", "bias"])
def test_pruning_after_accelerate(name):
    layer, x = accelerate(nn.Linear(30, 30)), torch.randn(2, 30)
    assert_right(layer, x)
    prune.l1_unstructured(layer, name, 0.5)
    (result, _), (warning,) = warnings_of(lambda: traced(layer, x))
    assert "pruning" in warning
    assert_product(result, x, layer.weight, layer.bias)
    assert_right(prune.remove(layer, name), x)


@pytest.mark.filterwarnings("ignore:halftile")
def test_a_parametrization_after_accelerate():
    layer, x = accelerate(nn.Linear(30, 30)), torch.randn(2, 30)
    assert_right(layer, x)
    parametrize.register_parametrization(layer, "weight", nn.Tanh())
    for each in (layer, copy.deepcopy(layer), restore(copy.deepcopy(layer))):
        assert_product(traced(each, x)[0], x, layer.weight, layer.bias)
    assert_right(parametrize.remove_parametrizations(layer, "weight"), x)
    assert type(restore(layer)) is nn.Linear

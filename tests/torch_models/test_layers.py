"""One layer's values and types, and the options of `accelerate`."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import bfloat16, float32, nn
from torch_support import LINEAR, PACK, assert_product, assert_right, traced

import halftile as ht
from halftile.torch import accelerate, report, restore

pytestmark = pytest.mark.filterwarnings("error:halftile")


@pytest.mark.kernels
@pytest.mark.parametrize("packed", [None, float32, bfloat16])
@pytest.mark.parametrize("dtype", [float32, bfloat16])
@pytest.mark.parametrize("bias", [True, False])
def test_activations_keep_their_type_and_weights_take_the_one_asked(packed, dtype, bias):
    layer = accelerate(nn.Linear(70, 33, bias, dtype=dtype), dtype=packed)
    x = torch.randn(2, 5, 70, dtype=dtype)
    result, calls = traced(layer, x)
    assert calls == ([PACK, LINEAR] if packed else [LINEAR])
    assert result.dtype == layer.weight.dtype == dtype
    assert_product(result, x, layer.weight.to(packed or dtype), layer.bias)
    assert report(layer)[0].dtype == (packed or dtype)


@pytest.mark.kernels
@pytest.mark.parametrize("precision", ["strict", "allow_bf16"])
def test_float32_is_rounded_only_when_the_setting_allows(precision, pin_rates):
    pin_rates()
    layer = accelerate(nn.Linear(128, 128, bias=False), pack=True)
    nn.init.eye_(layer.weight)
    with ht.config_context(precision=precision):
        result, _ = traced(layer, torch.full((4, 128), 1 + 2**-10))
    rounded = precision == "allow_bf16" and ht.machine().has_bf16
    assert torch.all(result == (1 if rounded else 1 + 2**-10))


@pytest.mark.parametrize("backend", ht.machine().backends)
def test_layers_use_the_back_end_that_a_direct_call_would(backend):
    layer, x = accelerate(nn.Linear(64, 64)), torch.randn(64, 64)
    with ht.config_context(backend=backend), ht.profile() as profile:
        assert_right(layer, x)
        ht.linear(x, layer.weight, layer.bias)
    (path,) = {(c.backend, c.kernel) for c in profile.calls if c.op == "linear"}
    assert path[0] == backend


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.randn(24),
        lambda: torch.randn(0, 24),
        lambda: torch.randn(2, 0, 24),
        lambda: torch.randn(24, 5).T,
        lambda: torch.randn(3, 48)[:, ::2],
        lambda: torch.randn(24).expand(2, 3, 24),
        lambda: torch.randn(4, 3, 2, 24).transpose(0, 2),
        lambda: nn.Parameter(torch.randn(3, 24)),
    ],
)
def test_any_layout_of_input(make):
    assert_right(accelerate(nn.Linear(24, 7)), make())


@pytest.mark.filterwarnings("ignore:Initializing zero-element")
@pytest.mark.parametrize("shape", [(0, 5), (5, 0), (1, 1)])
def test_empty_and_tiny_weights(shape):
    assert_right(accelerate(nn.Linear(*shape)), torch.randn(3, shape[0]))


@pytest.mark.parametrize("pack", [False, True])
def test_weights_that_are_views(pack):
    layer, whole = accelerate(nn.Linear(40, 30), pack=pack), torch.randn(80, 90)
    for view in (whole[:40, :30].T, whole[50:, :80:2], whole[0, :40].expand(30, 40)):
        layer.weight = nn.Parameter(view)
        assert_right(layer, torch.randn(3, 40))


@pytest.mark.parametrize("pack", [False, True])
def test_conv1d_has_its_weights_transposed(pack):
    from transformers.pytorch_utils import Conv1D

    layer, x = accelerate(Conv1D(nf=20, nx=36), pack=pack), torch.randn(2, 3, 36)
    nn.init.normal_(layer.bias)
    result, calls = traced(lambda: layer(x=x))
    assert calls == pack * [PACK] + [LINEAR]
    assert_product(result, x, layer.weight.T, layer.bias)
    assert report(layer)[0].shape == (20, 36)


class Tagged(nn.Linear):
    pass


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def test_the_report_says_why_each_layer_was_left():
    model = nn.ModuleDict(
        {
            "plain": nn.Linear(16, 32),
            "tagged": Tagged(16, 32),
            "doubled": Doubled(4, 4),
            "skipped": nn.Linear(4, 4),
            "patched": nn.Linear(4, 4),
            "lazy": nn.LazyLinear(4),
            "halved": nn.Linear(4, 4, dtype=torch.float16),
            "absent": nn.Linear(4, 4, device="meta"),
            "normed": nn.utils.parametrizations.weight_norm(nn.Linear(4, 4)),
            "attention": nn.MultiheadAttention(4, 1),
        }
    )
    model.patched.forward = torch.relu
    accelerate(model, pack=True, filter=lambda name, layer: layer is not model.skipped)
    model["late"] = nn.Linear(4, 4)
    words = {
        "doubled": "forward of its own",
        "skipped": "filter",
        "patched": "replaced",
        "lazy": "lazy",
        "halved": "float16",
        "absent": "meta",
        "normed": "computed",
        "attention.out_proj": "never calls",
        "late": "not been called",
    }
    plain, tagged, *left = listing = report(model)
    assert [layer.name for layer in left] == list(words)
    for layer in left:
        assert words[layer.name] in layer.reason
        assert layer.reason in str(listing)
        assert (layer.kernel, layer.nbytes) == (None, 0)

    with torch.no_grad(), ht.profile() as profile:
        model.plain(torch.ones(16))
    assert (plain.shape, plain.kernel, plain.reason) == ((32, 16), profile.calls[0].kernel, None)
    assert plain.nbytes == tagged.nbytes == ht.pack(model.plain.weight).nbytes
    assert f"2 of 11 layers accelerated, {2 * plain.nbytes:,} bytes" in str(listing)
    assert type(restore(model).tagged) is Tagged


def test_a_second_call_replaces_the_options():
    model = accelerate(
        nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)), filter=lambda n, _: n == "0"
    )
    accelerate(model, dtype="bfloat16", filter=lambda name, _: name == "1")
    assert [layer.dtype for layer in report(model)] == [None, bfloat16]
    assert [layer.dtype for layer in report(accelerate(model))] == [float32, float32]


@pytest.mark.parametrize("dtype", [ht.bfloat16, "bfloat16", np.float32])
def test_dtype_may_be_numpys(dtype):
    (layer,) = report(accelerate(nn.Linear(4, 4), dtype=dtype))
    assert str(layer.dtype) == f"torch.{np.dtype(dtype)}"


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"dtype": torch.float16}, TypeError, "dtype is float16"),
        ({"dtype": "fast"}, TypeError, "dtype must be"),
        ({"filter": ["0"]}, TypeError, r"function of \(name, layer\)"),
        ({"filter": lambda name, layer: 1 / int(name != "1")}, ZeroDivisionError, "zero"),
    ],
)
def test_bad_options_leave_the_model_as_it_was(options, error, words):
    model = accelerate(nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)), dtype=bfloat16)
    with pytest.raises(error, match=words):
        accelerate(model, **options)
    assert [layer.dtype for layer in report(model)] == [bfloat16, bfloat16]


@pytest.mark.parametrize("function", [accelerate, restore, report])
def test_a_pipeline_is_not_a_model(function):
    with pytest.raises(TypeError, match=r"must be a torch.nn.Module.*\.model"):
        function(SimpleNamespace(model=nn.Linear(2, 2)))


def test_without_pytorch_the_error_names_the_extra():
    script = "import sys; sys.modules['torch'] = None; import halftile; import halftile.torch"
    child = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "halftile[torch]" in child.stderr.splitlines()[-1]

"""Operands that the core takes as they are give just what those that Python prepares give."""

import itertools

import numpy as np
import pytest
from calls import traced
from reference import assert_same_bits
from samples import BF16, F32, each_layout, each_pair, integers, normal

import halftile as ht
from halftile.gemm.product import LAYER, MATMUL, multiply

pytestmark = pytest.mark.usefixtures("own_backend")


def direct(x, w, up, bias, scale, activation):
    return multiply(LAYER, x, w, up, bias, scale, activation, None)


def the_long_way(function, *args, **options):
    """An `out_dtype` sends a call through Python's checks."""
    return function(*args, out_dtype=function(*args, **options).dtype, **options)


@each_pair
@pytest.mark.parametrize("rows", [(), (1,), (9,), (1, 1), (2, 1, 5), (2, 3, 1)])
def test_layers(left, right, rows):
    x, w = normal((*rows, 35), left), normal((19, 35), right, 1)
    for weight, bias in itertools.product((w, ht.pack(w)), (None, w[:, 0], normal(19)[::-1])):
        expected = the_long_way(ht.linear, x, weight, bias, scale=0.3, activation="gelu")
        assert_same_bits(direct(x, weight, None, bias, 0.3, "gelu"), expected)
        expected = the_long_way(ht.gated_linear, x, weight, weight, activation="silu")
        assert_same_bits(direct(x, weight, weight, None, 1.0, "silu"), expected)


@each_layout
def test_layouts(layout):
    x, w = layout(normal((3, 4, 35))), layout(normal((19, 35), BF16, 1))
    layer, product = (
        direct(x, w, None, None, 1.0, None),
        multiply(MATMUL, x, w.T, *[None] * 2, 1.0, None, None),
    )
    assert (
        (layer is None)
        == (product is None)
        == (not x.dtype.isnative or not w.dtype.isnative or type(x) is not np.ndarray)
    )
    clean = the_long_way(ht.linear, x.astype(F32, order="C"), w.astype(BF16, order="C"))
    for result in (ht.linear(x, w), ht.matmul(x, w.T)):
        assert_same_bits(result, clean)


def test_the_profile_watches_the_same_path(monkeypatch):
    x, w = normal((3, 35)), ht.pack(normal((19, 35), seed=1))
    monkeypatch.delattr("halftile.gemm.linear._checked_layer")
    assert_same_bits(traced(ht.linear, x, w)[0], ht.linear(x, w))


def test_what_is_unusual_is_left_to_the_long_way():
    x, w = np.ones((2, 3), F32), np.ones((4, 3), F32)
    usual = {"x": x, "w": w, "up": None, "bias": None, "scale": 1.0, "activation": None}
    assert direct(*usual.values()) is not None
    for change in [
        {"x": np.ma.array(x)},
        {"x": x.astype(">f4")},
        {"x": x[:, :2]},
        {"w": w[0]},
        {"up": w[1:]},
        {"up": ht.pack(w, quantize="int8")},
        {"bias": w[0]},
        {"bias": [1.0] * 4},
        {"scale": 1},
        {"scale": 1e39},
        {"activation": []},
    ]:
        assert direct(*(usual | change).values()) is None, change


def test_a_change_of_settings_reaches_the_next_call():
    x, w = normal((5, 300)), ht.pack(normal((7, 300), seed=1))
    for max_isa in (None, "portable") * 2:
        ht.set_config(max_isa=max_isa)
        assert ("portable" in traced(ht.linear, x, w)[1].kernel) == (ht.machine().isa == "portable")


@pytest.mark.parametrize("scale", [1e39, -1e39, 1e-50])
def test_a_scale_that_float32_cannot_hold(scale):
    x = np.float32([[1e-18]])
    with pytest.raises(ValueError, match=r"scale is .* float32 cannot hold"):
        ht.linear(x, x, scale=scale)
    assert ht.linear(x.astype(float), x, scale=scale) == pytest.approx(
        scale * 1e-36, abs=0, rel=1e-6
    )


@pytest.mark.parametrize("name", ["float32", "bfloat16"])
def test_tensors(name):
    torch = pytest.importorskip("torch")
    if not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
        pytest.skip("this PyTorch's tensors all take the long way")
    values = integers((2, 6, 9))
    x, w = torch.from_numpy(values).to(getattr(torch, name)), ht.pack(values[0], dtype=name)
    bias = torch.nn.Parameter(x[0, :, 0])
    for view in (x, x[1, 2:], x[:, ::2], x.transpose(0, 1), x[0, 0].expand(3, 9)):
        result, expected = (call(view, w, None, bias, 1.0, None) for call in (direct, long))
        torch.testing.assert_close(result, expected, rtol=0, atol=0, check_stride=True)
        assert type(result) is torch.Tensor
        assert not result.requires_grad
    with torch.inference_mode():
        assert ht.linear(x, w).is_inference()
    for odd in (x._neg_view(), x.to("meta"), x.to_sparse(), x.double(), x.half(), x[0, 0, 0]):
        assert direct(odd, w, None, None, 1.0, None) is None


def long(x, w, up, bias, scale, activation):
    return the_long_way(ht.linear, x, w, bias, scale=scale, activation=activation)

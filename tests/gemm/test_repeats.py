"""A repeated call takes a shorter way, which must give just what the long one gives."""

import itertools

import numpy as np
import pytest
from reference import assert_same_bits
from samples import BF16, F32, each_layout, each_pair, integers, normal

import halftile as ht
from halftile.gemm.repeat import repeater

pytestmark = pytest.mark.usefixtures("own_backend")


def the_long_way(function, *args, **options):
    with ht.profile():
        return function(*args, **options)


@each_pair
@pytest.mark.parametrize("rows", [(), (1,), (9,), (1, 1), (2, 1, 5), (2, 3, 1)])
def test_layers(left, right, rows):
    x, w = normal((*rows, 35), left), normal((19, 35), right, 1)
    for weight, bias in itertools.product((w, ht.pack(w)), (None, w[:, 0], normal(19)[::-1])):
        expected = the_long_way(ht.linear, x, weight, bias, scale=0.3, activation="gelu")
        assert_same_bits(repeater.layer(x, weight, None, bias, 0.3, "gelu"), expected)
        expected = the_long_way(ht.gated_linear, x, weight, weight, activation="silu")
        assert_same_bits(repeater.layer(x, weight, weight, None, 1.0, "silu"), expected)


@each_layout
def test_layouts(layout):
    x, w = layout(normal((3, 4, 35))), layout(normal((19, 35), BF16, 1))
    assert_same_bits(ht.linear(x, w), the_long_way(ht.linear, x, w))
    assert_same_bits(ht.matmul(x[0], w.T), the_long_way(ht.matmul, x[0], w.T))


def test_what_is_unusual_is_left_to_the_long_way():
    x, w = np.ones((2, 3), F32), np.ones((4, 3), F32)
    usual = {"x": x, "w": w, "up": None, "bias": None, "scale": 1.0, "activation": None}
    assert repeater.layer(*usual.values()) is not None
    for change in [
        {"x": np.ma.array(x)},
        {"x": x.astype(">f4")},
        {"x": x[:0]},
        {"x": x[:, :2]},
        {"w": w[0]},
        {"up": w.astype(BF16)},
        {"up": ht.pack(w)},
        {"bias": w[0]},
        {"bias": [1.0] * 4},
        {"scale": 1},
        {"activation": []},
    ]:
        assert repeater.layer(*(usual | change).values()) is None, change


def test_a_change_of_settings_reaches_the_next_call():
    x, w = normal((5, 300)), ht.pack(normal((7, 300), seed=1))
    for max_isa in (None, "portable") * 2:
        ht.set_config(max_isa=max_isa)
        assert_same_bits(ht.linear(x, w), the_long_way(ht.linear, x, w))


@pytest.mark.parametrize("name", ["float32", "bfloat16"])
def test_tensors(name):
    torch = pytest.importorskip("torch")
    values = integers((2, 6, 9))
    x, w = torch.from_numpy(values).to(getattr(torch, name)), ht.pack(values[0], dtype=name)
    bias = torch.nn.Parameter(x[0, :, 0])
    for view in (x, x[1, 2:], x[:, ::2], x.transpose(0, 1), x[0, 0].expand(3, 9)):
        result, expected = (call(view, w, None, bias, 1.0, None) for call in (repeater.layer, long))
        torch.testing.assert_close(result, expected, rtol=0, atol=0, check_stride=True)
        assert type(result) is torch.Tensor
        assert not result.requires_grad
    with torch.inference_mode():
        assert ht.linear(x, w).is_inference()
    for odd in (x._neg_view(), x.to("meta"), x.to_sparse(), x.double(), x.half(), x[0, 0, 0]):
        assert repeater.layer(odd, w, None, None, 1.0, None) is None


def long(x, w, up, bias, scale, activation):
    return the_long_way(ht.linear, x, w, bias, scale=scale, activation=activation)

import math
import pickle

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import halftile as ht

# Small whole numbers, so that operands and sums are exact in every type.
X = np.random.default_rng(0).integers(-2, 3, (2, 3, 40)).astype(np.float32)
W = np.random.default_rng(1).integers(-2, 3, (24, 40)).astype(np.float32)
PRODUCT = X.astype(np.float64) @ W.T

ACTIVATIONS = {
    "relu": lambda z: np.maximum(z, 0),
    "gelu": lambda z: z / 2 * (1 + np.vectorize(math.erf)(z / 2**0.5)),
    "gelu_tanh": lambda z: z / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (z + 0.044715 * z**3))),
    "silu": lambda z: z / (1 + np.exp(-z)),
}


def test_to_bfloat16():
    assert ht.bfloat16 is ml_dtypes.bfloat16
    rounded = ht.to_bfloat16(x=[1 + 2**-8, 1 + 3 * 2**-8, 2**-130, np.nan])
    assert rounded.dtype == ht.bfloat16
    assert_array_equal(rounded.astype(np.float64), [1, 1 + 2**-6, 2**-130, np.nan])


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        (ht.bfloat16, ht.bfloat16, ht.bfloat16),
        (np.float32, ht.bfloat16, np.float32),
        (np.float32, np.float32, np.float32),
        (np.float64, ht.bfloat16, np.float64),
        (np.int32, np.int32, np.int32),
    ],
)
def test_the_type_of_a_result(left, right, result):
    x, w = X.astype(left), W.astype(right)
    for y in ht.matmul(a=x, b=w.T), ht.linear(x=x, w=w):
        assert y.dtype == result
        assert_array_equal(y.astype(np.float64), PRODUCT)


def test_matmul_broadcasts():
    assert_array_equal(ht.matmul(X[:, None], np.stack([W.T] * 4))[:, 3], PRODUCT)
    assert_array_equal(ht.matmul(W, X[0, 0]), PRODUCT[0, 0])


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda **out: ht.matmul(X, W.T, **out), PRODUCT),
        (lambda **out: ht.linear(X, ht.pack(W), **out), PRODUCT),
        (lambda **out: ht.gated_linear(X, W, W, activation="relu", **out), PRODUCT.clip(0) ** 2),
    ],
)
def test_out_and_out_dtype(call, expected):
    out = np.empty(expected.shape, np.float32)
    assert call(out=out) is out
    assert_array_equal(out, expected)
    assert_array_equal(call(out_dtype=ht.bfloat16), expected.astype(ht.bfloat16), strict=True)


def test_out_may_overlap_an_input():
    square = W[:, :24].copy()
    expected = square @ square
    assert_array_equal(ht.matmul(square, square, out=square), expected)


@pytest.mark.parametrize("dtype", [None, np.float32, ht.bfloat16])
def test_pack(dtype):
    packed = ht.pack(weight=W, dtype=dtype)
    assert isinstance(packed, ht.PackedWeight)
    assert (packed.shape, packed.dtype) == (W.shape, dtype or np.float32)
    assert packed.nbytes >= W.size
    assert_array_equal(ht.linear(X, pickle.loads(pickle.dumps(packed))), PRODUCT)


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("prepare", [np.asarray, ht.pack])
def test_layers(name, prepare):
    act, bias = ACTIVATIONS[name], W[:, 0]
    y = ht.linear(X, prepare(W), bias=bias, scale=0.125, activation=name)
    assert_allclose(y, act(PRODUCT / 8 + bias), rtol=1e-5, atol=1e-5)
    y = ht.gated_linear(x=X, w_gate=prepare(W / 8), w_up=prepare(-W), activation=name)
    assert_allclose(y, act(PRODUCT / 8) * -PRODUCT, rtol=1e-5, atol=1e-4)


def test_an_integer_layer_with_a_scale_gives_float64():
    y = ht.linear(X.astype(int), W.astype(int), scale=0.5)
    assert_array_equal(y, PRODUCT / 2, strict=True)

"""Float32 sums, special values, the epilogue, and rows that do not depend on their batch."""

import itertools

import numpy as np
import pytest
import reference
from products import PRODUCTS
from reference import ACTIVATIONS, ULP, assert_close, assert_same_bits, wide
from samples import BF16, F32, each_dtype, each_pair, normal

import halftile as ht

pytestmark = pytest.mark.kernels

each_activation = pytest.mark.parametrize("activation", ACTIVATIONS)


@pytest.mark.parametrize("name", ["matmul", "linear", "packed"])
def test_sums_are_not_kept_in_bf16(isa, name):
    for m, n in [(1, 1), (7, 3)]:
        x, w = np.ones((m, 3000), BF16), np.ones((n, 3000), BF16)
        assert (PRODUCTS[name](x, w, out_dtype=F32) == 3000).all()
        assert (wide(PRODUCTS[name](x, w)) == 3008).all()


def test_the_result_is_rounded_once(isa):
    # The sum is 257, which BF16 cannot hold.
    x, w = np.ones((1, 257), BF16), ht.pack(np.ones((1, 257), BF16))
    assert wide(ht.linear(x, w, [-256.0])) == 1
    assert wide(ht.linear(x, w, scale=3.0)) == 772
    assert wide(ht.gated_linear(x, w, w, activation="relu")) == 258 * 256
    assert ht.linear(x, w, [2.0**-10], out_dtype=F32) == 257 + 2.0**-10


@each_pair
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_bad_value_stays_in_its_row(isa, left, right, poison):
    for product, k in itertools.product(PRODUCTS.values(), (1, 33)):
        x, w = normal((8, k), left), normal((5, k), right, seed=1)
        clean = product(x, w)
        x[3, 0] = x[7, -1] = poison
        result = product(x, w)
        assert not np.isfinite(wide(result[[3, 7]])).any()
        assert_same_bits(np.delete(result, [3, 7], 0), np.delete(clean, [3, 7], 0))


@each_pair
@pytest.mark.parametrize("name", ["matmul", "linear", "packed"])
def test_infinity_does_not_meet_the_padding(isa, left, right, name):
    x, w = np.ones((7, 33), left), np.ones((5, 33), right)
    PRODUCTS[name](np.full((7, 40), np.nan, left), np.full((9, 40), np.nan, right))  # into scratch
    x[2, -1] = w[3, -1] = np.inf
    expected = np.full((7, 5), 33.0)
    expected[2] = expected[:, 3] = np.inf
    np.testing.assert_array_equal(wide(PRODUCTS[name](x, w)), expected)


@each_dtype
@each_activation
def test_scale_bias_and_activation(isa, dtype, activation):
    x, w, bias = normal((7, 19), dtype), normal((67, 19), dtype, 1), normal(67, dtype, 2)
    for weight, b, scale in itertools.product((w, ht.pack(w)), (None, bias), (1.0, -0.3)):
        expected = reference.linear(x, w, b, scale=scale, activation=activation)
        for out_dtype in (None, F32, BF16):
            result = ht.linear(
                x, weight, b, scale=scale, activation=activation, out_dtype=out_dtype
            )
            assert_close(result, expected)


@each_pair
@each_activation
def test_gated_weights_may_differ_in_dtype_and_packing(isa, left, right, activation):
    x, gate, up = normal((7, 19), BF16), normal((67, 19), left, 1), normal((67, 19), right, 2)
    expected = reference.gated_linear(x, gate, up, activation=activation)
    for weights in itertools.product((gate, ht.pack(gate)), (up, ht.pack(up))):
        result = ht.gated_linear(x, *weights, activation=activation)
        assert result.dtype == (BF16 if left == right == BF16 else F32)
        assert_close(result, expected)


def activated(values, activation):
    """Through the bias, so that no product touches the values."""
    w = np.zeros((len(values), 1), F32)
    return ht.linear(np.zeros(1, F32), w, values, activation=activation)


@each_activation
def test_activations_are_accurate_in_the_tails(isa, activation):
    sizes = np.concatenate([np.linspace(0, 20, 801), np.geomspace(1e-30, 3e38, 400)])
    x = np.concatenate([sizes, -sizes]).astype(F32)
    function = ACTIVATIONS[activation]
    value = function(wide(x))
    # As if x were off by two ulps and the result by eight, and zero below the normal range.
    error = np.abs(function(wide(x) * (1 + 2 * ULP)) - value) + 8 * ULP * np.abs(value) + 1e-35
    assert_close(activated(x, activation), (value, error))


@each_activation
def test_activations_keep_nan_and_infinity(isa, activation):
    result = activated(np.array([np.nan, np.inf], F32), activation)
    np.testing.assert_array_equal(result, [np.nan, np.inf])


@pytest.fixture(params=["strict", "allow_bf16", "require_bf16"])
def layers(request, isa, own_backend):
    """A function from dtypes to rows, and to layers that take them."""
    ht.set_config(precision=request.param)

    def make(left, right, m, n, k):
        gate, up = (ht.pack(normal((n, k), right, seed)) for seed in (1, 2))
        bias = normal(n, seed=3)
        return normal((m, k), left), [
            lambda x: ht.linear(x, gate, out_dtype=F32),
            lambda x: ht.linear(x, gate, bias, scale=0.3, activation="gelu", out_dtype=F32),
            lambda x: ht.gated_linear(x, gate, up, activation="silu", out_dtype=F32),
        ]

    return make


@each_pair
def test_a_row_does_not_depend_on_its_batch_or_the_threads(layers, left, right):
    x, functions = layers(left, right, 67, 70, 67)
    for layer in functions:
        with ht.config_context(threads=1):
            whole = layer(x)
        with ht.config_context(threads=3):
            assert_same_bits(layer(x[::-1]), whole[::-1])
        for rows in (66, *(slice(m, 2 * m) for m in range(1, 8))):
            assert_same_bits(layer(x[rows]), whole[rows])

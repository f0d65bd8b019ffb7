"""The result's dtype, and the types that go to NumPy."""

import numpy as np
import pytest
import reference
from calls import traced
from products import each_product, last_call
from reference import ACTIVATIONS, assert_exact, assert_same_bits
from samples import BF16, F32, each_pair, integers, normal

import halftile as ht


@each_product
@each_pair
@pytest.mark.parametrize("dtype", [F32, BF16, np.float64, np.float16, np.complex64])
def test_out_dtype_or_out_overrides_the_default(product, left, right, dtype):
    x, w = integers((3, 9), left), integers((20, 9), right, seed=1)
    expected = product.expected(x, w).value.astype(dtype)
    for options in ({"out_dtype": dtype}, {"out": np.empty((3, 20), dtype)}):
        result, call = last_call(product, x, w, **options)
        assert (result.dtype, call.backend in ht.machine().backends) == (dtype, True)
        assert (result == expected).all()


@pytest.mark.parametrize("spelling", [ht.bfloat16, BF16, "bfloat16"])
def test_dtype_spellings(spelling):
    a = np.ones((2, 2), F32)
    assert ht.matmul(a, a, out_dtype=spelling).dtype == ht.pack(a, dtype=spelling).dtype == BF16


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("f8", "f8"),
        ("f4", "f8"),
        ("f2", "f2"),
        ("i1", "i1"),
        ("i8", "f4"),
        ("?", "?"),
        ("c8", "f4"),
    ],
)
def test_other_dtypes_get_numpys_result(left, right):
    a, b = integers((2, 3, 99), left), integers((99, 5), right, seed=1)
    for result, call in (traced(ht.matmul, a, b), traced(ht.linear, a, b.T)):
        assert_same_bits(result, a @ b)
        assert call.backend == "numpy"
        assert str(result.dtype) in call.reason


@pytest.mark.parametrize(("other", "result"), [("f8", "f8"), ("f2", "f4"), ("i1", "f4")])
def test_bf16_counts_as_float32_beside_other_types(other, result):
    x, w = integers((3, 99), other), integers((5, 99), BF16, seed=1)
    for value in (ht.matmul(x, w.T), ht.linear(x, w), ht.linear(x, ht.pack(w))):
        assert_same_bits(value, reference.linear(x, w).value.astype(result))


@pytest.mark.parametrize("function", [ht.matmul, ht.linear])
@pytest.mark.parametrize(("narrow", "wide"), [("i1", "i4"), ("u1", "f4"), ("f2", "f4")])
def test_a_wider_result_does_not_overflow_on_the_way(function, narrow, wide):
    a = np.full((9, 9), 101, narrow)
    assert (function(a, a, out_dtype=wide) == 9 * 101 * 101).all()


def test_large_integers_stay_exact():
    a = np.array([[2**31 + 1]], np.uint64)
    assert ht.matmul(a, a, out_dtype=np.int64).item() == (2**31 + 1) ** 2


def test_float64_to_bf16_is_rounded_once():
    assert ht.matmul([1 + 2**-8 + 2**-40], [1.0], out_dtype=BF16) == 1 + 2**-7


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_float64_layers(activation):
    x, w, up, bias = (normal(s, float, i) for i, s in enumerate([(3, 9), (5, 9), (5, 9), 5]))
    for ours, theirs, args, options in [
        (ht.linear, reference.linear, (x, w, bias), {"scale": 0.3}),
        (ht.gated_linear, reference.gated_linear, (x, w, up), {}),
    ]:
        result = ours(*args, activation=activation, **options)
        expected = theirs(*args, activation=activation, **options).value
        np.testing.assert_allclose(result, expected, rtol=1e-11)


def test_integer_layers_become_float64_with_an_epilogue():
    x, w = np.full(9, 101, np.int8), np.full((1, 9), 101, np.int8)
    assert_same_bits(ht.linear(x, w, [0.5]), np.array([9 * 101 * 101 + 0.5]))
    assert ht.linear(x, w, scale=2).dtype == ht.linear(x, w, activation="relu").dtype == np.float64


@pytest.mark.parametrize("scale", [2, 2.0, np.float32(2), np.array(2.0), ht.bfloat16(2)])
def test_scale_and_bias_leave_the_dtype_alone(scale):
    x, w = integers((3, 9), BF16), integers((2, 9), BF16, seed=1)
    result = ht.linear(x, w, [1.0, 2.0], scale=scale)
    assert result.dtype == BF16
    assert_exact(result, reference.linear(x, w, [1, 2], scale=2))


def test_lists():
    assert (
        ht.matmul([[1, 2]], [[3], [4]]).tolist() == ht.linear([[1, 2]], [[3, 4]]).tolist() == [[11]]
    )

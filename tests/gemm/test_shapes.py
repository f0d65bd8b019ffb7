"""Right values at every size: tile edges, gemma.cpp's shapes, batches and empty operands."""

import itertools

import numpy as np
import pytest
import reference
from calls import kernel_of, traced
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from products import PRODUCTS, each_product, last_call
from reference import assert_close, assert_exact
from samples import BF16, F32, each_dtype, each_pair, integers, normal

import halftile as ht

GEMMA = [*((m, 128, 32) for m in (29, 31, 33, 34, 35)), (128, 258, 128), (1, 2048, 512)]


@pytest.mark.kernels
@each_pair
def test_every_way_in_is_within_the_float32_bound(isa, left, right):
    for product, m in itertools.product(PRODUCTS.values(), (1, 5, 27)):
        x, w = normal((m, 75), left), normal((70, 75), right, seed=1)
        result, call = last_call(product, x, w)
        assert result.dtype == (BF16 if left == right == BF16 else F32)
        assert call.backend != "numpy"
        assert call.shape == (m, 70, 75)
        assert_close(result, product.expected(x, w))


@each_dtype
def test_gemma_sweep_of_small_shapes(isa, dtype):
    rows, weights = integers((12, 64), dtype), integers((64, 64), dtype, seed=1)
    for k in range(1, 65):
        expected = reference.linear(rows[:, :k], weights[:, :k]).value
        for n in range(4, 65, 4):
            w = weights[:n, :k]
            packed = ht.pack(w)
            for m in range(1, 13):
                result = ht.linear(rows[:m, :k], packed if (m + n // 4) % 2 else w, out_dtype=F32)
                assert (result == expected[:m, :n]).all(), (m, k, n)


@each_pair
def test_gemma_larger_shapes(isa, left, right):
    for m, k, n in GEMMA:
        x, w, bias = integers((m, k), left), integers((n, k), right, 1), integers(n, seed=2)
        expected = reference.linear(x, w, bias, scale=0.5)
        for weight, dtype in itertools.product((w, ht.pack(w)), (F32, BF16)):
            assert_exact(ht.linear(x, weight, bias, scale=0.5, out_dtype=dtype), expected)


@pytest.mark.kernels
@each_dtype
def test_sizes_around_the_kernels_tile(isa, dtype):
    one = np.ones((1, 1), dtype)
    kernel = kernel_of(traced(ht.matmul, one, one)[1])
    mr, nr = kernel.mr, kernel.nr
    for m, n, k in itertools.product((1, mr, mr + 1), (1, nr - 1, nr, nr + 1), (1, 2, 33)):
        x, w = integers((m, k), dtype), integers((n, k), dtype, seed=1)
        expected = reference.linear(x, w)
        assert_exact(ht.linear(x, ht.pack(w), out_dtype=F32), expected)
        assert_exact(ht.matmul(x, w.T.copy(), out_dtype=F32), expected)


@each_dtype
@pytest.mark.parametrize(
    ("m", "n", "k"), [(530, 1100, 70), (70, 90, 2100), (3, 70, 17001), (200, 300, 2080)]
)
def test_sizes_of_several_blocks(isa, dtype, m, n, k):
    x, w = integers((m, k), dtype), integers((n, k), dtype, seed=1)
    expected = reference.linear(x, w)
    for weight, threads in itertools.product((w, np.asfortranarray(w), ht.pack(w)), (1, 3)):
        with ht.config_context(threads=threads):
            assert (ht.linear(x, weight, out_dtype=F32) == expected.value).all()


@given(
    shapes=mutually_broadcastable_shapes(
        signature=np.matmul.signature, max_dims=3, min_side=0, max_side=7
    ),
    dtypes=st.tuples(*[st.sampled_from([F32, BF16])] * 2),
    orders=st.tuples(*[st.sampled_from("CF")] * 2),
)
def test_matmul_broadcasts_as_numpy_does(isa, shapes, dtypes, orders):
    a, b = (
        integers(shape, dtype, seed).copy(order)
        for seed, (shape, dtype, order) in enumerate(
            zip(shapes.input_shapes, dtypes, orders, strict=True)
        )
    )
    result, call = traced(ht.matmul, a, b)
    assert call.backend != "numpy"
    assert result.shape == shapes.result_shape
    assert_exact(result, reference.matmul(a, b))


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((9,), (9,)),
        ((9,), (9, 20)),
        ((7, 9), (9,)),
        ((9,), (2, 3, 9, 20)),
        ((2, 3, 7, 9), (9,)),
        ((5, 1, 9), (9, 20)),
        ((7, 9), (3, 9, 20)),
        ((2, 1, 7, 9), (3, 9, 20)),
        ((2, 3, 7, 9), (2, 1, 9, 20)),
    ],
)
def test_vectors_and_stacks(a, b):
    a, b = integers(a), integers(b, seed=1)
    expected = reference.matmul(a, b)
    assert type(ht.matmul(a, b)) is type(a @ b)
    assert_exact(ht.matmul(a, b), expected)
    assert_exact(ht.matmul(a, b, out=np.empty(expected.value.shape, F32)), expected)


@each_dtype
def test_attention_with_shared_heads_is_one_call(isa, dtype):
    q = integers((2, 70, 2, 4, 32), dtype).transpose(0, 2, 3, 1, 4)
    k = integers((2, 70, 2, 1, 32), dtype, seed=1).transpose(0, 2, 3, 1, 4)
    ht.set_config(threads=3)
    scores, call = traced(ht.matmul, q, k.mT)
    assert call.shape == (2, 2, 4, 70, 70, 32)
    assert_exact(scores, reference.matmul(q, k.mT))
    assert_exact(ht.matmul(scores, k), reference.matmul(scores, k))


@each_product
def test_leading_axes_of_x(product):
    x, w = integers((3, 4, 5, 9)), integers((20, 9), seed=1)
    for rows in (x, x[0, 0, 0], x[:, :, :1], x[:, ::2], x.transpose(2, 0, 1, 3), x[::-1, :, 1:]):
        assert_exact(product(rows, w), product.expected(rows, w))


@each_product
@each_dtype
def test_empty_operands(product, dtype):
    for *rows, n, k in [(3, 5, 0), (0, 5, 4), (3, 0, 4), (0, 0, 0), (2, 0, 3, 5, 4), (5, 0)]:
        out = np.full((*rows, n), np.nan, dtype)
        x, w = np.ones((*rows, k), dtype), np.ones((n, k), dtype)
        for result in (product(x, w), product(x, w, out=out)):
            assert (result.shape, result.dtype) == (out.shape, dtype)
            assert not result.any()


@pytest.mark.kernels
@each_dtype
def test_no_columns_leave_the_bias(isa, dtype):
    x, w, bias = np.ones((9, 0), dtype), np.ones((70, 0), dtype), integers(70)
    for weight in (w, ht.pack(w)):
        assert (ht.linear(x, weight, bias, activation="relu") == np.maximum(bias, 0)).all()

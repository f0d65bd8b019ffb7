"""Operands and `out` arrays of any layout, overlapping ones included."""

import numpy as np
import pytest
import reference
from products import PRODUCTS, each_product, last_call
from reference import assert_exact, assert_same_bits
from samples import BF16, F32, LAYOUTS, each_dtype, each_layout, each_pair, integers, normal

import halftile as ht


@pytest.mark.kernels
@each_layout
@each_dtype
def test_the_same_as_a_clean_copy(isa, layout, dtype):
    w = normal((67, 35), dtype, seed=1)
    for x in (normal((1, 35), dtype), normal((8, 35), dtype)):
        for product in PRODUCTS.values():
            result, call = last_call(product, layout(x), layout(w))
            assert call.backend != "numpy"
            assert_same_bits(result, product(x, w))


@each_layout
@each_pair
def test_layouts_across_blocks_and_batches(layout, left, right):
    a, b = integers((2, 40, 601), left), integers((2, 601, 131), right, seed=1)
    assert_exact(ht.matmul(layout(a), layout(b)), reference.matmul(a, b))


@each_product
@each_dtype
@pytest.mark.parametrize("source", [(), (1, 35), (70, 1)])
def test_broadcast_operands(isa, product, dtype, source):
    x, w = (np.broadcast_to(normal(source, dtype, seed), (70, 35)) for seed in (0, 1))
    assert_same_bits(product(x, w), product(x.copy(), w.copy()))


@each_layout
@pytest.mark.parametrize("dtype", [F32, BF16, np.float64, np.int8])
def test_any_bias(layout, dtype):
    x, w, bias = integers((3, 9)), integers((20, 9), seed=1), integers(20, dtype, seed=2)
    assert_exact(ht.linear(x, w, layout(bias)), reference.linear(x, w, bias))
    same = np.broadcast_to(bias[0], 20)
    assert_exact(ht.linear(x, w, same), reference.linear(x, w, same))


@each_product
@each_dtype
@pytest.mark.parametrize(
    "name", ["transposed", "stepped", "padded", "reversed", "reversed rows", "unaligned"]
)
def test_out_of_any_layout(product, dtype, name):
    for rows, n in [((7,), 64), ((2, 3, 7), 21), ((7,), 1), ((), 64)]:
        x, w = integers((*rows, 9)), integers((n, 9), seed=1)
        out = LAYOUTS[name](np.full((*rows, n), np.nan, dtype))
        assert product(x, w, out=out) is out
        assert_exact(out, product.expected(x, w))


@pytest.mark.kernels
@each_product
@each_dtype
def test_nothing_is_written_around_out(isa, product, dtype):
    for n in (1, 63, 64):
        frame = np.full((9, n + 2), 0.5, dtype)
        product(integers((7, 3)), integers((n, 3)), out=frame[1:-1, 1:-1])
        frame[1:-1, 1:-1] = 0.5
        assert (frame == 0.5).all()


def test_out_may_be_big_endian_or_a_file(tmp_path):
    a = integers((5, 5))
    for out in (np.empty((5, 5), ">f4"), np.memmap(tmp_path / "out", F32, "w+", shape=(5, 5))):
        assert ht.matmul(a, a, out=out) is out
        assert_exact(out, reference.matmul(a, a))


@each_product
@each_dtype
@pytest.mark.parametrize("start", [0, 1, 300, 450])
def test_out_may_overlap_the_operands(product, dtype, start):
    memory = integers((750, 300), dtype)
    x, w, out = memory[:300], memory[300:600], memory[start : start + 300]
    expected = product(x, w)
    assert_same_bits(product(x, w, out=out), expected)


@pytest.mark.parametrize("dtype", [F32, np.float64])
def test_out_may_overlap_the_bias_or_the_up_weights(dtype):
    x, w, other = (integers((70, 70), dtype, seed) for seed in range(3))
    expected = reference.linear(x, w, other[0])
    assert_exact(ht.linear(x, w, other[0], out=other), expected)
    expected = reference.gated_linear(x, w, other, activation=None)
    reference.assert_close(ht.gated_linear(x, w, other, activation=None, out=other), expected)

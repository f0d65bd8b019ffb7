"""Flush-to-zero, left on by another library, neither changes results nor is switched off."""

import numpy as np
import pytest
from processes import flush_to_zero, is_flushing, linux_only, run_isolated
from products import PRODUCTS
from reference import assert_same_bits
from samples import BF16, F32, integers

import halftile as ht

pytestmark = linux_only

TINY = 2.0**-133  # the least BF16


@pytest.mark.kernels
@pytest.mark.parametrize("name", ["matmul", "linear", "packed"])
def test_products_keep_subnormals(isa, name):
    x, w = integers((7, 9), float), integers((20, 9), seed=1)
    tiny, expected = (x * TINY).astype(F32), (x @ w.T * TINY).astype(F32)
    with flush_to_zero():
        result = PRODUCTS[name](tiny, w)
        assert is_flushing()
    assert_same_bits(result, expected)


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", [F32, np.float64])
def test_conversion_keeps_subnormals(isa, dtype):
    x = (np.arange(-600, 600) / 4 * TINY).astype(dtype)
    with flush_to_zero():
        result = ht.to_bfloat16(x)
    assert_same_bits(result, x.astype(BF16))


def start_the_pool_while_flushing():
    ht.set_config(threads=4)
    a, b = np.full((200, 200), TINY, F32), np.ones((200, 200), F32)
    with flush_to_zero():
        results = [ht.matmul(a, b) for _ in range(3)]
    assert (np.array(results) == 200 * TINY).all()


def test_threads_that_inherit_the_mode():
    run_isolated(start_the_pool_while_flushing)

"""More than 2**31 elements, where a 32-bit index would wrap. Each test holds at most 4.3 GB."""

import numpy as np
import pytest
import reference
from processes import free_bytes, linux_only
from reference import assert_exact
from samples import BF16, integers

import halftile as ht

pytestmark = linux_only

ROWS, COLUMNS = 2**21 + 70, 1024


@pytest.fixture(autouse=True)
def enough_memory():
    if free_bytes() < 6e9:
        pytest.skip("needs 6 GB of free memory")


@pytest.fixture
def tall():
    """Zeros, which take no memory until they are written, and then a few rows of values."""
    array = np.zeros((ROWS, COLUMNS), np.uint16).view(BF16)
    array[-9:] = integers((9, COLUMNS), BF16)
    assert array.size > 2**31
    return array


def test_left_operand_in_a_batch(tall):
    b = integers((2, COLUMNS, 1), BF16, seed=1)
    result = ht.matmul(tall.reshape(2, -1, COLUMNS), b).reshape(ROWS, 1)
    assert_exact(result[-9:], reference.matmul(tall[-9:], b[1]))
    assert not result[:-9].any()


@pytest.mark.parametrize("prepare", [np.asarray, ht.pack], ids=["unpacked", "packed"])
def test_weights(tall, prepare):
    x = integers(COLUMNS, BF16, seed=1)
    result = ht.linear(x, prepare(tall))
    assert_exact(result[-9:], reference.linear(x, tall[-9:]))
    assert not result[:-9].any()


def test_result():
    x, w = integers((ROWS, 1), BF16), integers((COLUMNS, 1), BF16, seed=1)
    result = ht.linear(x, w)
    for rows in (slice(-99, None), slice(None, None, 9973)):
        assert_exact(result[rows], reference.linear(x[rows], w))


def test_conversion(tall):
    result = ht.to_bfloat16(tall)
    assert (result[-99:] == tall[-99:]).all()

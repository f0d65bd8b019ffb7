import numpy as np
import pytest
from reference import assert_same_bits, wide
from samples import BF16, F32, each_layout, integers, normal

import halftile as ht


def assert_rounded_as_ml_dtypes(x):
    result, nan = ht.to_bfloat16(x), np.isnan(x)
    assert np.isnan(result[nan].astype(F32)).all()
    assert_same_bits(result[~nan], x[~nan].astype(BF16))


@pytest.mark.kernels
def test_hard_values_in_every_lane(isa):
    values = np.array([1 + 2**-8, 1 + 3 * 2**-8, np.finfo(F32).max, 2**-130, -0.0, np.inf], F32)
    nans = np.array([0x7F800001, 0xFFFFFFFF, 0x7FFF8000], np.uint32).view(F32)
    for count in (1, 9, 31, 64, 333):
        assert_rounded_as_ml_dtypes(np.resize(np.concatenate([nans, values]), count))


@pytest.mark.kernels
def test_every_bf16_and_the_ties_between_them(isa):
    high = np.arange(1 << 16, dtype=np.uint32)[:, np.newaxis] << 16
    assert_rounded_as_ml_dtypes((high | np.array([0, 0x7FFF, 0x8000, 0x8001], np.uint32)).view(F32))


@pytest.mark.parametrize("dtype", [np.float64, np.longdouble])
def test_wider_floats_are_rounded_once(dtype):
    # Each pair of finite neighbours, subnormals included, and values a hair from their midpoint.
    steps = wide(np.arange(0x7F80, dtype=np.uint16).view(BF16))
    below, above = steps[:-1], steps[1:]
    middle = ((below + above) / 2).astype(dtype)
    even = np.where(np.arange(len(below)) % 2, above, below)
    for x, expected in [
        (np.nextafter(middle, dtype(0)), below),
        (middle, even),
        (np.nextafter(middle, dtype(np.inf)), above),
    ]:
        assert_same_bits(ht.to_bfloat16(x), expected.astype(BF16))
        assert_same_bits(ht.to_bfloat16(-x), (-expected).astype(BF16))


@pytest.mark.filterwarnings("error")
def test_float64_beyond_the_range():
    result = ht.to_bfloat16([1e300, -1e300, 1e-300, -1e-300, np.inf])
    assert_same_bits(result, np.array([np.inf, -np.inf, 0, -0.0, np.inf], BF16))
    assert np.isnan(wide(ht.to_bfloat16(np.nan)))
    assert wide(ht.to_bfloat16(1e-300)) == 0


def test_integers_are_rounded_once():
    assert wide(ht.to_bfloat16(np.int32(2**30 + 2**22 + 1))) == 2**30 + 2**23


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64, np.float16, BF16])
@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (5,), (2, 3, 4)])
def test_any_real_array_gives_a_new_one(dtype, shape):
    x = np.asarray(np.abs(integers(shape)), dtype)
    result = ht.to_bfloat16(x)
    assert_same_bits(result, x.astype(BF16))
    assert not np.shares_memory(result, x)


@each_layout
@pytest.mark.parametrize("shape", [(70001,), (300, 301), (3, 4, 5)])
def test_layouts(layout, shape):
    x = normal(shape)
    assert_same_bits(ht.to_bfloat16(layout(x)), x.astype(BF16))

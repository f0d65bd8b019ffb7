"""Products in float64, each with a bound on the error that float32 arithmetic may add."""

import math
from typing import NamedTuple

import numpy as np
from numpy.testing import assert_array_equal  # now, since a fork during an import hangs the child
from samples import BF16, F32

ULP = 2.0**-23  # a whole one for each step, since some BF16 instructions round to odd
_SLOPE = 1.13  # the steepest of any activation


def _times_logistic(x, exponent):
    with np.errstate(over="ignore"):
        return x / (1 + np.exp(-exponent))


ACTIVATIONS = {
    None: lambda x: x,
    "relu": lambda x: np.where(x < 0, 0, x),
    "gelu": lambda x: x / 2 * np.frompyfunc(math.erfc, 1, 1)(-x * 0.5**0.5).astype(float),
    "gelu_tanh": lambda x: _times_logistic(x, 2 * (2 / math.pi) ** 0.5 * (x + 0.044715 * x**3)),
    "silu": lambda x: _times_logistic(x, x),
}


class Bounded(NamedTuple):
    value: np.ndarray
    error: np.ndarray


def wide(array):
    return np.asarray(array).astype(np.float64)


def matmul(a, b):
    a, b = wide(a), wide(b)
    return Bounded(a @ b, (a.shape[-1] + 1) * ULP * (np.abs(a) @ np.abs(b)))


def linear(x, w, bias=None, *, scale=1.0, activation=None):
    sums, error = matmul(x, wide(w).T)
    bias = 0 if bias is None else wide(bias)
    value = scale * sums + bias
    error = abs(scale) * error + 2 * ULP * (np.abs(scale * sums) + np.abs(bias))
    if activation is None:
        return Bounded(value, error)
    return Bounded(ACTIVATIONS[activation](value), _SLOPE * error + 8 * ULP * np.abs(value))


def gated_linear(x, w_gate, w_up, *, activation):
    gate, up = linear(x, w_gate, activation=activation), linear(x, w_up)
    value = gate.value * up.value
    error = gate.error * (np.abs(up.value) + up.error) + up.error * np.abs(gate.value)
    return Bounded(value, error + ULP * np.abs(value))


def assert_close(result, expected):
    """Within the bound, and one rounding to the result's dtype."""
    value, error = expected
    assert result.shape == value.shape
    if result.dtype == BF16:
        error = error + 2.0**-8 * (np.abs(value) + error)
    excess = np.abs(wide(result) - value) - error
    assert np.all(excess <= 0), f"{np.max(excess)} past the bound, at {np.argmax(excess)}"


def assert_exact(result, expected):
    """For operands whose float32 sums are exact: the true value, rounded once."""
    assert result.shape == expected.value.shape
    assert_array_equal(wide(result), wide(expected.value.astype(F32).astype(result.dtype)))


def assert_same_bits(result, expected):
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    bits = f"u{result.dtype.itemsize}"
    assert_array_equal(np.asarray(result).view(bits), np.asarray(expected).view(bits))

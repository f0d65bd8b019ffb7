"""The activations' names, and their NumPy forms for the types that the kernels do not take."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from halftile.arrays import Array


def _sigmoid(x: Array) -> Any:
    return np.exp(-np.logaddexp(0, -x))


_erfc = np.vectorize(math.erfc, otypes=[np.float64])

FUNCTIONS: dict[str | None, Callable[[Array], Any]] = {
    None: lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x * _erfc(-x / math.sqrt(2)) / 2,
    "gelu_tanh": lambda x: x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)),
    "silu": lambda x: x * _sigmoid(x),
}


def check(op: str, activation: Any) -> None:
    if not (activation is None or isinstance(activation, str)) or activation not in FUNCTIONS:
        known = ", ".join(map(repr, FUNCTIONS))
        raise ValueError(f"{op}: activation must be one of {known}; got {activation!r}")

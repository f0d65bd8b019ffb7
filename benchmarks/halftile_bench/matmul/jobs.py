"""The products that are timed, their operands and their float64 checks.

Jobs hold shapes and file names only. Each contender's process makes the same operands from them.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import halftile as ht
from halftile.models.checkpoint import StoredMatrix
from halftile_bench.contender import Call

Array = NDArray[Any]

_MOST_COPIES = 4096  # Bounds the set-up time of tiny matrices.
_POOL = 1_000_003  # A prime, so that the rows of a matrix tiled from the pool differ.


@dataclass(frozen=True)
class Weights:
    """Weight matrices of one shape, used in rotation as a model's layers are.

    Attributes
    ----------
    n, k : int
        The output and input features.
    rotation : int
        The bytes that a contender cycles through, in its own type. With 0, the weights stay cached.
    gated : bool
        Whether a call takes two matrices.
    stored : tuple of StoredMatrix
        A checkpoint's matrices. Without them the values are random.
    dtype : str
        Their type, and that of the activations.
    """

    n: int
    k: int
    rotation: int
    gated: bool = False
    stored: tuple[StoredMatrix, ...] = ()
    dtype: str = "bfloat16"

    @property
    def itemsize(self) -> int:
        """The bytes of one value."""
        return np.dtype(self.dtype).itemsize

    @property
    def per_call(self) -> int:
        """The number of matrices that one call reads."""
        return 2 if self.gated else 1

    def copies(self, itemsize: int) -> int:
        """Return how many matrices fill the rotation."""
        calls = math.ceil(self.rotation / (self.per_call * self.n * self.k * itemsize))
        return self.per_call * min(max(calls, 1), _MOST_COPIES)

    def matrix(self, index: int) -> Array:
        """Return one of the distinct matrices."""
        if self.stored:
            return self.stored[index].read().astype(self.dtype, copy=False)
        return random_values((self.n, self.k), self.dtype, seed=index, scale=self.k**-0.5)

    def matrices(self, itemsize: int) -> list[Array]:
        """Return the rotation, in which a matrix may recur. The contender copies each entry."""
        count = self.copies(itemsize)
        distinct = [self.matrix(i) for i in range(min(count, len(self.stored) or self.per_call))]
        return [distinct[i % len(distinct)] for i in range(count)]


@dataclass(frozen=True)
class Linear:
    """``x @ w.T``, or Gemma's ``gelu_tanh(x @ gate.T) * (x @ up.T)`` with gated weights."""

    m: int
    weights: Weights
    precision: str = "strict"

    @property
    def shape(self) -> tuple[int, ...]:
        """M, N and K."""
        return self.m, self.weights.n, self.weights.k

    @property
    def operations(self) -> int:
        """Two for each multiply-add."""
        return 2 * self.weights.per_call * math.prod(self.shape)

    @property
    def arithmetic(self) -> str:
        """The kind of arithmetic that bounds the speed."""
        return self.weights.dtype

    @property
    def streamed_bytes(self) -> int:
        """The bytes that a call must fetch from beyond the caches."""
        weights = self.weights
        return (
            weights.itemsize * weights.per_call * weights.n * weights.k if weights.rotation else 0
        )

    @property
    def rotated_bytes(self) -> int:
        """The bytes of the whole rotation."""
        weights = self.weights
        return weights.itemsize * weights.copies(weights.itemsize) * weights.n * weights.k

    def x(self) -> Array:
        """Return the activations."""
        return random_values((self.m, self.weights.k), self.weights.dtype, seed=2)

    def check(self, answer: Any, call: Call) -> dict[str, float]:
        """Return the error of a call on the first weights of the rotation."""
        rows, columns = _sample(self.m), _sample(self.weights.n)
        x = self.x()[rows].astype(np.float64)
        products = [
            x @ self.weights.matrix(i)[columns].astype(np.float64).T
            for i in range(self.weights.per_call)
        ]
        expected = gelu_tanh(products[0]) * products[1] if self.weights.gated else products[0]
        return _error(answer[rows][:, columns], expected)


@dataclass(frozen=True)
class Product:
    """``a @ b`` with nothing prepared beforehand, on operands that stay in the caches if they fit.

    Attributes
    ----------
    m, n, k : int
        The shape of one product.
    dtype : str
        ``"bfloat16"`` or ``"float32"``.
    precision : str
        halftile's setting.
    heads : tuple of int
        For attention, the number of key-value heads and of query heads that share each.
    transposed : bool
        Whether `b` is a transposed view, as the keys are.
    """

    m: int
    n: int
    k: int
    dtype: str = "bfloat16"
    precision: str = "strict"
    heads: tuple[int, ...] = ()
    transposed: bool = False

    streamed_bytes = 0
    rotated_bytes = 0

    @property
    def shape(self) -> tuple[int, ...]:
        """M, N and K."""
        return self.m, self.n, self.k

    @property
    def operations(self) -> int:
        """Two for each multiply-add."""
        return 2 * math.prod(self.heads) * math.prod(self.shape)

    @property
    def arithmetic(self) -> str:
        """The kind of arithmetic that bounds the speed."""
        return "bfloat16" if self.precision == "allow_bf16" or self.passes > 1 else self.dtype

    @property
    def passes(self) -> int:
        """The multiply-adds of that kind that each of the product's takes."""
        split = {"allow_bf16x6": 6, "allow_bf16x3": 3} if ht.machine().has_amx_bf16 else {}
        return split.get(self.precision, 1)

    def operands(self) -> tuple[Array, Array]:
        """Return `a` and `b`. With heads, `b` broadcasts over the second axis."""
        dtype = ht.bfloat16 if self.dtype == "bfloat16" else np.float32
        shared = (self.heads[0], 1) if self.heads else ()
        a = random_values((*self.heads, self.m, self.k), dtype, seed=0)
        if self.transposed:
            return a, random_values((*shared, self.n, self.k), dtype, seed=1).swapaxes(-1, -2)
        return a, random_values((*shared, self.k, self.n), dtype, seed=1)

    def check(self, answer: Any, call: Call) -> dict[str, float]:
        """Return the error of an answer, however it arranges the heads."""
        rows, columns = _sample(self.m), _sample(self.n)
        a, b = self.operands()
        expected = a[..., rows, :].astype(np.float64) @ b[..., columns].astype(np.float64)
        return _error(
            answer.reshape(*self.heads, self.m, self.n)[..., rows, :][..., columns], expected
        )


def random_values(shape: tuple[int, ...], dtype: Any, *, seed: int, scale: float = 1.0) -> Array:
    """Return Gaussian values. Large arrays repeat a pool, which is much faster than drawing."""
    pool = np.random.default_rng(seed).standard_normal(min(math.prod(shape), _POOL), np.float32)
    return np.resize((scale * pool).astype(dtype), shape)


def gelu_tanh(x: Array) -> Array:
    """Return the tanh approximation of GELU, in the type of `x`."""
    result: Array = 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x)))
    return result


def _sample(size: int) -> list[int]:
    """Spread up to 48 indices over an axis, both ends included."""
    return sorted({round(i * (size - 1) / 47) for i in range(48)})


def _error(sample: Any, expected: Array) -> dict[str, float]:
    """Return the largest error of an array or tensor, relative to the largest expected value."""
    worst = np.abs(np.array(sample.tolist(), np.float64) - expected).max()
    return {"error": float(worst / (np.abs(expected).max() or 1.0))}

"""`pairwise_distances`: a matrix product, and exact sums for the pairs too close for it."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from halftile import _core, cpu
from halftile.arrays import BF16, F32, F64, Array, Dtype
from halftile.search import frames, inputs
from halftile.search.call import SearchCall

_OP = "pairwise_distances"

_BLOCK_BYTES = 16 << 20  # of prepared rows, on each side
_MIRRORED_ROWS = 1024

# The core starts its sums again after this many terms, which bounds their error by that of as many
# roundings. Past _WIDEST columns even so many partial sums could break the promised bounds.
_CHAIN = _core.RESTART_DEPTH
_WIDEST = 4096

_RELATIVE_ERROR = {F32: 1e-4, F64: 1e-11}  # promised of a squared distance
_BF16X3_ERROR = 1.01 * 2**-15  # of a product, from the terms that it leaves out
_BF16X3_RELATIVE_ERROR = 1e-3
_BF16_CLOSENESS = 0.07  # with an error e of 1.02 * 2**-7, e / (0.07 - e) is under the promised 13%


def pairwise_distances(X: Any, Y: Any = None, *, metric: str = "euclidean") -> Array:
    """Compute the distance from each row of `X` to each row of `Y`.

    Unlike a search, this is close and not exact. Under the default precision, Euclidean distances
    and their squares are within 1e-4 relative, and the others within 1e-5 of the product of the
    norms. Equal rows are at a Euclidean distance of exactly 0.

    Parameters
    ----------
    X : array_like of shape (n, columns)
    Y : array_like of shape (m, columns), optional
        `X` by default.
    metric : {"euclidean", "sqeuclidean", "cosine", "dot"}

    Returns
    -------
    ndarray of shape (n, m)
        float64 if either input needs it, and otherwise float32.

    Examples
    --------
    >>> import halftile as ht
    >>> ht.pairwise_distances([[0.0, 0.0], [3.0, 4.0]])
    array([[0., 5.],
           [5., 0.]])
    """
    code = inputs.metric_code(_OP, metric)
    if metric == "haversine":
        raise ValueError(f"{_OP}: haversine is for searches; use sklearn.metrics for its matrix")
    x = inputs.as_data(_OP, "X", X)
    symmetric = Y is None or Y is X
    like = x.shape[1], frames.titles_of(X)
    y = x if symmetric else inputs.as_data(_OP, "Y", inputs.as_queries(_OP, "Y", Y, *like))
    wide = F64 in (inputs.stored_dtype(x.dtype), inputs.stored_dtype(y.dtype))
    out = np.empty((len(x), len(y)), F64 if wide else F32)
    with (
        SearchCall(_OP, (len(x), *y.shape)) as call,
        inputs.naming_bad_values(_OP, metric, X=x, Y=y),
    ):
        _Matrix(call, code, y, out.dtype).fill(x, y, out, symmetric=symmetric)
    return out


@dataclass(frozen=True)
class _Side:
    rows: Array
    prepared: Array
    terms: Array


class _Matrix:
    """Fills one distance matrix, block by block."""

    def __init__(self, call: SearchCall, metric: _core.Metric, y: Array, dtype: Dtype) -> None:
        self._call = call
        columns = y.shape[1]
        with np.errstate(over="ignore"):  # values are checked later, when their rows are known
            sample = y[:: math.ceil(len(y) / 256)].astype(inputs.stored_dtype(y.dtype), order="C")
        routines = cpu.usable(cpu.FILTER_KERNELS, call.settings.max_isa)[0]
        self._core = _core.Pairwise(routines, metric, sample)

        self._settings: _core.Settings | None = None  # unless NumPy multiplies
        precision = "strict"
        if dtype == F64 or columns > _WIDEST:
            self._dtype, roundings = F64, columns + 12
            why = "float64 is never narrowed" if dtype == F64 else "so many columns need float64"
            call.backend = "numpy"
            call.ran_on("numpy.matmul", why)
        else:
            self._dtype, roundings = F32, min(columns, _CHAIN) + columns // _CHAIN + 12
            choice = _core.choose_float32_kernel(min(call.shape), call.settings.native)
            if choice.kernel.b == BF16.name:
                precision = call.settings.precision
            # Every block takes that kernel, whatever its own size.
            self._settings = replace(call.settings, precision=precision).native
            call.ran_on(choice.name, choice.reason)
        # Products of terms are added in an order that tells the two operands apart.
        self._commutes = precision not in ("allow_bf16x6", "allow_bf16x3")

        # A squared distance errs by at most this share of the two squared norms.
        error = roundings * float(np.finfo(self._dtype).eps) / 2
        allowed = _RELATIVE_ERROR[dtype]
        if precision == "allow_bf16x3":
            error, allowed = error + _BF16X3_ERROR, _BF16X3_RELATIVE_ERROR
        name = inputs.METRICS[metric]
        if precision in ("allow_bf16", "require_bf16"):
            self._closeness = _BF16_CLOSENESS / (4 if name == "cosine" else 1)
        elif name == "cosine":
            self._closeness = 4 * error
        else:
            self._closeness = 1.05 * error / (allowed * (2 if name == "euclidean" else 1))

    def fill(self, x: Array, y: Array, out: Array, *, symmetric: bool) -> None:
        step = max(_BLOCK_BYTES // (x.shape[1] * self._dtype.itemsize), 64)
        if symmetric or self._dtype != out.dtype:
            step = min(step, _MIRRORED_ROWS)
        step = min(step, 8192) // 64 * 64
        corners = [
            (i, j)
            for j in range(0, len(y), step)
            for i in range(0, j + 1 if symmetric else len(x), step)
        ]
        progress = self._call.progress()
        for done, (i, j) in enumerate(corners, 1):
            if i == 0:
                right = self._prepare("Y", y, j, step)
            left = right if symmetric and i == j else self._prepare("X", x, i, step)
            block = out[i : i + step, j : j + step]
            self._fill_block(left, right, block)
            with self._call.zone("finish"):
                if symmetric and i != j:
                    _mirror(block, out[j : j + step, i : i + step])
                elif symmetric and not self._commutes:
                    np.copyto(block, block.T, where=np.tri(len(block), dtype=bool))
            if progress:
                progress(done / len(corners))

    def _prepare(self, name: str, array: Array, start: int, step: int) -> _Side:
        with self._call.zone("convert"):
            rows = inputs.readable(_OP, name, array[start : start + step], start)
            side = _Side(rows, np.empty(rows.shape, self._dtype), np.empty(len(rows)))
            self._core.prepare(rows, side.prepared, side.terms, self._call.threads)
        return side

    def _fill_block(self, x: _Side, y: _Side, out: Array) -> None:
        call = self._call
        block = out if out.dtype == self._dtype else np.empty(out.shape, self._dtype)
        with call.zone("multiply"):
            if self._settings is None:
                np.matmul(x.prepared, y.prepared.T, out=block)
            else:
                _core.multiply(
                    _core.ProductKind.distances,
                    x.prepared,
                    y.prepared,
                    up=None,
                    bias=None,
                    scale=1.0,
                    activation=None,
                    out=block,
                    settings=self._settings,
                    thread_count=call.settings.thread_count,
                    record=None,
                )
        with call.zone("finish"):
            measured = self._core.finish(
                x.rows, x.terms, y.rows, y.terms, self._closeness, block, call.threads
            )
            if block is not out:
                with np.errstate(over="ignore"):
                    out[...] = block
        call.count(_core.Counts(pairs=block.size, hits=measured, survivors=measured))


def _mirror(block: Array, target: Array) -> None:
    # In strips, so that the source's cache lines last from one row of the target to the next.
    for start in range(0, len(block), 64):
        target[:, start : start + 64] = block[start : start + 64].T

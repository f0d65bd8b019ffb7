"""Products on the native kernels, on compressed weights and on oneDNN's back ends.

The tallest product must run on the kernel that is being checked. The planner may give fewer rows to
another kernel, as it gives a few rows of bytes to VNNI in place of AMX, so of those the checks ask
only for the tallest product's bits.
"""

import contextlib
import itertools
from typing import Any

import numpy as np

import halftile as ht
from halftile import _core
from halftile.arrays import BF16, F32, Array, Dtype
from halftile.cli.check.common import DEPTHS, CannotRun, WrongResult, edge_heights
from halftile.gemm.packed import pack_as

# M, N and K. Each back end is given those that it takes.
_BACKEND_SIZES = (
    (2, 1, 1),
    (5, 17, 33),
    (64, 100, 70),
    (32, 32, 32),
    (33, 49, 96),
    (97, 129, 64),
    (230, 70, 1120),
    (40, 200, 4128),
)


class _Reference:
    """x @ w.T + bias in float64, and how far float32 sums may be from it."""

    def __init__(self, x: Array, w: Array, bias: Array | float = 0.0) -> None:
        (m, k), n = x.shape, len(w)
        x, w = x.astype(float), w.astype(float)
        self.sizes = f"M = {m}, N = {n}, K = {k}"
        self._exact = x @ w.T + bias
        # A whole ulp for each term, since some BF16 instructions round to odd.
        self._bound = (k + 1) * 2.0**-23 * (np.abs(x) @ np.abs(w).T + np.abs(bias))

    def share_of_bound(self, result: Array) -> float:
        """The worst error over its bound. A BF16 result is allowed its one rounding too."""
        rounding = 2.0**-8 * (np.abs(self._exact) + self._bound) if result.dtype == BF16 else 0
        error = np.abs(result.astype(float) - self._exact)
        share = float(np.max(error / (self._bound + rounding)))
        if not share <= 1:
            raise WrongResult(f"{share:.3g} times the error bound at {self.sizes}")
        return share


def check_kernel(kernel: _core.MatmulKernel) -> str:
    """Multiply on one native kernel, with weights packed and not."""
    random, heights = np.random.default_rng(0), edge_heights(kernel)
    worst, count = 0.0, 0
    with _selecting(kernel):
        for n, k in itertools.product((kernel.nr - 1, 9 * kernel.nr + 5), DEPTHS):
            x = random.standard_normal((heights[-1], k)).astype(kernel.a).astype(F32)
            w = random.standard_normal((n, k)).astype(kernel.b)
            reference, packed = _Reference(x, w), ht.pack(w)
            whole = _product(kernel.name, x, packed)
            worst = max(worst, *map(reference.share_of_bound, (whole, _product(kernel.name, x, w))))

            x[-1, 0] = np.nan
            for m in heights:
                part = ht.linear(x[-m:], packed)
                if not np.isnan(part[-1]).all() or not np.array_equal(part[:-1], whole[-m:-1]):
                    raise WrongResult(f"a row depends on its batch at M = {m}, N = {n}, K = {k}")
            if not np.array_equal(ht.linear(x[:1], packed), whole[:1]):
                raise WrongResult(f"a row depends on its batch at M = 1, N = {n}, K = {k}")
            count += len(heights) + 3
    return f"{count} products, within {worst:.0%} of the error bound"


def check_integer_kernel(kernel: _core.MatmulKernel) -> str:
    """Multiply quantized weights on one native kernel, against the values that they stand for."""
    random, heights = np.random.default_rng(0), edge_heights(kernel)
    cases = list(itertools.product(("int8", "int4"), (kernel.nr - 1, 9 * kernel.nr + 5), DEPTHS))
    with _selecting(kernel):
        for name, n, k in cases:
            x = random.standard_normal((heights[-1], k), F32)
            packed = pack_as(random.standard_normal((n, k), F32), name)
            w, whole = packed._values().astype(float), _product(kernel.name, x, packed)
            # Two terms leave each rotated value within 1 / (4 levels²) of the largest, and the
            # fewest levels are 64. The padding's share of the rounded weights is not in `w`.
            norms = np.outer(np.linalg.norm(x, axis=1), 1.3 * np.linalg.norm(w, axis=1))
            if not (np.abs(whole - x @ w.T) <= (k + 64) ** 0.5 / 2**14 * norms).all():
                raise WrongResult(f"{name} is beyond its error bound at N = {n}, K = {k}")
            for m in heights:
                if not np.array_equal(ht.linear(x[-m:], packed), whole[-m:]):
                    raise WrongResult(f"a row depends on its batch at M = {m}, N = {n}, K = {k}")
    return f"{len(cases) * (len(heights) + 1)} products, within the error bound"


def check_compression(kernel: _core.MatmulKernel) -> str:
    """Multiply compressed weights on one native kernel, which must give the plain ones' bits."""
    random, heights = np.random.default_rng(0), edge_heights(kernel)
    shapes = ((197, 259), (64, 1101))
    with _selecting(kernel):
        for n, k in shapes:
            x = random.standard_normal((heights[-1], k)).astype(kernel.a).astype(F32)
            w = random.standard_normal((n, k)).astype(BF16)
            w[0, 0], w[1, 33], w[-1, -1] = 1e-20, 1e3, -1e3  # too rare to have a code
            plain, small = ht.pack(w), pack_as(w, "bfloat12")
            if small._native.format.name != "bfloat12":
                raise WrongResult(f"ordinary weights cannot be compressed at N = {n}, K = {k}")
            if small._values().tobytes() != w.tobytes():
                raise WrongResult(f"compression changes the weights at N = {n}, K = {k}")
            whole = _product(kernel.name, x, small)
            for m, weight in itertools.product(heights, (small, plain)):
                if ht.linear(x[:m], weight).tobytes() != whole[:m].tobytes():
                    raise WrongResult(f"compression changes a result at M = {m}, N = {n}, K = {k}")
    return f"{len(shapes) * len(heights)} products, with the bits of plain weights"


def check_split(kernel: _core.MatmulKernel) -> str:
    """Multiply float32 as six BF16 products on AMX, which must keep to float32's error bound."""
    random = np.random.default_rng(0)
    x, w = random.standard_normal((70, 131), F32), random.standard_normal((100, 131), F32)
    name = kernel.name.replace("bf16", "bf16x6")
    with _selecting(kernel), ht.config_context(precision="allow_bf16x6"):
        reference, packed = _Reference(x, w), ht.pack(w)
        whole = _product(name, x, packed)
        worst = max(map(reference.share_of_bound, (whole, _product(name, x, w))))
        if not np.array_equal(_product(name, x[:1], packed), whole[:1]):
            raise WrongResult("a row depends on its batch at M = 1, N = 100, K = 131")
    return f"3 products, within {worst:.0%} of the error bound"


def check_backend(backend: str, dtype: Dtype) -> str:
    """Multiply two operands of one type on one of oneDNN's back ends."""
    random, name = np.random.default_rng(0), f"{dtype}_{backend}"
    worst, count = 0.0, 0
    with ht.config_context(backend=backend, precision="strict", autotune=False):
        for m, n, k in _sizes_taken(backend, dtype):
            x, w, bias = (random.standard_normal(s).astype(dtype) for s in ((m, k), (n, k), n))
            plain, biased = _Reference(x, w), _Reference(x, w, bias.astype(float))
            poisoned = x.copy()
            poisoned[-1, 0] = np.nan
            for weight in (ht.pack(w), w, np.asfortranarray(w)):
                whole = _product(name, x, weight, out_dtype=F32)
                worst = max(worst, plain.share_of_bound(whole))
                biased.share_of_bound(_product(name, x, weight, bias=bias))
                part = _product(name, poisoned, weight, out_dtype=F32)
                if not np.isnan(part[-1]).all() or not np.array_equal(part[:-1], whole[:-1]):
                    raise WrongResult(f"a NaN does not stay in its row at {plain.sizes}")
                count += 3
    return f"{count} products, within {worst:.0%} of the error bound"


def _sizes_taken(backend: str, dtype: Dtype) -> list[tuple[int, int, int]]:
    with ht.profile() as profile:
        for m, n, k in _BACKEND_SIZES:
            ht.linear(np.zeros((m, k), dtype), np.zeros((n, k), dtype))
    declined = [call.reason.startswith(f"{backend} declines: ") for call in profile.calls]
    # The last size suits every back end, so only the settings or the CPU can rule it out.
    if declined[-1]:
        raise CannotRun(profile.calls[-1].reason.partition(": ")[2].partition("; ")[0])
    return [sizes for sizes, no in zip(_BACKEND_SIZES, declined, strict=True) if not no]


def _selecting(kernel: _core.MatmulKernel) -> contextlib.AbstractContextManager[None]:
    """Settings that leave one kernel for float32 rows and weights of its own type."""
    precision = "strict" if kernel.a == "float32" else "require_bf16"
    return ht.config_context(
        max_isa=kernel.isa, precision=precision, backend="native", autotune=False
    )


def _product(kernel_name: str, x: Array, w: Array | ht.PackedWeight, **options: Any) -> Array:
    with ht.profile() as profile:
        result: Array = ht.linear(x, w, **options)
    if (call := profile.calls[-1]).kernel != kernel_name:
        raise WrongResult(f"{call.kernel} ran in its place ({call.reason})")
    return result

"""How halftile and each peer multiply. Everything outside the returned calls is untimed."""

from collections.abc import Callable
from functools import lru_cache, partial
from itertools import cycle
from typing import Any

import numpy as np

import halftile as ht
from halftile_bench.contender import Call, Contender, Ways
from halftile_bench.matmul.jobs import Array, Linear, Product, Weights, gelu_tanh

# With a few rows, weights are compressed during a model's first tokens.
_MOST_COMPRESSED_ROWS = 6
_SETTLING_TOKENS = 24


@lru_cache(maxsize=2)  # The cells of one shape follow each other, and NumPy has two layouts.
def _rotation(weights: Weights, prepare: Callable[[Array], Any], itemsize: int) -> list[Any]:
    return [prepare(matrix) for matrix in weights.matrices(itemsize)]


def _halftile_linear(job: Linear, backend: str | None = None) -> Ways:
    if backend:
        ht.set_config(backend=backend)
    # A matrix adapts to the rows that it meets, so each cell packs anew.
    packed = [ht.pack(matrix) for matrix in job.weights.matrices(job.weights.itemsize)]
    x, weights = job.x(), cycle(packed)

    def call(rows: Array = x) -> Any:
        if job.weights.gated:
            return ht.gated_linear(rows, next(weights), next(weights), activation="gelu_tanh")
        return ht.linear(rows, next(weights))

    calls = len(packed) // job.weights.per_call
    if backend == "onednn":
        for _ in range(calls):
            call(x[:2])  # The primitive reorders a matrix when it first meets it.
    elif job.m <= _MOST_COMPRESSED_ROWS:
        for _ in range(_SETTLING_TOKENS * calls):
            call()
    return {"packed": call}


def _halftile_product(job: Product) -> Ways:
    a, b = job.operands()
    return {"matmul": lambda: ht.matmul(a, b)}


def _widened(matrix: Array) -> Array:
    return matrix.astype(np.float32)


def _widened_transpose(matrix: Array) -> Array:
    return np.ascontiguousarray(matrix.T).astype(np.float32)


def _numpy_linear(job: Linear) -> Ways:
    x = _widened(job.x())

    def way(prepare: Callable[[Array], Array], product: Callable[[Array], Array]) -> Call:
        weights = cycle(_rotation(job.weights, prepare, 4))
        if job.weights.gated:
            return lambda: gelu_tanh(product(next(weights))) * product(next(weights))
        return lambda: product(next(weights))

    return {
        "x @ w.T": way(_widened, lambda w: x @ w.T),
        "(w @ x.T).T": way(_widened, lambda w: (w @ x.T).T),
        "x @ w, stored transposed": way(_widened_transpose, lambda w: x @ w),
    }


def _numpy_product(job: Product) -> Ways:
    a, b = map(_widened, job.operands())
    if not job.heads:
        return {"a @ b": lambda: a @ b}
    folded, shared = a.reshape(len(a), -1, job.k), b[:, 0]
    return {"heads folded into rows": lambda: folded @ shared, "broadcast": lambda: a @ b}


def _tensor(array: Array) -> Any:
    """Copy an array into PyTorch's own aligned memory, keeping its type and strides."""
    import torch

    if array.dtype == np.float32:
        return torch.from_numpy(array).clone()
    return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16).clone()


def _torch_linear(job: Linear) -> Ways:
    from torch.nn.functional import gelu, linear

    x, weights = _tensor(job.x()), cycle(_rotation(job.weights, _tensor, job.weights.itemsize))
    if job.weights.gated:
        return {
            "linear, gelu, multiply": lambda: (
                gelu(linear(x, next(weights)), approximate="tanh") * linear(x, next(weights))
            )
        }
    return {"linear": lambda: linear(x, next(weights))}


def _torch_ways(job: Product, a: Any, b: Any) -> Ways:
    import torch

    if not job.heads:
        return {"mm": lambda: torch.mm(a, b)}
    folded, shared, heads = a.flatten(1, 2), b[:, 0], a.flatten(0, 1)
    repeated = b.expand(*job.heads, -1, -1)
    repeated = repeated.mT.flatten(0, 1).mT if job.transposed else repeated.flatten(0, 1)
    return {
        "bmm, heads folded into rows": lambda: torch.bmm(folded, shared),
        "bmm, heads repeated": lambda: torch.bmm(heads, repeated),
    }


def _torch_product(job: Product) -> Ways:
    a, b = job.operands()
    return _torch_ways(job, _tensor(a), _tensor(b))


def _torch_float32_product(job: Product) -> Ways:
    a, b = job.operands()
    return _torch_ways(job, _tensor(a).float(), _tensor(b).float())


def _onednn_linear(job: Linear) -> Ways:
    import torch

    reorder = torch.ops.mkldnn._reorder_linear_weight
    # Naming the overload spares each call the search for it, as in code that PyTorch compiles.
    linear = torch.ops.mkldnn._linear_pointwise.default
    linear_then = torch.ops.mkldnn._linear_pointwise.binary

    x = _tensor(job.x())
    # oneDNN picks its layout for the number of rows, so each cell packs anew.
    weights = cycle(
        [reorder(w, job.m) for w in _rotation(job.weights, _tensor, job.weights.itemsize)]
    )

    def gated() -> Any:
        gate = linear(x, next(weights), None, "gelu", [], "tanh")
        return linear_then(x, gate, next(weights), None, "mul")

    if job.weights.gated:
        return {"prepacked, fused": gated}
    return {"prepacked": lambda: linear(x, next(weights), None, "none", [], "")}


CONTENDERS = (
    Contender(
        "halftile",
        "halftile",
        "halftile",
        "halftile",
        {Linear: _halftile_linear, Product: _halftile_product},
    ),
    Contender(
        "numpy", "NumPy f32", "numpy", "numpy", {Linear: _numpy_linear, Product: _numpy_product}
    ),
    Contender(
        "torch", "PyTorch", "torch", "torch", {Linear: _torch_linear, Product: _torch_product}
    ),
    Contender("torch-f32", "PyTorch f32", "torch", "torch", {Product: _torch_float32_product}),
    Contender("onednn", "oneDNN", "torch", "torch", {Linear: _onednn_linear}),
    *(
        Contender(
            f"halftile-{name}",
            name,
            "halftile",
            "halftile",
            {Linear: partial(_halftile_linear, backend=name)},
        )
        for name in ht.machine().backends[1:]
    ),
)

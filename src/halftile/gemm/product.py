"""The one call into the core's products, which plans them and runs them, and its record."""

import math
from typing import Any

from halftile import _core, config, profiling
from halftile.gemm.packed import PackedWeight

LAYER, MATMUL = _core.ProductKind.layer, _core.ProductKind.matmul

# The zones that each back end shows in a profile, and the core's name for each.
_ZONES = {
    "native": {"convert": "convert", "pack": "pack", "multiply": "multiply"},
    "brgemm": {"convert": "convert", "pack": "pack", "jit": "jit", "brgemm": "multiply"},
    "onednn": {
        "convert": "convert",
        "reorder": "pack",
        "jit": "jit",
        "primitive": "multiply",
        "epilogue": "finish",
    },
}


def multiply(
    kind: _core.ProductKind,
    a: Any,
    b: Any,
    up: Any,
    bias: Any,
    scale: Any,
    activation: Any,
    out: Any,
) -> Any:
    """Return ``activation(scale * a @ b.T + bias) * (a @ up.T)``, or ``a @ b`` for `MATMUL`.

    The core takes float32 and BF16 arrays and tensors that fit together. For anything else this
    returns None, and the caller either says what is wrong or converts the operands and calls again.
    """
    settings = config.current()
    record = _core.Record() if profiling.active() else None
    b_is_packed = type(b) is PackedWeight
    up_is_packed = up is not None and type(up) is PackedWeight
    # By position, since keywords would show in the time of a small product.
    result = _core.multiply(
        kind,
        a,
        b._native if b_is_packed else b,
        up._native if up_is_packed else up,
        bias,
        scale,
        activation,
        out,
        settings.native,
        settings.thread_count,
        record,
    )
    if result is None:
        return None
    if b_is_packed and b._calls_to_watch:
        b._watch(math.prod(result.shape))
    if up_is_packed and up._calls_to_watch:
        up._watch(math.prod(result.shape))
    if record:
        *rows, n = result.shape
        if kind == MATMUL:
            op, rows = "matmul", rows or [1]
        else:
            op, rows = "linear" if up is None else "gated_linear", [math.prod(rows)]
        zones = {name: getattr(record.zones, own) for name, own in _ZONES[record.backend].items()}
        counts = {"weight_bytes": record.weight_bytes} if record.weight_bytes else {}
        shape = (*rows, n, a.shape[-1])
        profiling.record(
            profiling.Call(op, shape, record.backend, record.kernel, record.reason, zones, counts)
        )
    return result

"""All that is decided about a product from its shapes, types and settings, and running it."""

import functools
import math
import time
from dataclasses import dataclass

from halftile import _core, config, profiling
from halftile.arrays import BF16, F32, Array, Dtype
from halftile.gemm import blocking, policy
from halftile.gemm.packed import Layout, PackedWeight, layout_of
from halftile.gemm.tuner import Tuner

Weight = Array | PackedWeight

# Smaller products are over before a timer can tell two blockings apart.
_MIN_TUNED_WORK = 1 << 24


@dataclass(frozen=True, slots=True)
class Epilogue:
    """What happens to the float32 sums before they are rounded."""

    bias: Array | None = None
    scale: float = 1.0
    activation: int = 0


PLAIN = Epilogue()


@dataclass(frozen=True, slots=True)
class Plan:
    op: str
    shape: tuple[int, ...]  # batch axes, then M, N and K
    kernel: _core.MatmulKernel
    reason: str
    layout: Layout
    tuner: Tuner[blocking.Blocking]
    settings: config.Settings

    def run(self, a: Array, b: Weight, up: Weight | None, out: Array, epilogue: Epilogue) -> None:
        """Write epilogue(a @ b.T), times a @ up.T if there is one, to `out`."""
        timed = bool(profiling.active())
        start = time.perf_counter() if timed else 0.0
        kernel, tuner = self.kernel, self.tuner
        try:
            right = b._panels(kernel, self.layout) if isinstance(b, PackedWeight) else b
            second = up._panels(kernel, self.layout) if isinstance(up, PackedWeight) else up
        except MemoryError:
            if kernel.b != "bfloat16" or all(w is None or w.dtype == BF16 for w in (b, up)):
                raise
            return self._as_strict().run(a, b, up, out, epilogue)

        blocks, tuning = tuner.next, not tuner.settled
        ready = time.perf_counter() if timed or tuning else 0.0
        zones = _core.multiply(
            kernel,
            blocks,
            a,
            right,
            second,
            out,
            epilogue.bias,
            epilogue.scale,
            epilogue.activation,
            False,
            self.settings.thread_count(),
            timed,
        )
        if tuning:
            tuner.report(blocks, (time.perf_counter() - ready) / out.size)
        if zones:
            named = {"convert": zones[0], "pack": zones[1] + ready - start, "multiply": zones[2]}
            profiling.record(
                profiling.Call(self.op, self.shape, "native", kernel.name, self.reason, named)
            )
        return None

    def _as_strict(self) -> "Plan":
        kernel = policy.fma_kernel(F32, self.settings.max_isa)
        reason = f"{self.settings.precision} runs as strict: no memory for the rounded weights"
        tuner = Tuner(blocking.candidates(kernel, self.shape[-3], True, True)[:1])
        return Plan(self.op, self.shape, kernel, reason, layout_of(kernel), tuner, self.settings)


def make_plan(
    op: str,
    shape: tuple[int, ...],
    a: Dtype,
    b: Dtype,
    settings: config.Settings,
    *,
    packed: bool,
    along_k: bool,
    shared: bool,
) -> Plan:
    """Plan a product. `shared` says that one right operand serves the whole batch."""
    *batch, m, n, k = shape
    rows = m * math.prod(batch) if shared else m
    # With packed weights M plays no part, so that a row's bits do not depend on its batch.
    kernel, reason = policy.choose(a, b, min(n, k) if packed else min(rows, n, k), settings)
    candidates = tuple(blocking.candidates(kernel, max(rows, 1), packed, along_k))
    if settings.autotune and math.prod(shape) >= _MIN_TUNED_WORK:
        tuner = _shared_tuner(candidates, kernel.name, rows.bit_length(), n, k, settings)
    else:
        tuner = Tuner(candidates[:1])
    return Plan(op, shape, kernel, reason, layout_of(kernel), tuner, settings)


@functools.lru_cache(maxsize=512)
def _shared_tuner(
    candidates: tuple[blocking.Blocking, ...], *key: object
) -> Tuner[blocking.Blocking]:
    """One tuner for products that differ only a little in M, as a model's prompts do."""
    return Tuner(candidates)

"""All that is decided about a product from its shapes, types and settings, and running it."""

import functools
import math
import time
from dataclasses import dataclass
from typing import Any

from halftile import _core, config, profiling
from halftile.arrays import BF16, F32, Array, Dtype
from halftile.gemm import blocking, policy
from halftile.gemm.packed import Layout, PackedWeight, layout_of
from halftile.gemm.tuner import Tuner

Weight = Array | PackedWeight

# Smaller products are over before a timer can tell two blockings apart.
_MIN_TUNED_WORK = 1 << 24

# Smaller products never get a second thread, so they need not ask how many there are.
_MIN_SHARED_WORK = 1 << 14


@dataclass(slots=True)  # a frozen one takes four times as long to make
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
    threads: int | None = None  # None to follow the settings and the system

    def run(self, a: Array, b: Weight, up: Weight | None, out: Array, epilogue: Epilogue) -> None:
        """Write epilogue(a @ b.T), times a @ up.T if there is one, to `out`."""
        tuner = self.tuner
        timed = profiling.active() != ()
        watched = timed or not tuner.settled
        start = time.perf_counter() if watched else 0.0
        try:
            right: Any = b._panels(self.kernel, self.layout) if type(b) is PackedWeight else b
            second: Any = up._panels(self.kernel, self.layout) if type(up) is PackedWeight else up
        except MemoryError:
            if self.kernel.b != "bfloat16" or all(w is None or w.dtype == BF16 for w in (b, up)):
                raise
            return self._as_strict().run(a, b, up, out, epilogue)

        blocks = tuner.next
        ready = time.perf_counter() if watched else 0.0
        zones = _core.multiply(
            self.kernel,
            blocks,
            a,
            right,
            second,
            out,
            epilogue.bias,
            epilogue.scale,
            epilogue.activation,
            False,
            self.threads or self.settings.thread_count(),
            timed,
        )
        if watched and not tuner.settled:
            tuner.report(blocks, (time.perf_counter() - ready) / out.size)
        if zones:
            named = {"convert": zones[0], "pack": zones[1] + ready - start, "multiply": zones[2]}
            profiling.record(
                profiling.Call(self.op, self.shape, "native", self.kernel.name, self.reason, named)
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
    kernel, reason = policy.choose(a, b, min(n, k) if packed else min(m, n, k), settings)
    candidates = tuple(blocking.candidates(kernel, max(rows, 1), packed, along_k))
    work = math.prod(shape)
    if settings.autotune and work >= _MIN_TUNED_WORK:
        # Only timings of the same work per element of the result can be compared.
        work_kind = (op, kernel.name, a, b, packed, along_k, rows.bit_length(), n, k)
        tuner = _shared_tuner(candidates, work_kind, settings)
    else:
        tuner = Tuner(candidates[:1])
    threads = 1 if work < _MIN_SHARED_WORK and k else settings.threads
    return Plan(op, shape, kernel, reason, layout_of(kernel), tuner, settings, threads)


@functools.lru_cache(maxsize=512)
def _shared_tuner(
    candidates: tuple[blocking.Blocking, ...], *key: object
) -> Tuner[blocking.Blocking]:
    """One tuner for products that differ only a little in M, as a model's prompts do."""
    return Tuner(candidates)

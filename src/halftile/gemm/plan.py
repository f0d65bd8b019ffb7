"""All that is decided about a product from its shapes, types and settings, and running it."""

import dataclasses
import functools
import math
import time
from dataclasses import dataclass
from typing import Any

from halftile import _core, config, profiling
from halftile.arrays import BF16, F32, Array, Dtype
from halftile.gemm import backends, compression, policy, tuning
from halftile.gemm.packed import PackedWeight
from halftile.gemm.recipes import Recipe
from halftile.gemm.tuner import Tuner

Weight = Array | PackedWeight

_NO_ROOM = "no memory for the reordered weights"


@dataclass(frozen=True)
class Epilogue:
    """What happens to the float32 sums before they are rounded."""

    bias: Array | None = None
    scale: float = 1.0
    activation: int = 0


PLAIN = Epilogue()


@dataclass(frozen=True)
class Plan:
    op: str
    shape: tuple[int, ...]  # batch axes, then M, N and K
    kernel: _core.MatmulKernel
    reason: str
    tuner: Tuner[Recipe]
    settings: config.Settings
    work: tuning.Work
    tuned: bool  # whether it shares its tuner with all such work

    def run(self, a: Array, b: Weight, up: Weight | None, out: Array, epilogue: Epilogue) -> None:
        """Write epilogue(a @ b.T), times a @ up.T if there is one, to `out`."""
        recipe, tuner = self.tuner.next, self.tuner
        start = time.perf_counter()
        on_trial = None
        if self.work.form == "packed" and recipe.backend != "onednn" and out.size:
            free = self.settings.autotune and tuner.settled
            on_trial = compression.review(self.work, out.size // self.work.n, b, up, free)
        try:
            right = self._operand(b, recipe)
            second = None if up is None else self._operand(up, recipe)
        except (MemoryError, _core.BackendError) as error:
            if recipe.backend == "onednn":
                cause = str(error) if isinstance(error, _core.BackendError) else _NO_ROOM
                return self._natively(f"onednn failed: {cause}").run(a, b, up, out, epilogue)
            if self.kernel.b != "bfloat16" or all(w is None or w.dtype == BF16 for w in (b, up)):
                raise
            return self._as_strict().run(a, b, up, out, epilogue)

        ready = time.perf_counter()
        try:
            zones = _core.multiply(
                self.kernel,
                recipe,
                a,
                right,
                second,
                out,
                epilogue.bias,
                epilogue.scale,
                epilogue.activation,
                False,
                self.settings.thread_count(),
                bool(profiling.active()),
            )
        except _core.BackendError as error:
            tuner.report(recipe, math.inf)
            return self._natively(f"{recipe.backend} failed: {error}").run(a, b, up, out, epilogue)
        if on_trial:
            on_trial((time.perf_counter() - ready) / out.size)
        elif not tuner.settled:
            tuner.report(recipe, (time.perf_counter() - ready) / out.size)
        if zones:
            self._record(recipe, (right, second), (zones[0], zones[1] + ready - start, *zones[2:]))
        return None

    def _operand(self, w: Weight, recipe: Recipe) -> Any:
        return w._in_layout(self.kernel, recipe.backend) if isinstance(w, PackedWeight) else w

    def _record(self, recipe: Recipe, weights: tuple[Any, Any], seconds: tuple[float, ...]) -> None:
        names = backends.ZONES[recipe.backend]
        zones = {name: value for name, value in zip(names, seconds, strict=True) if name}
        kernel, reason = self.kernel.name, self.reason
        if recipe.backend != "native":
            kernel = f"{self.kernel.b}_{recipe.backend}"
            chooser = "the tuner" if self.settings.backend == "auto" else "the backend setting"
            bf16 = self.work.a == self.work.b == BF16.name
            reason = f"{chooser} chose {recipe.backend}; {'BF16 operands' if bf16 else reason}"
        panels = [w for w in weights if isinstance(w, _core.Panels)]
        reason += "; the weights are compressed" if any(w.is_coded for w in panels) else ""
        counts = {"weight_bytes": sum(w.nbytes for w in panels)} if panels else {}
        profiling.record(
            profiling.Call(self.op, self.shape, recipe.backend, kernel, reason, zones, counts)
        )

    def _natively(self, why: str) -> "Plan":
        return self._with(self.kernel, f"{why}; {self.reason}")

    def _as_strict(self) -> "Plan":
        reason = f"{self.settings.precision} runs as strict: no memory for the rounded weights"
        return self._with(policy.fma_kernel(F32, self.settings.max_isa), reason)

    def _with(self, kernel: _core.MatmulKernel, reason: str) -> "Plan":
        work = self.work._replace(backends=("native",), kernel=kernel)
        tuner = Tuner(work.likely()[:1])
        return dataclasses.replace(self, kernel=kernel, reason=reason, tuner=tuner, work=work)


@functools.lru_cache(maxsize=1024)
def make_plan(
    op: str,
    shape: tuple[int, ...],
    a: Dtype,
    b: Dtype,
    settings: config.Settings,
    packed: bool,
    along_k: bool,
    shared: bool,
) -> Plan:
    """Plan a product. `shared` says that one right operand serves the whole batch."""
    *batch, m, n, k = shape
    rows = m * math.prod(batch) if shared or 0 in batch else m
    # With packed weights M plays no part, so that a row's bits do not depend on its batch.
    kernel, reason = policy.choose(a, b, min(n, k) if packed else min(m, n, k), settings)

    def objection(backend: str) -> str | None:
        return backends.objection(backend, kernel, a, (rows, n, k), settings.max_isa)

    size = math.prod(shape) if settings.autotune else 0
    allowed: tuple[str, ...] = ("native",)
    if settings.backend in _core.BACKENDS:
        if why := objection(settings.backend) or backends.refusal(settings.backend, kernel):
            reason = f"{settings.backend} declines: {why}; {reason}"
        else:
            allowed = (settings.backend,)
    elif settings.backend == "auto" and not packed and size >= tuning.MIN_RIVALLED_WORK:
        # Never for packed weights, whose bits must stay the same. A refusal fails the trial.
        allowed += tuple(backend for backend in _core.BACKENDS if not objection(backend))

    form = "packed" if packed else "k" if along_k else "n"
    gated, threads = op == "gated_linear", settings.thread_count()
    work = tuning.Work(allowed, kernel, a.name, b.name, form, gated, max(rows, 1), n, k, threads)
    likely = work.likely()
    if size < tuning.MIN_TUNED_WORK or len(likely) == 1:
        return Plan(op, shape, kernel, reason, Tuner(likely[:1]), settings, work, False)
    work = work._replace(m=tuning.bucket(rows))
    return Plan(op, shape, kernel, reason, tuning.tuner_for(work), settings, work, True)

"""The short way for a call whose plan is settled: see ``csrc/bindings/repeater.cpp``."""

from halftile import _core, config, profiling
from halftile.arrays import BF16, F32
from halftile.gemm import activations
from halftile.gemm.packed import PackedWeight, layout_of
from halftile.gemm.plan import make_plan
from halftile.gemm.recipes import Recipe


def _settled_plan(
    op: str,
    shape: tuple[int, int, int],
    a_is_bf16: bool,
    b_is_bf16: bool,
    settings: config.Settings,
    packed: bool,
    along_k: bool,
) -> tuple[_core.MatmulKernel, Recipe, str] | None:
    a, b = (BF16 if is_bf16 else F32 for is_bf16 in (a_is_bf16, b_is_bf16))
    plan = make_plan(op, shape, a, b, settings, packed, along_k, True)
    if not plan.tuner.settled:
        return None
    return plan.kernel, plan.tuner.next, layout_of(plan.kernel, plan.tuner.next.backend)


repeater = _core.Repeater(config, profiling, _settled_plan, PackedWeight, activations.CODES)

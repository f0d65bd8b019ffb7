"""The precision policy: which kernel multiplies which operands, and why."""

from typing import NamedTuple

from halftile import _core, cpu
from halftile.arrays import BF16, Dtype
from halftile.config import Settings

# Below this, `allow_bf16` gains too little to pay for the rounding.
MIN_ROUNDED_SIZE = 64

# The instruction has twice or half the rate of FMA, so any margin between those is safe from noise.
_FASTER = 1.15


class Choice(NamedTuple):
    kernel: _core.MatmulKernel
    reason: str


def find(a: str, b: str, max_isa: str | None) -> _core.MatmulKernel | None:
    """The newest usable kernel that reads these types."""
    kernels = cpu.usable(cpu.MATMUL_KERNELS, max_isa)
    return next((kernel for kernel in kernels if (kernel.a, kernel.b) == (a, b)), None)


def fma_kernel(b: Dtype, max_isa: str | None) -> _core.MatmulKernel:
    """The kernel that multiplies in float32, widening BF16 weights in registers."""
    kernel = find("float32", b.name, max_isa)
    assert kernel is not None  # the portable set has both
    return kernel


def choose(a: Dtype, b: Dtype, smallest: int, settings: Settings) -> Choice:
    """Pick the kernel for a product. `smallest` is the least size that the policy weighs."""
    fma = fma_kernel(b, settings.max_isa)
    narrow = find("bfloat16", "bfloat16", settings.max_isa)
    precision = settings.precision
    if a == b == BF16:
        if narrow is None:
            return Choice(fma, "BF16 is widened in registers: no BF16 instructions are usable")
        if cpu.rate(narrow) < _FASTER * cpu.rate(fma):
            return Choice(fma, "BF16 is widened in registers: FMA is faster on this CPU")
        return Choice(narrow, "BF16 operands, on BF16 instructions")

    if precision == "strict":
        return Choice(fma, "strict: float32 is never rounded")
    if narrow is None:
        return Choice(fma, f"{precision} runs as strict: no BF16 instructions are usable")
    if precision == "allow_bf16":
        if smallest < MIN_ROUNDED_SIZE:
            return Choice(fma, f"allow_bf16 runs as strict: a size is below {MIN_ROUNDED_SIZE}")
        if cpu.rate(narrow) < _FASTER * cpu.rate(fma):
            return Choice(fma, "allow_bf16 runs as strict: FMA is faster on this CPU")
    return Choice(narrow, f"{precision}: float32 is rounded to BF16")

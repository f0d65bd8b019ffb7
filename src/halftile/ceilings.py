"""The most that this machine can do, for benchmarks to be read against."""

from halftile import config, cpu

_SERVES = {
    "float32": ("float32",),
    "bfloat16": ("float32", "bfloat16"),
    "int8": ("float32", "bfloat16", "int8"),
}


def arithmetic(kind: str, seconds: float) -> float:
    """Operations a second, two to a multiply-add, with the fastest instruction for these operands.

    The loop runs on all the configured threads and touches no memory. `max_isa` does not limit it,
    since it does not limit the peers.
    """
    fitting = [kernel for kernel in cpu.usable(cpu.ALL_KERNELS, None) if kernel.a in _SERVES[kind]]
    return 2 * max(fitting, key=lambda kernel: kernel.rate).peak(
        seconds, config.current().thread_count()
    )


def memory(nbytes: int, seconds: float) -> float:
    """Bytes a second that the configured threads read from a buffer of this size."""
    kernel = cpu.usable(cpu.MATMUL_KERNELS, None)[0]
    return kernel.memory_rate(nbytes, seconds, config.current().thread_count())

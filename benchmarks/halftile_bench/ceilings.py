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
    since it does not limit the peers. A thread that has just woken may share its waker's CPU for
    some milliseconds, which would halve a short timing, so the best of a few counts.
    """
    fitting = [kernel for kernel in cpu.usable(cpu.ALL_KERNELS, None) if kernel.a in _SERVES[kind]]
    threads = config.current().thread_count()
    fastest = max(fitting, key=lambda kernel: kernel.peak(1e-3, threads))
    return 2 * max(fastest.peak(seconds / 4, threads) for _ in range(4))


def memory(nbytes: int, seconds: float) -> float:
    """Bytes a second that the configured threads read from a buffer of this size."""
    kernel = cpu.usable(cpu.MATMUL_KERNELS, None)[0]
    return kernel.memory_rate(nbytes, seconds, config.current().thread_count())

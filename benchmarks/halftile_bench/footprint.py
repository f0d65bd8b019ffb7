"""Measure the memory that a call takes at its peak, native allocations included."""

import re
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from time import perf_counter
from typing import Any, TypeVar

from halftile_bench.worker import Worker

T = TypeVar("T")


def in_fresh_process(function: Callable[..., T], *args: Any) -> T:
    """Return ``function(*args)`` from a process that has no scratch or freed memory to reuse."""
    # A fixed threshold makes glibc return every large block to the system when it is freed.
    with closing(Worker(variables={"MALLOC_MMAP_THRESHOLD_": str(2**16)})) as worker:
        return worker.call(function, *args)


def measure(call: Callable[[], T]) -> tuple[T, float, int | None]:
    """Call once.

    Returns
    -------
    result
        What `call` returned.
    seconds : float
        The time it took.
    peak : int or None
        The most bytes by which resident memory grew. None where the peak cannot be reset, which
        is everywhere but on Linux.
    """
    try:
        Path("/proc/self/clear_refs").write_text("5")
        before = _peak_resident_bytes()
    except OSError:
        before = None
    start = perf_counter()
    result = call()
    seconds = perf_counter() - start
    return result, seconds, None if before is None else max(0, _peak_resident_bytes() - before)


def megabytes(nbytes: float | None) -> str:
    """Format a measured size."""
    return "n/a" if nbytes is None else f"{nbytes / 1e6:,.1f}"


def _peak_resident_bytes() -> int:
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kibibytes)

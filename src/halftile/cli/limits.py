"""Refuse work that cannot fit in memory, before the system ends the process for trying."""

import os
import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from halftile.cli.errors import CommandError
from halftile.cli.tables import figure


def available_memory(root: Path = Path("/")) -> int:
    """Return the least that the system, the process's cgroups and its own limit allow, in bytes."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError, IndexError):
        free = (root / "proc/meminfo").read_text().split("MemAvailable:")[1]
        limits.append(int(free.split()[0]) << 10)
    for path in _cgroup_limits(root):
        with suppress(OSError, ValueError):  # A cgroup with no limit says "max".
            limits.append(int(path.read_text()))
    address_space, _ = resource.getrlimit(resource.RLIMIT_AS)
    if address_space != resource.RLIM_INFINITY:
        limits.append(address_space)
    return min(limits)


def require_memory(nbytes: int, what: str, remedy: str) -> None:
    """Raise a `CommandError` if `what` needs more memory than there is."""
    if nbytes > available_memory():
        raise too_large(nbytes, what, remedy)


def too_large(nbytes: int, what: str, remedy: str) -> CommandError:
    """Return the error for something that does not fit."""
    return CommandError(
        f"{what} would need {size(nbytes)} of memory, and {size(available_memory())} is "
        f"available; {remedy}"
    )


def size(nbytes: int) -> str:
    """Format a number of bytes.

    Examples
    --------
    >>> size(1_500_000), size(16 * 10**12)
    ('1.50 MB', '16,000 GB')
    """
    return f"{figure(nbytes / 1e9)} GB" if nbytes >= 1e9 else f"{figure(nbytes / 1e6)} MB"


def _cgroup_limits(root: Path) -> Iterator[Path]:
    """Yield the files that may limit this process's cgroups and their ancestors."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            if controller in ("", "memory"):
                name = "memory.limit_in_bytes" if controller else "memory.max"
                inside = Path(group.lstrip("/"))
                for folder in (inside, *inside.parents):
                    yield root / "sys/fs/cgroup" / controller / folder / name

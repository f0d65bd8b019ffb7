"""What the operating system allows this process: CPUs, memory, huge pages and caches."""

import ctypes
import functools
import math
import os
import platform
import re
import resource
import sys
import time
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from halftile import _core

_ROOT = Path("/")
_RECHECK_SECONDS = 1.0


def _read(path: Path) -> str:
    """A system file's text, or nothing where the system has no such file."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def _sysctl(name: str) -> int:
    """One of macOS's numbers, or 0 if it has none of that name."""
    value, size = ctypes.c_uint64(), ctypes.c_size_t(8)
    pointers = ctypes.byref(value), ctypes.byref(size)
    ctypes.CDLL(None).sysctlbyname(name.encode(), *pointers, None, ctypes.c_size_t())
    return value.value


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """The folders of this process's cgroups and their ancestors, in versions 1 and 2."""
    groups = {}
    for line in _read(root / "proc/self/cgroup").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _read(root / "proc/self/mountinfo").splitlines():
        if " - cgroup" not in line:
            continue
        mount, _, filesystem = (part.split() for part in line.partition(" - "))
        kind, options = filesystem[0], filesystem[-1].split(",")
        if kind not in groups or (kind == "cgroup" and controller not in options):
            continue
        top, group = root / mount[4].lstrip("/"), groups[kind]
        inside = group.relative_to(mount[3]) if group.is_relative_to(mount[3]) else PurePosixPath()
        yield from (top / part for part in (inside, *inside.parents))


def cgroup_quota(root: Path = _ROOT) -> int | None:
    """The tightest CPU quota on this process, rounded up to whole CPUs."""
    quotas = []
    for folder in _cgroups(root, "cpu"):
        fields = _read(folder / "cpu.max").split() or [
            _read(folder / "cpu.cfs_quota_us"),
            _read(folder / "cpu.cfs_period_us"),
        ]
        if len(fields) == 2 and all(field.isdecimal() and int(field) > 0 for field in fields):
            quotas.append(math.ceil(int(fields[0]) / int(fields[1])))
    return min(quotas, default=None)


def physical_cores(cpus: Collection[int], root: Path = _ROOT) -> int:
    """How many cores these CPUs belong to. Where the system does not say, each is a core."""
    if sys.platform == "darwin":
        return _sysctl("hw.physicalcpu") or len(cpus)
    folder = root / "sys/devices/system/cpu"
    # The hyperthreads of one core all have the same list.
    return len({_read(folder / f"cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in cpus})


class Allowance(NamedTuple):
    cpus: int
    cores: int  # the physical ones among them
    source: str  # of the limit on the cores


class _Limits:
    """The CPUs that we may use. Affinity can change at any time, so it is read again."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._quota = cgroup_quota()
        self._cores_of = functools.lru_cache(maxsize=8)(physical_cores)
        self.refresh()

    def refresh(self) -> Allowance:
        if hasattr(os, "sched_getaffinity"):
            mask, source = frozenset(os.sched_getaffinity(0)), "the affinity mask's physical cores"
        else:
            mask, source = frozenset(range(os.cpu_count() or 1)), "the physical cores"
        cpus, cores = min(len(mask), self._quota or len(mask)), self._cores_of(mask)
        if cpus < cores:
            cores, source = cpus, "the cgroup's CPU quota"
        _core.set_allowed_cpus(cpus)
        self._allowance = Allowance(cpus, cores, source)
        self._expiry = time.monotonic() + _RECHECK_SECONDS
        return self._allowance

    def current(self) -> Allowance:
        return self._allowance if time.monotonic() < self._expiry else self.refresh()


limits = _Limits()
os.register_at_fork(after_in_child=limits.reset)


def _figures(path: Path) -> dict[str, int]:
    """The named numbers of a file such as /proc/meminfo or a cgroup's memory.stat."""
    return {name: int(n) for name, n in re.findall(r"^(\w+):?\s+(\d+)", _read(path), re.MULTILINE)}


def _cgroup_room(folder: Path) -> int | None:
    """The bytes left under a cgroup's limit. Its file cache gives way, and counts as free."""
    limit = _read(folder / "memory.max") or _read(folder / "memory.limit_in_bytes")
    if not limit.isdecimal():
        return None
    used = _read(folder / "memory.current") or _read(folder / "memory.usage_in_bytes") or "0"
    stat = _figures(folder / "memory.stat")
    cache = sum(stat.get(f"total_{n}", stat.get(n, 0)) for n in ("active_file", "inactive_file"))
    return int(limit) - max(int(used) - cache, 0)


def available_memory(root: Path = _ROOT) -> int:
    """The fewest bytes that are left of the system's memory, a cgroup's or the address space."""
    rooms = [
        room for group in _cgroups(root, "memory") if (room := _cgroup_room(group)) is not None
    ]
    free = _figures(root / "proc/meminfo").get("MemAvailable")
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    rooms.append(total if free is None else free << 10)
    address_space, _ = resource.getrlimit(resource.RLIMIT_AS)
    if address_space != resource.RLIM_INFINITY:
        rooms.append(address_space - (_figures(root / "proc/self/status").get("VmSize", 0) << 10))
    return max(min(rooms), 0)


class Caches(NamedTuple):
    """Bytes in one instance of each data cache."""

    l1: int
    l2: int
    l3: int


@functools.cache
def caches() -> Caches:
    """This CPU's caches, or modest ones where the system does not say."""
    sizes = {"1": 32 << 10, "2": 512 << 10, "3": 32 << 20}
    if sys.platform == "darwin":
        sizes |= {level: size for level, size in zip("123", _macos_caches(), strict=True) if size}
    for folder in (_ROOT / "sys/devices/system/cpu/cpu0/cache").glob("index*"):
        kib = _read(folder / "size").removesuffix("K")
        if kib.isdecimal() and int(kib) > 0 and _read(folder / "type") != "Instruction":
            sizes[_read(folder / "level")] = int(kib) << 10
    return Caches(sizes["1"], sizes["2"], sizes["3"])


def _macos_caches() -> Caches:
    l1, l2, l3 = (
        _sysctl(f"hw.perflevel0.{name}cachesize") or _sysctl(f"hw.{name}cachesize")
        for name in ("l1d", "l2", "l3")
    )
    # Apple's own cores have no L3. A cluster of them shares its L2, so each can count on a part.
    return (
        Caches(l1, l2, l3)
        if l3
        else Caches(l1, l2 // (_sysctl("hw.perflevel0.cpusperl2") or 1), l2)
    )


def huge_pages() -> str:
    """Whether packed weights get huge pages, in words."""
    modes = _read(_ROOT / "sys/kernel/mm/transparent_hugepage/enabled")
    mode = modes.partition("[")[2].partition("]")[0]
    if not mode:
        return "not used: the system has no transparent huge pages"
    return f"{'not used' if mode == 'never' else 'used'}: transparent huge pages are set to {mode}"


def cpu_model(root: Path = _ROOT) -> str:
    """The CPU's name. Arm's Linux has none, only the numbers of the maker and the core."""
    first_cpu = _read(root / "proc/cpuinfo").partition("\n\n")[0]
    lines = (line.partition(":") for line in first_cpu.splitlines())
    fields = {name.strip(): value.strip() for name, _, value in lines}
    if "model name" in fields:
        return fields["model name"]
    if "CPU implementer" in fields and "CPU part" in fields:
        return f"Arm implementer {fields['CPU implementer']}, part {fields['CPU part']}"
    return platform.processor() or platform.machine()


class NotEnoughMemory(MemoryError):
    """Work that was refused before it began. The message has the figures and a remedy."""


def require_memory(nbytes: int, what: str, remedy: str) -> None:
    """Raise a `MemoryError` with both figures, before the system ends the process for trying."""
    available = available_memory()
    if nbytes > available:
        raise NotEnoughMemory(
            f"{what} would need {_size(nbytes)} of memory, and {_size(available)} is available; "
            f"{remedy}"
        )


def _size(nbytes: int) -> str:
    return f"{nbytes / 1e9:,.1f} GB" if nbytes >= 1e9 else f"{nbytes / 1e6:.1f} MB"

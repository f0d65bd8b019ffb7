"""A fresh interpreter for tests that fork, take signals or set limits, and tools to use in it."""

import contextlib
import ctypes
import os
import platform
import resource
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

_HANG_SECONDS = 120
_CHILD = f"""
import runpy, signal, sys
signal.alarm({_HANG_SECONDS + 5})  # in case the test run is killed, and leaves this behind
sys.path.insert(0, {{!r}})
runpy.run_path({{!r}})[{{!r}}](*{{!r}})
"""

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def run_isolated(function, *args, env=None):
    """Call a test module's top-level function in a new process. Arguments must be literals."""
    here, file = str(Path(__file__).parent), function.__code__.co_filename
    flags = ["-X", "faulthandler", *(["-S"] if sys.flags.no_site else [])]
    child = subprocess.Popen(
        [sys.executable, *flags, "-c", _CHILD.format(here, file, function.__name__, args)],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"} | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )
    try:
        output, _ = child.communicate(timeout=_HANG_SECONDS)
    except BaseException:
        os.killpg(child.pid, signal.SIGKILL)
        print(child.communicate()[0])
        raise
    assert child.returncode == 0, f"exit status {child.returncode}\n{output}"


def _status(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))


def resident_bytes():
    return _status("VmRSS") << 10


def thread_count():
    return _status("Threads")


def free_bytes():
    """The memory that the system, and a container's limit, leave to be had."""
    free = int(Path("/proc/meminfo").read_text().partition("MemAvailable:")[2].split()[0]) << 10
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            free = min(free, int(Path("/sys/fs/cgroup", name).read_text()))
    return free


@contextlib.contextmanager
def address_space(spare):
    """Let the process map only `spare` more bytes."""
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, ((_status("VmSize") << 10) + spare, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


@contextlib.contextmanager
def ctrl_c(after=0.1):
    """Press Ctrl-C during the block, which must end in KeyboardInterrupt."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs inherit SIG_IGN
    threading.Timer(after, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        yield


# The word of Linux's fenv_t that holds MXCSR or FPCR, and its bits for flushing subnormals.
_FLUSH_BITS = {"x86_64": (7, 0x8040), "aarch64": (0, 1 << 24)}


@contextlib.contextmanager
def flush_to_zero():
    """Flush subnormals on this thread, as loading a library built with -ffast-math does."""
    libm = ctypes.CDLL("libm.so.6")
    before, changed = (ctypes.c_uint32 * 8)(), (ctypes.c_uint32 * 8)()
    libm.fegetenv(before)
    libm.fegetenv(changed)
    word, bits = _FLUSH_BITS[platform.machine()]
    changed[word] |= bits
    libm.fesetenv(changed)
    try:
        assert is_flushing()
        yield
    finally:
        libm.fesetenv(before)


def is_flushing():
    return sys.float_info.min / 2 == 0

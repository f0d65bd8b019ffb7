"""Settings: from the environment, for the process, or for one thread or task."""

import contextlib
import dataclasses
import functools
import operator
import os
import platform
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from halftile import _core, tuning
from halftile.system import limits

# Each name allows the ones before it.
X86_LEVELS = ("portable", "avx2", "avx_vnni", "avx512", "avx512_vnni", "avx512_bf16", "amx")
ARM_LEVELS = ("portable", "neon", "neon_dot", "neon_bf16")

LEVELS = X86_LEVELS if platform.machine() == "x86_64" else ARM_LEVELS

MAX_THREADS = 1024

_CHOICES: dict[str, tuple[Any, ...]] = {
    "precision": ("strict", "allow_bf16x6", "allow_bf16x3", "allow_bf16", "require_bf16"),
    "backend": ("auto", "native", "brgemm", "onednn"),
    "max_isa": (None, *X86_LEVELS, *ARM_LEVELS[1:]),
    "autotune": (True, False),
    "progress": (None, True, False),
}
_SPELLINGS = {True: ("on", "1", "true"), False: ("off", "0", "false"), None: ("none", "auto")}


def level_of(max_isa: str | None) -> int:
    """The place in `LEVELS` of the newest set allowed: 0 for another architecture's names."""
    if max_isa is None:
        return len(LEVELS)
    return LEVELS.index(max_isa) if max_isa in LEVELS else 0


@dataclasses.dataclass(frozen=True)
class Settings:
    precision: str = "strict"
    backend: str = "auto"
    threads: int | None = None
    max_isa: str | None = None
    autotune: bool = True
    progress: bool | None = None

    def thread_count(self) -> int:
        """For products and models, which keep a core's arithmetic busy with one thread."""
        return self.threads or limits.current().cores

    def search_thread_count(self) -> int:
        """For searches, which wait for memory often enough that a core has room for two."""
        return self.threads or limits.current().cpus

    def for_core(self, backend: str, tuning: str) -> _core.Settings:
        return _core.Settings(
            precision=_core.Precision[self.precision],
            backend=_core.Backend[backend],
            tuning=_core.Tuning[tuning],
            max_isa=level_of(self.max_isa),
        )

    @functools.cached_property
    def native(self) -> _core.Settings:
        """Those that the core plans by."""
        return self.for_core(self.backend, "on" if self.autotune else "off")


_NAMES = tuple(field.name for field in dataclasses.fields(Settings))


def _checked(name: str, value: Any) -> Any:
    if name not in _NAMES:
        raise TypeError(f"unknown setting {name!r}; the settings are {', '.join(_NAMES)}")
    if name == "threads":
        return None if value is None else _thread_count(value, name)
    value = value.item() if isinstance(value, np.generic) else value
    if not any(type(value) is type(choice) and value == choice for choice in _CHOICES[name]):
        known = ", ".join(map(repr, _CHOICES[name]))
        raise ValueError(f"{name} must be one of {known}; got {value!r}")
    if name == "backend" and value in _core.BACKEND_NOTES:
        raise ValueError(
            f"the {value} back end is not available: {_core.BACKEND_NOTES[value]}. To build it, "
            "run `make onednn` in halftile's source, or `pip install . "
            "-C cmake.define.HALFTILE_ONEDNN=ON`; docs/backends.md has the details"
        )
    return value


def _thread_count(value: Any, name: str) -> int:
    whole = isinstance(value, int | np.integer) and not isinstance(value, bool)
    if not whole or not 1 <= value <= MAX_THREADS:
        raise ValueError(f"{name} must be a whole number from 1 to {MAX_THREADS}; got {value!r}")
    return operator.index(value)


def _parsed(name: str, variable: str, text: str) -> Any:
    if name == "threads":
        return _thread_count(int(text) if text.isdecimal() else text, variable)
    spellings = {choice: _SPELLINGS.get(choice, (choice,)) for choice in _CHOICES[name]}
    for choice, words in spellings.items():
        if text.lower() in words:
            return choice
    known = ", ".join(words[0] for words in spellings.values())
    raise ValueError(f"{variable} must be one of {known}; got {text!r}")


def _changed(settings: Settings, changes: dict[str, Any]) -> Settings:
    checked = {name: _checked(name, value) for name, value in changes.items()}
    return dataclasses.replace(settings, **checked)


def _from_environment() -> Settings:
    values: dict[str, Any] = {}
    # OpenMP's variable may list a count for each level of nesting. It is not ours to reject.
    openmp = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if openmp.isdecimal() and int(openmp) > 0:
        values["threads"] = min(int(openmp), MAX_THREADS)
    for name in _NAMES:
        variable = f"HALFTILE_{name.upper()}"
        if text := os.environ.get(variable, "").strip():
            values[name] = _parsed(name, variable, text)
    return _changed(Settings(), values)


_process: Settings | None = None  # read at first use, so that a bad variable cannot break import
_local: ContextVar[Settings | None] = ContextVar("halftile_settings", default=None)


def current() -> Settings:
    """The settings in force on this thread or task."""
    global _process
    if settings := _local.get() or _process:
        return settings
    tuning.describe_machine()
    _process = _from_environment()
    return _process


def get_config() -> dict[str, Any]:
    """Return the settings in force, by name.

    Examples
    --------
    >>> import halftile as ht
    >>> sorted(ht.get_config())
    ['autotune', 'backend', 'max_isa', 'precision', 'progress', 'threads']
    """
    settings = current()
    return dataclasses.asdict(settings) | {"threads": settings.threads or limits.refresh().cores}


def set_config(**settings: Any) -> None:
    """Change settings for the whole process, from the next call on.

    Inside a `config_context`, the change is local to it and ends with it.

    Parameters
    ----------
    precision : {"strict", "allow_bf16x6", "allow_bf16x3", "allow_bf16", "require_bf16"}
        Whether float32 operands may run on BF16 instructions: as six products, which are as
        accurate as float32; as three, which keep 15 bits; or rounded to BF16.
    backend : {"auto", "native", "brgemm", "onednn"}
        The back end to try first. The native one takes the calls that another declines. Naming
        one that is not built is an error.
    threads : int or None
        None is one for each physical core in products and models, and one for each CPU in
        searches, as far as the affinity mask and the cgroup's quota allow.
    max_isa : str or None
        The newest instruction set to use. None is no limit.
    autotune : bool
        Whether repeated products try several ways to run and keep the fastest, between
        processes too.
    progress : bool or None
        Whether searches show a bar. None shows one on a terminal, after two seconds.
    """
    global _process
    changed = _changed(current(), settings)
    if _local.get() is None:
        _process = changed
    else:
        _local.set(changed)


@contextlib.contextmanager
def config_context(**settings: Any) -> Iterator[None]:
    """Change settings inside a ``with`` block, for this thread or task only.

    Examples
    --------
    >>> import halftile as ht
    >>> with ht.config_context(precision="allow_bf16"):
    ...     ht.get_config()["precision"]
    'allow_bf16'
    """
    token = _local.set(_changed(current(), settings))
    try:
        yield
    finally:
        _local.reset(token)

"""The part of a race that runs inside a contender's process."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, Self

import halftile as ht
from halftile import profiling
from halftile_bench.contender import Contender, Job, Ways


@dataclass(frozen=True)
class Diagnosis:
    """What halftile's profile says about a call."""

    kernel: str = ""
    counts: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, calls: Sequence[profiling.Call]) -> Self:
        """Take the last call that counts survivors, or else the last call."""
        if not calls:
            return cls()
        searches = [call for call in calls if "survivors" in call.counts]
        call = (searches or calls)[-1]
        return cls(call.kernel or call.backend, dict(call.counts))


@dataclass
class _Loaded:
    contender: Contender
    job: Job
    ways: Ways
    answer: Any = None


_loaded: list[_Loaded] = []  # The job in hand, if any.


def load(contender: Contender, job: Job) -> list[str]:
    """Prepare the contender's calls for a job, and return the names of its settings."""
    _loaded.clear()
    ht.set_config(precision=job.precision)
    ways = contender.ways[type(job)](job)
    _loaded.append(_Loaded(contender, job, ways))
    return list(ways)


def first_call(setting: str) -> tuple[float, Diagnosis]:
    """Time one call, and keep its answer for `check`."""
    (loaded,) = _loaded
    with contextlib.nullcontext() if loaded.contender.is_peer else ht.profile() as profile:
        start = perf_counter()
        loaded.answer = loaded.ways[setting]()
        seconds = perf_counter() - start
    return seconds, Diagnosis.of(profile.calls if profile is not None else [])


def check(setting: str) -> dict[str, float]:
    """Compare the first call's answer with float64."""
    (loaded,) = _loaded
    answer, loaded.answer = loaded.answer, None
    return loaded.job.check(answer, loaded.ways[setting])


def take_turn(setting: str, seconds: float, lead_in: bool) -> float:
    """Call for about `seconds`, at least once, and return the mean time of a call.

    A `lead_in` is an untimed call that wakes the library's threads and refills the caches.
    """
    (loaded,) = _loaded
    call = loaded.ways[setting]
    if lead_in:
        call()
    calls, elapsed = 0, 0.0
    start = perf_counter()
    while elapsed < seconds:
        call()
        calls += 1
        elapsed = perf_counter() - start
    return elapsed / calls

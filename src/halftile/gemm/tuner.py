"""Picks the fastest of a few candidates by timing real calls, so tuning costs no extra work."""

import statistics
import threading
from collections.abc import Sequence
from typing import Generic, TypeVar

Candidate = TypeVar("Candidate")

_ROUNDS = 4
_DROP_BEHIND = 1.25
_MUST_GAIN = 1.04  # on the first candidate, lest noise choose


class Tuner(Generic[Candidate]):
    """Each call times one candidate. After each round, those far behind are dropped."""

    def __init__(self, candidates: Sequence[Candidate]) -> None:
        self._default = candidates[0]
        self._times: dict[Candidate, list[float]] = {candidate: [] for candidate in candidates}
        self._warm = False
        self._lock = threading.Lock()
        self.next = self._default
        self.settled = len(self._times) == 1

    def report(self, candidate: Candidate, seconds: float) -> None:
        # Never wait: a timing can be spared, and a forked child may find the lock held for good.
        if not self._lock.acquire(blocking=False):
            return
        try:
            if self._warm and not self.settled and candidate in self._times:
                self._times[candidate].append(seconds)
                self._advance()
            self._warm = True  # the first call pays for page faults
        finally:
            self._lock.release()

    def _advance(self) -> None:
        rounds = {len(times) for times in self._times.values()}
        if len(rounds) == 1:
            limit = _DROP_BEHIND * min(map(min, self._times.values()))
            self._times = {
                candidate: times
                for candidate, times in self._times.items()
                if min(times) <= limit or candidate == self._default
            }
        if len(self._times) == 1 or min(rounds) >= _ROUNDS:
            self.next, self.settled = min(self._times, key=self._score), True
        else:
            self.next = min(self._times, key=lambda candidate: len(self._times[candidate]))

    def _score(self, candidate: Candidate) -> float:
        handicap = 1 if candidate == self._default else _MUST_GAIN
        return statistics.median(self._times[candidate]) * handicap

"""Picks the fastest of a few candidates by timing real calls, so tuning costs no extra work.

It knows candidates and timings, and nothing of kernels.
"""

import statistics
import threading
from collections.abc import Callable, Generator, Hashable, Sequence
from typing import Generic, TypeVar

Candidate = TypeVar("Candidate")

_ROUNDS = 4
_DROP_BEHIND = 1.25
_DUELS = 7
_MUST_GAIN = 1.02


def trials(
    candidates: Sequence[Candidate], kind: Callable[[Candidate], Hashable] = type
) -> Generator[Candidate, float, Candidate]:
    """Yield the candidate to time next, take its seconds, and return the winner.

    Each round times every candidate that is still close. The best of many noisy timings flatters
    its candidate, so that one must then beat the first, the default, in fresh pairs of calls.
    """
    default = candidates[0]
    if len(set(candidates)) == 1:
        return default
    kinds = [kind(candidate) for candidate in candidates]
    for each in dict.fromkeys(kinds):  # untimed, as these pay for page faults and generating code
        yield candidates[kinds.index(each)]

    times: dict[Candidate, list[float]] = {candidate: [] for candidate in candidates}
    for _ in range(_ROUNDS):
        for candidate, seconds in times.items():
            seconds.append((yield candidate))
        limit = _DROP_BEHIND * min(map(min, times.values()))
        times = {each: seconds for each, seconds in times.items() if min(seconds) <= limit}
        if len(times) == 1:
            break
    times.pop(default, None)
    if not times:
        return default

    best = min(times, key=lambda candidate: statistics.median(times[candidate]))
    gains = []
    for _ in range(_DUELS):
        usual = yield default
        gains.append(usual / (yield best))
    return best if statistics.median(gains) >= _MUST_GAIN else default


class Tuner(Generic[Candidate]):
    """Runs `trials` on calls that may come from any thread. `keep` is given the winner."""

    def __init__(
        self,
        candidates: Sequence[Candidate],
        kind: Callable[[Candidate], Hashable] = type,
        keep: Callable[[Candidate], None] = lambda winner: None,
    ) -> None:
        self._lock = threading.Lock()
        self._trials, self._keep = trials(candidates, kind), keep
        self._default = candidates[0]
        self.settled = len(set(candidates)) == 1
        self.next = self._default if self.settled else next(self._trials)

    def report(self, candidate: Candidate, seconds: float) -> None:
        # Never wait: a timing can be spared, and a forked child may find the lock held for good.
        if not self._lock.acquire(blocking=False):
            return
        try:
            if not self.settled and candidate == self.next:
                self.next = self._trials.send(seconds)
        except StopIteration as end:
            interrupted = end.value is None  # by Ctrl-C, during an earlier report
            self.next, self.settled = self._default if interrupted else end.value, True
            if not interrupted:
                self._keep(self.next)
        finally:
            self._lock.release()

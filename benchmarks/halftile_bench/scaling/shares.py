"""Dealing a step's timed tasks out to threads, as the executor would."""

import heapq
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from halftile import _core


@dataclass(frozen=True)
class Loop:
    """One parallel loop, with the seconds of the serial code before it and of each task."""

    threads: int
    serial: float
    tasks: Sequence[float]

    def longest_thread(self) -> float:
        """Each thread starts on its own run of the tasks, and then helps the others."""
        edges = [-(-len(self.tasks) * i // self.threads) for i in range(self.threads + 1)]
        runs = [deque(self.tasks[first:end]) for first, end in pairwise(edges)]
        clocks = [(0.0, thread) for thread in range(self.threads)]
        for _ in self.tasks:
            busy, thread = clocks[0]
            run = next(filter(None, runs[thread:] + runs[:thread]))
            heapq.heapreplace(clocks, (busy + run.popleft(), thread))
        return max(clocks)[0]


def rehearse(work: Callable[[], object], rounds: int) -> list[Loop]:
    """The loops of some work under the present `threads` setting, with each part's best time."""
    runs = [_core.rehearse(work) for _ in range(rounds)]
    return [
        Loop(
            same[0].threads,
            min(loop.serial_seconds for loop in same),
            np.min([loop.task_seconds for loop in same], axis=0).tolist(),
        )
        for same in zip(*runs, strict=True)
    ]


def longest_share(loops: Sequence[Loop]) -> float:
    """The part of all the work that lies on the path through each loop's busiest thread."""
    path = sum(loop.serial + loop.longest_thread() for loop in loops)
    return path / sum(loop.serial + sum(loop.tasks) for loop in loops)


def barriers(loops: Sequence[Loop]) -> int:
    return sum(loop.threads > 1 for loop in loops)

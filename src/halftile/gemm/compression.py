"""Whether packed BF16 weights are kept coded, in three quarters of their bytes.

Decoding costs arithmetic and saves reading, so it wins only with a few rows and weights that come
from memory. A matrix therefore starts plain, and is looked at once calls of one size prevail. For
each kind of work, the first such matrix takes both forms in turn through the tuner's trials, on its
real calls. The others then take the form that won. The bits of a result are the same in either.
"""

import functools
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from halftile.gemm.packed import PackedWeight, layout_of
from halftile.gemm.tuner import Tuner
from halftile.gemm.tuning import Work, bucket

# A trial whose matrix has not been called for this long passes to another.
_IDLE_SECONDS = 10.0


class _Trial:
    """Candidates are True for coded."""

    def __init__(self, candidates: Sequence[bool]) -> None:
        self.tuner = Tuner(candidates, kind=bool)
        self._weights: list[weakref.ref[PackedWeight]] = []
        self._last_call = 0.0

    def admits(self, weights: Sequence[PackedWeight]) -> bool:
        """Whether these weights are the ones on trial, as they become if no others are."""
        holder = self._weights[0]() if self._weights else None
        if holder is not weights[0]:
            if holder is not None and time.monotonic() < self._last_call + _IDLE_SECONDS:
                return False
            self.release()
            self._weights = [weakref.ref(weight) for weight in weights]
        self._last_call = time.monotonic()
        return True

    def release(self) -> None:
        references, self._weights = self._weights, []
        for reference in references:
            if (weight := reference()) is not None:
                weight._spares.clear()


@functools.lru_cache(maxsize=256)
def _trial_for(work: Work) -> _Trial:
    return _Trial((False, True) if work.m <= bucket(work.kernel.mr) else (False,))


def review(
    work: Work, rows: int, w: Any, w_up: Any, may_change: bool
) -> Callable[[float], None] | None:
    """Count a call on packed weights, and put them in the form that they should have for it.

    If they are on trial, return a function that must be given the call's seconds.
    """
    layout = layout_of(work.kernel)
    weights = [w] if w_up is None else [w, w_up]
    if not all(layout in each._layouts for each in weights) or not w._layouts[layout].vote(rows):
        return None
    trial, report = _trial_for(work._replace(m=bucket(rows))), None
    coded, settled = trial.tuner.next, trial.tuner.settled
    if may_change and (settled or trial.admits(weights)):
        done = [each._recode(work.kernel, coded, keep_spare=not settled) for each in weights]
        if all(done) and not settled:
            report = functools.partial(trial.tuner.report, coded)
        else:
            trial.release()
    w._layouts[layout].reviewed(rows, report is not None)
    return report

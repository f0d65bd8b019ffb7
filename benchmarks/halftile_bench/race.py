"""Time contenders in interleaved turns, so that a drift in the machine's speed reaches them all."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from time import perf_counter

from halftile_bench import turns
from halftile_bench.contender import Contender, Job
from halftile_bench.outcome import Outcome, Outcomes
from halftile_bench.worker import Worker, WorkerError

_LONG_CALL = 0.5  # Seconds from which one-off costs are negligible, and a first call is a turn.
_HOPELESS = 1.5  # A call may be stopped once it has taken this many times a rival's.
_CLOSE_SETTING = 1.25  # Settings this close to a contender's best stay in the trial rounds.
_TRIAL_ROUNDS = 2


@dataclass(frozen=True)
class Schedule:
    """How long a race runs.

    Attributes
    ----------
    rounds : int
        The most rounds. Each gives one turn to every contender still in the race.
    turn : float
        The least seconds of a turn.
    budget : float
        The seconds that the rounds after the first may take together.
    behind : float
        A peer that is this many times slower than the best peer takes no more turns.
    patience : float
        The least seconds that a peer's call may run before it is stopped as hopeless.
    """

    rounds: int
    turn: float
    budget: float
    behind: float
    patience: float


class Lane:
    """A contender and its process, which is replaced after it crashes or is stopped."""

    def __init__(self, contender: Contender) -> None:
        self.contender = contender
        self._worker = Worker(contender.module, contender.variables)
        self._job: Job | None = None

    def wait_until_idle(self) -> None:
        """Wait for the process to finish starting, during which it takes a core from the others."""
        if self._worker.is_alive:
            with suppress(WorkerError):  # The race meets the same error, and records it.
                self._worker.call(os.getpid)

    def load(self, job: Job) -> list[str]:
        """Prepare the job, and return the names of the contender's settings for it."""
        if not self._worker.is_alive:
            self._worker = Worker(self.contender.module, self.contender.variables)
        self._job = None
        settings = self._worker.call(turns.load, self.contender, job)
        self._job = job
        return settings

    def worker_for(self, job: Job) -> Worker:
        """Return a process in which the job is loaded."""
        if self._job is not job or not self._worker.is_alive:
            self.load(job)
        return self._worker

    def close(self) -> None:
        """End the process."""
        self._worker.close()


def race(
    job: Job,
    lanes: Sequence[Lane],
    schedule: Schedule,
    after_round: Callable[[float], None] = lambda seconds: None,
) -> Outcomes:
    """Time every lane's contender on a job.

    The first round tries each setting of each contender. Later rounds leave out the settings and
    the peers that are clearly behind, and run in alternating order.

    Parameters
    ----------
    job : Job
        The work.
    lanes : sequence of Lane
        The contenders. Put the likeliest winner among the peers first, as it bounds the others.
    schedule : Schedule
        The number and length of the turns.
    after_round : callable, optional
        Called after each round with the length of the fastest contender's turn, so that other
        measurements can be interleaved.

    Returns
    -------
    dict
        Each contender's outcome at its best setting.
    """
    tried: dict[Lane, list[Outcome]] = {}
    for lane in lanes:
        rivals = [o for other in tried if other.contender.is_peer for o in tried[other]]
        tried[lane] = _try_settings(job, lane, schedule, _limit(rivals, schedule.patience))

    running = [(lane, o) for lane in lanes for o in tried[lane] if o.failure is None]
    rounds, start = 1, perf_counter()
    while running:
        after_round(max(schedule.turn, min(outcome.seconds for _, outcome in running)))
        running = _still_running(running, schedule, _CLOSE_SETTING if rounds < _TRIAL_ROUNDS else 1)
        cost = sum(max(schedule.turn, outcome.seconds) for _, outcome in running)
        if rounds == schedule.rounds or perf_counter() - start + cost > schedule.budget:
            break
        running.reverse()
        for lane, outcome in running:
            with _recording_failure(outcome):
                _take_turn(lane.worker_for(job), outcome, schedule, outcome.seconds)
        running = [(lane, outcome) for lane, outcome in running if outcome.failure is None]
        rounds += 1
    return {lane.contender.name: _best(outcomes) for lane, outcomes in tried.items()}


def _try_settings(job: Job, lane: Lane, schedule: Schedule, limit: float | None) -> list[Outcome]:
    """Give each of a contender's settings its first call, its check and its first turn."""
    try:
        settings = lane.load(job)
    except WorkerError as error:
        return [Outcome(failure=error.kind, reason=str(error))]

    outcomes: list[Outcome] = []
    for setting in settings:
        limits = (limit if lane.contender.is_peer else None, _limit(outcomes, 2 * _LONG_CALL))
        allowed = min((seconds for seconds in limits if seconds is not None), default=None)
        outcome = Outcome(setting, first_call=allowed)
        outcomes.append(outcome)
        with _recording_failure(outcome):
            worker = lane.worker_for(job)
            first, outcome.diagnosis = worker.call(turns.first_call, setting, limit=allowed)
            outcome.first_call = first
            outcome.checks = worker.call(turns.check, setting)
            if first >= _LONG_CALL:
                outcome.turns.append(first)
            else:
                _take_turn(worker, outcome, schedule, first)
    return outcomes


def _take_turn(worker: Worker, outcome: Outcome, schedule: Schedule, expected: float) -> None:
    lead_in = expected < schedule.turn
    outcome.turns.append(worker.call(turns.take_turn, outcome.setting, schedule.turn, lead_in))


def _limit(rivals: Sequence[Outcome], least: float) -> float | None:
    """Return the seconds after which a call has no hope of matching the best of `rivals`."""
    times = [outcome.seconds for outcome in rivals if outcome.failure is None]
    return max(least, _HOPELESS * min(times)) if times else None


def _still_running(
    running: Sequence[tuple[Lane, Outcome]], schedule: Schedule, close: float
) -> list[tuple[Lane, Outcome]]:
    def keeps_up(lane: Lane, outcome: Outcome) -> bool:
        own_best = min(o.seconds for other, o in running if other is lane)
        if outcome.seconds > close * own_best:
            return False
        if not lane.contender.is_peer:
            return True
        best_peer = min(o.seconds for other, o in running if other.contender.is_peer)
        return outcome.seconds <= schedule.behind * best_peer

    return [(lane, outcome) for lane, outcome in running if keeps_up(lane, outcome)]


def _best(outcomes: Sequence[Outcome]) -> Outcome:
    """Pick the setting that stayed in the race longest, and note the others in it."""
    best = min(outcomes, key=lambda o: (o.failure is not None, -len(o.turns), o.seconds))
    best.passed_over = {o.setting: o.failure or o.seconds for o in outcomes if o is not best}
    return best


@contextmanager
def _recording_failure(outcome: Outcome) -> Iterator[None]:
    try:
        yield
    except WorkerError as error:
        outcome.failure, outcome.reason = error.kind, str(error)

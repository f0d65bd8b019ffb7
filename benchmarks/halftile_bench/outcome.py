"""The measurements that a race produces."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import median

from halftile_bench.turns import Diagnosis


@dataclass
class Outcome:
    """How one contender did on one job, at one setting.

    Attributes
    ----------
    setting : str
        The contender's name for this way of doing the job.
    turns : list of float
        The mean seconds of a call in each turn.
    first_call : float or None
        The seconds of the first call. For a call that was stopped, how long it was given.
    checks : dict
        The comparison with float64.
    diagnosis : Diagnosis
        For halftile, the kernel and its counts.
    failure, reason : str or None
        ``"refuses"``, ``"crashes"`` or ``"stopped"``, and why.
    passed_over : dict
        For each of the contender's other settings, its seconds or its failure.
    """

    setting: str = ""
    turns: list[float] = field(default_factory=list)
    first_call: float | None = None
    checks: dict[str, float] = field(default_factory=dict)
    diagnosis: Diagnosis = field(default_factory=Diagnosis)
    failure: str | None = None
    reason: str | None = None
    passed_over: dict[str, float | str] = field(default_factory=dict)

    @property
    def seconds(self) -> float:
        """The median turn. A lower bound for a call that was stopped, and infinite if it failed."""
        if self.failure is None and self.turns:
            return median(self.turns)
        if self.failure == "stopped" and self.first_call is not None:
            return self.first_call
        return float("inf")


Outcomes = dict[str, Outcome]
"""Each contender's outcome at its best setting, by the contender's name."""


def speedup(outcomes: Outcomes, peers: Iterable[str] | None = None) -> float | None:
    """Return how many times faster halftile is than the best of `peers`, by default of them all.

    The result is None unless halftile and one of the peers have a time.
    """
    names = outcomes.keys() - {"halftile"} if peers is None else outcomes.keys() & set(peers)
    theirs = min((outcomes[name].seconds for name in names), default=float("inf"))
    ours = outcomes.get("halftile", Outcome()).seconds
    return theirs / ours if max(theirs, ours) < float("inf") else None

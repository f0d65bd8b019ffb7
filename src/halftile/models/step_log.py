"""A model's calls in the profile."""

from collections.abc import Mapping

from halftile import _core, profiling

_ZONES = ("products", "attention", "output", "other")


def new_log() -> _core.StepLog | None:
    """A log for the core to fill, if a profile is being taken."""
    return _core.StepLog() if profiling.active() else None


def record(op: str, tokens: int, log: _core.StepLog | None, counts: Mapping[str, int]) -> None:
    """Add a model's call to the profile, if it kept a log."""
    if log is not None:
        zones = {name: getattr(log, name) for name in _ZONES}
        how = log.backend, log.kernel, log.reason
        profiling.record(profiling.Call(op, (tokens,), *how, zones, dict(counts)))

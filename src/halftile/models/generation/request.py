"""A caller's side of a request, which any thread may use while the scheduler works on it."""

import contextlib
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass, field

from halftile import _core, config
from halftile.arrays import Array
from halftile.models import step_log
from halftile.models.generation.results import Delta, Generation, TokenLogprob


@dataclass(eq=False)
class Caller:
    """What the requests of one call share. It takes the settings of the thread that makes it."""

    threads: int = field(default_factory=lambda: config.current().thread_count())
    log: _core.StepLog | None = field(default_factory=step_log.new_log)
    counts: Counter[str] = field(default_factory=Counter)
    wants_deltas: bool = False
    notify: Callable[[], object] | None = None
    max_unread: int | None = None

    def record(self, op: str) -> None:
        tokens = self.counts["prompt_tokens"] + self.counts["new_tokens"]
        step_log.record(op, tokens, self.log, self.counts.copy())


class Request:
    """A prompt on its way to an answer. `LanguageModel.submit` makes one.

    Attributes
    ----------
    prompt : ndarray of int32
    reused_tokens : int
        How many of the prompt's tokens were found in the KV cache.
    prompt_logprobs : list of TokenLogprob or None
        As in `Generation`. It is complete by the first delta.
    """

    __module__ = "halftile.models"

    def __init__(self, prompt: Array, caller: Caller, wake: Callable[[], None]) -> None:
        self.prompt = prompt
        self.reused_tokens = 0
        self.prompt_logprobs: list[TokenLogprob] | None = None
        self._caller, self._wake = caller, wake
        self._deltas: deque[Delta] = deque()
        self._outcome: Future[Generation] = Future()

    @property
    def done(self) -> bool:
        """Whether it has finished, failed or been cancelled. No delta comes after that."""
        return self._outcome.done()

    @property
    def paused(self) -> bool:
        """Whether it waits for `read`, because `max_unread` deltas are unread."""
        most = self._caller.max_unread
        return most is not None and len(self._deltas) >= most

    def read(self) -> list[Delta]:
        """Take the deltas that have come since the last call, without waiting."""
        deltas = []
        with contextlib.suppress(IndexError):
            while True:
                deltas.append(self._deltas.popleft())
        if (most := self._caller.max_unread) is not None and len(deltas) >= most:
            self._wake()
        return deltas

    def result(self) -> Generation:
        """Wait for the answer. This raises the request's own error, or `CancelledError`."""
        return self._outcome.result()

    def cancel(self) -> None:
        """Stop the request and free what it holds, unless it is done."""
        if not self.done and self._outcome.cancel():
            self._wake()

    def _publish(self, deltas: list[Delta], outcome: Generation | BaseException | None) -> None:
        """The scheduler's way in."""
        if self._caller.wants_deltas and not self.done:
            self._deltas.extend(deltas)
        with contextlib.suppress(InvalidStateError):  # it has just been cancelled
            if isinstance(outcome, Generation):
                self._outcome.set_result(outcome)
            elif outcome is not None:
                self._outcome.set_exception(outcome)
        if self._caller.notify and (deltas or self.done):
            try:
                self._caller.notify()
            except Exception:  # Nobody is listening any more, as when an event loop has closed.
                self.cancel()

"""Continuous batching: one thread runs the requests of all of a model's callers.

Each step decodes a token for every running sequence and prefills a bounded share of the prompts,
reading the weights once for all of them. The core gives a sequence the same bits however it is cut
into steps and whatever runs beside it, so nothing that is decided here can change an answer.
"""

import contextlib
import itertools
import os
import threading
import time
import weakref
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from halftile import _core, config
from halftile.models.generation.kv_pool import WORTH_SHARING, KvPool, common_length
from halftile.models.generation.results import Generation
from halftile.models.generation.sequence import Sequence
from halftile.models.generation.speculation import Speculator

STEP_ROWS = 512  # the most prefilled tokens in a step, beyond which the products gain nothing
MOST_RUNNING = 32
_MOST_OUTPUTS = 128  # scored tokens in a step, each of which takes a row of logits
_LOOK_AHEAD = 64  # waiting sequences that a step considers

# While another caller's answer is being decoded, prefill may make a step this many times as long.
_LONGEST_PAUSE = 6
_FEWEST_ROWS = 8


@dataclass(frozen=True)
class Stats:
    """The first four describe this moment, and the others count from the model's loading."""

    running: int
    waiting: int
    kv_bytes: int
    kv_budget: int | None
    steps: int = 0
    prompt_tokens: int = 0
    reused_tokens: int = 0
    new_tokens: int = 0
    proposed_tokens: int = 0
    accepted_tokens: int = 0
    preemptions: int = 0


class _AbandonedError(Exception):
    """Interrupts a step whose requests have all been cancelled."""


class Scheduler:
    """Any thread may submit. The scheduler's own thread lives only while there is work to do."""

    def __init__(self, model: _core.LmHead, kv_budget: int | None) -> None:
        self.model = model
        self.speculator = Speculator(model)
        # oneDNN's bits vary with the number of rows, so there speculation could change a token.
        self._may_speculate = config.current().backend in ("auto", "native")
        self._counts: Counter[str] = Counter()
        self._decode_seconds = self._row_seconds = 0.0  # in the latest step of each kind
        self._begin(kv_budget)
        _schedulers.add(self)

    def _begin(self, kv_budget: int | None) -> None:
        self.pool = KvPool(self.model.new_cache, kv_budget)
        self._arrived: deque[Sequence] = deque()
        self._waiting: deque[Sequence] = deque()
        self._running: list[Sequence] = []  # the oldest first
        self._lock = threading.RLock()  # of the two flags; collecting a stream may re-enter it
        self._has_thread = self._has_news = False
        self._turn = threading.Lock()  # held by the thread

    def submit(self, sequences: Iterable[Sequence]) -> None:
        self._arrived.extend(sequences)
        self.wake()

    def wake(self) -> None:
        """Say that a request has come, has been cancelled or has been read."""
        with self._lock:
            self._has_news = True
            if not self._has_thread:
                threading.Thread(target=self._work, name="halftile scheduler", daemon=True).start()
                self._has_thread = True

    def stats(self) -> Stats:
        waiting = len(self._arrived) + len(self._waiting)
        now = len(self._running), waiting, self.pool.nbytes, self.pool.budget
        return Stats(*now, **self._counts.copy())

    def _work(self) -> None:
        # Ctrl-C inside `wake` can start a second thread, which then waits here and finds no work.
        with self._turn:
            is_busy = True
            while True:
                with self._lock:
                    has_news, self._has_news = self._has_news, False
                    self._has_thread = has_news or is_busy
                    if not self._has_thread:
                        return
                try:
                    if has_news:
                        self._take_news()
                    is_busy = self._step()
                except BaseException as error:  # Nobody may be left waiting for ever.
                    for sequence in (*self._running, *self._waiting):
                        self._end(sequence, error)

    def _take_news(self) -> None:
        while self._arrived:
            sequence = self._arrived.popleft()
            if sequence.finish_reason:
                sequence.request._publish([], sequence.result())
            else:
                self._waiting.append(sequence)
        for sequence in (*self._running, *self._waiting):
            if sequence.request.done:
                self._end(sequence, None)

    def _step(self) -> bool:
        """Returns whether there was anything to do."""
        decoding = self._plan_decode()
        prefilling = self._plan_prefill(decoding)
        ends = decoding | prefilling
        if not ends:
            return False
        first, *others = ends
        if decoding and not others and first.options.speculate and self._may_speculate:
            self._speculate(first)
        else:
            self._run(ends, sum(end - len(s.entry.tokens) for s, end in prefilling.items()))
        return True

    def _plan_decode(self) -> dict[Sequence, int]:
        """Each sequence that gets its next token in this step, with the end of what it reads."""
        for sequence in list(self._running):
            if sequence in self._running and sequence.entry.key != sequence.key:
                self._preempt(sequence)  # it has become long, and must be prefilled again
        decoding = [s for s in self._running if s.is_decoding and not s.request.paused]
        for sequence in decoding:
            with self._failing(sequence):
                while sequence in self._running and not self.pool.grow(
                    sequence.entry, sequence.end
                ):
                    self._preempt(self._paused() or self._running[-1])
        return {s: s.end for s in decoding if s in self._running}

    def _plan_prefill(self, decoding: dict[Sequence, int]) -> dict[Sequence, int]:
        """Each sequence that is prefilled in this step, with the end of what it reads."""
        ends: dict[Sequence, int] = {}
        rows, outputs = STEP_ROWS, _MOST_OUTPUTS
        begun = [s for s in self._running if not s.is_decoding]
        for sequence in itertools.chain(begun, self._admitted(decoding, ends)):
            if sequence not in self._running:
                continue
            if any(other.caller is not sequence.caller for other in (*decoding, *ends)):
                rows = min(rows, self._rows_in_a_pause())
            first = len(sequence.entry.tokens)
            end = ends[sequence] = min(sequence.end, first + rows, sequence.first_output + outputs)
            rows -= end - first
            outputs -= max(end - sequence.first_output, 0)
            if rows == 0 or outputs == 0:
                break
        return ends

    def _rows_in_a_pause(self) -> int:
        if not self._decode_seconds or not self._row_seconds:
            return 4 * _FEWEST_ROWS
        return max(int(_LONGEST_PAUSE * self._decode_seconds / self._row_seconds), _FEWEST_ROWS)

    def _admitted(
        self, decoding: dict[Sequence, int], prefilling: dict[Sequence, int]
    ) -> Iterator[Sequence]:
        """Start waiting sequences in their order, for as long as the caller asks and they fit."""
        ready = (sequence for sequence in self._waiting if not sequence.request.paused)
        for sequence in list(itertools.islice(ready, _LOOK_AHEAD)):
            if len(decoding) + len(prefilling) >= MOST_RUNNING:
                return
            if any(_will_provide(other, sequence) for other in prefilling):
                continue
            with self._failing(sequence):
                if not self._admit(sequence):
                    return
            yield sequence

    def _admit(self, sequence: Sequence) -> bool:
        prefix = sequence.tokens[: sequence.first_output]
        while not (entry := self.pool.open(sequence.key, prefix, sequence.end)):
            if not (paused := self._paused()):
                return False
            self._preempt(paused)
        sequence.entry = entry
        self._waiting.remove(sequence)
        self._running.append(sequence)
        if not sequence.has_started:
            sequence.has_started, sequence.request.reused_tokens = True, len(entry.tokens)
            self._count(sequence, prompt_tokens=sequence.length, reused_tokens=len(entry.tokens))
        return True

    def _paused(self) -> Sequence | None:
        return next((s for s in reversed(self._running) if s.request.paused), None)

    def _preempt(self, sequence: Sequence) -> None:
        """Put it back. What it has in the cache stays there until the blocks are needed."""
        self._running.remove(sequence)
        self._waiting.appendleft(sequence)
        self.pool.close(sequence.entry)
        del sequence.entry
        self._count(sequence, preemptions=1)

    def _run(self, ends: dict[Sequence, int], prefilled_rows: int) -> None:
        shares: dict[Sequence, _core.Sequence] = {}
        for sequence, end in ends.items():
            with self._failing(sequence):
                shares[sequence] = sequence.up_to(end)
        if not shares:
            return

        def poll(_: float) -> None:
            if all(sequence.request.done for sequence in shares):
                raise _AbandonedError

        callers = list(dict.fromkeys(sequence.caller for sequence in shares))
        threads = min(caller.threads for caller in callers)
        log = next((caller.log for caller in callers if caller.log), None)
        start = time.perf_counter()
        with self._failing(*shares):
            picks = iter(self.model.step(list(shares.values()), threads, log, poll))
            if prefilled_rows == 0:
                self._decode_seconds = time.perf_counter() - start
            elif prefilled_rows >= _FEWEST_ROWS:
                self._row_seconds = (time.perf_counter() - start) / prefilled_rows
            self._counts["steps"] += 1
            for caller in callers:
                caller.counts["steps"] += 1
            for sequence, share in shares.items():
                self._accept(sequence, ends[sequence], list(itertools.islice(picks, share.outputs)))

    def _speculate(self, sequence: Sequence) -> None:
        with self._failing(sequence):
            checked = self.speculator.step(sequence)
            self._decode_seconds = checked.plain_seconds
            accepted = len(checked.picks) - 1
            self._count(
                sequence, steps=1, proposed_tokens=checked.proposed, accepted_tokens=accepted
            )
            self._accept(sequence, sequence.length, checked.picks)

    def _accept(self, sequence: Sequence, end: int, picks: list[_core.Pick]) -> None:
        with self._failing(sequence):
            before = sequence.length
            sequence.accept(end, picks)
            self._count(sequence, new_tokens=sequence.length - before)
            if sequence.finish_reason:
                self._end(sequence, sequence.result())
            else:
                sequence.request._publish(sequence.new_deltas(), None)

    @contextlib.contextmanager
    def _failing(self, *sequences: Sequence) -> Iterator[None]:
        """An error inside ends these sequences, and no others."""
        try:
            yield
        except Exception as error:
            for sequence in sequences:
                self._end(sequence, error)
            self.wake()  # others may have waited for their blocks

    def _end(self, sequence: Sequence, outcome: Generation | BaseException | None) -> None:
        if sequence in self._running:
            self._running.remove(sequence)
            if isinstance(outcome, BaseException):  # a NaN spreads to the positions read with it
                sequence.entry.tokens = sequence.tokens[:0]
            self.pool.close(sequence.entry)
            del sequence.entry
        elif sequence in self._waiting:
            self._waiting.remove(sequence)
        sequence.request._publish(sequence.new_deltas(), outcome)

    def _count(self, sequence: Sequence, **counts: int) -> None:
        self._counts.update(counts)
        sequence.caller.counts.update(counts)

    def _restart_in_child(self) -> None:
        """A forked process has no scheduler thread, and may have caught it at any point."""
        unfinished = (*self._running, *self._waiting, *self._arrived)
        self._begin(self.pool.budget)
        for sequence in unfinished:
            sequence.caller.notify = None
            error = RuntimeError("this request belongs to the process from which this one forked")
            sequence.request._publish([], error)


def _will_provide(prefilling: Sequence, waiting: Sequence) -> bool:
    """Whether a sequence that is being prefilled has yet to read much of another's prefix."""
    if prefilling.key != waiting.key:
        return False
    shared = common_length(
        prefilling.tokens[: prefilling.end], waiting.tokens[: waiting.first_output]
    )
    return shared - len(prefilling.entry.tokens) >= WORTH_SHARING


def _restart_all() -> None:
    for scheduler in _schedulers:
        scheduler._restart_in_child()


_schedulers: weakref.WeakSet[Scheduler] = weakref.WeakSet()
os.register_at_fork(after_in_child=_restart_all)

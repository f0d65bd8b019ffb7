"""Run prompts to the end of their answers. Each step reads the weights once for all of them."""

import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from halftile import _core, config, profiling
from halftile.arrays import F32, Array
from halftile.models.generation.request import Answer
from halftile.models.generation.speculation import Speculator, agreed
from halftile.models.step_log import record

STEP_ROWS = 512  # the most tokens in a step, beyond which the products gain nothing
_MOST_ANSWERS = 32  # at once, since each holds a cache


@dataclass
class _Running:
    answer: Answer
    cache: _core.KvCache
    read: int  # how many of the answer's tokens the cache holds


class Engine:
    """Threads may share one. The cache of the last answer to end is kept for the next to start."""

    def __init__(self, decoder: _core.LmHead) -> None:
        self.decoder = decoder
        self.speculator = Speculator(decoder)
        # oneDNN's bits vary with the number of rows, so there speculation could change a token.
        self._may_speculate = config.current().backend in ("auto", "native")
        self._idle: deque[_Running] = deque(maxlen=1)

    def logits(self, tokens: Array) -> Array:
        cache, out = self.decoder.new_cache(), np.empty((len(tokens), self.decoder.vocabulary), F32)
        log = _core.StepLog() if profiling.active() else None
        for first in range(0, len(tokens), STEP_ROWS):
            end = min(first + STEP_ROWS, len(tokens))
            is_long = len(tokens) > (self.decoder.original_context or len(tokens))
            feed = _core.Sequence(cache, tokens[:end], first, end - first, is_long=is_long)
            self.decoder.logits(feed, out[first:end], config.current().thread_count(), log)
        record("logits", len(tokens), log, {})
        return out

    def run(self, answers: Iterable[Answer], speculate: bool) -> Iterator[None]:
        """Advance the answers until all have ended, and yield after each step."""
        waiting = deque(answer for answer in answers if answer.finish_reason is None)
        running: list[_Running] = []
        counts: Counter[str] = Counter()
        log = _core.StepLog() if profiling.active() else None
        try:
            while waiting or running:
                while waiting and len(running) < _MOST_ANSWERS:
                    running.append(self._start(waiting.popleft(), counts))
                alone = len(running) == 1 and running[0].read == running[0].answer.length - 1
                if speculate and alone and self._may_speculate:
                    self._speculate(running[0], log, counts)
                else:
                    self._step(running, log, counts)
                self._idle.extend(r for r in running if r.answer.finish_reason is not None)
                running = [r for r in running if r.answer.finish_reason is None]
                yield
        finally:
            self._idle.extend(r for r in running if r.answer.finish_reason is None)
            record("generate", counts["prompt_tokens"] + counts["new_tokens"], log, counts)

    def _start(self, answer: Answer, counts: Counter[str]) -> _Running:
        counts["prompt_tokens"] += answer.length
        try:
            last = self._idle.pop()
        except IndexError:
            counts["reused_tokens"] += 0
            return _Running(answer, self.decoder.new_cache(), 0)
        most = min(last.read, answer.length - 1)  # the last token is read again, for its logits
        differences = np.flatnonzero(last.answer.tokens[:most] != answer.tokens[:most])
        shared = int(differences[0]) if differences.size else most
        counts["reused_tokens"] += shared
        last.cache.shrink(answer.length)
        return _Running(answer, last.cache, shared)

    def _step(
        self, running: list[_Running], log: _core.StepLog | None, counts: Counter[str]
    ) -> None:
        feeds, rows = [], STEP_ROWS
        for each in running:
            answer = each.answer
            end = min(answer.length, each.read + rows)
            outputs = int(end == answer.length)
            feeds.append((each.cache, answer.tokens[:end], each.read, outputs, answer.sampling))
            rows -= end - each.read
            if rows == 0:
                break
        picks = iter(
            self.decoder.step(
                [_core.Sequence(*f) for f in feeds], config.current().thread_count(), log
            )
        )
        counts["steps"] += 1
        for each, (_, tokens, _, outputs, _) in zip(running, feeds, strict=False):
            each.read = len(tokens)
            if outputs:
                each.answer.add(next(picks)[0])
                counts["new_tokens"] += 1

    def _speculate(self, each: _Running, log: _core.StepLog | None, counts: Counter[str]) -> None:
        answer, threads, start = each.answer, config.current().thread_count(), time.perf_counter()
        proposals = self.speculator.propose(answer, each.cache, threads, log)
        proposed = [proposal.token for proposal in proposals]
        tokens = answer.followed_by(proposed)
        feed = _core.Sequence(each.cache, tokens, each.read, len(proposed) + 1, answer.sampling)
        stepping = time.perf_counter()
        picks = self.speculator.copies.model.step([feed], threads, log)
        end, right = time.perf_counter(), agreed(proposed, picks)
        for token, _ in picks[: right + 1]:
            if answer.finish_reason is None:
                each.read = answer.length
                answer.add(token)
                counts["new_tokens"] += 1
        counts.update(steps=1, proposed_tokens=len(proposed), accepted_tokens=right)
        self.speculator.learn(proposals, right, end - stepping, end - start, threads)

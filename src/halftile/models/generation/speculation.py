"""Proposing tokens cheaply, so that one step of the real model can check several.

A token is proposed only if the chance that it and all before it are right is worth the time that it
adds. Both the chances and the times are learned as the model runs.
"""

import bisect
import time
from typing import NamedTuple

from halftile import _core
from halftile.models.generation import ngrams
from halftile.models.generation.copies import Copies
from halftile.models.generation.request import Answer

MOST_PROPOSALS = 11
_MOST_DRAFT_GUESSES = 3
_ALLOWANCE = 0.015  # the share of time that making the copies may cost before anything is saved

_LEAST_WORTH, _MOST_WORTH = 0.7, 1.4

# Where the chances start: by the length of an n-gram's match, and by the draft's lead in logits.
_NGRAM_CHANCES = {1: 0.15, 2: 0.3, 3: 0.45, 5: 0.65, 8: 0.85}
_MARGINS = (0.25, 0.5, 1.0, 2.0, 4.0)
_DRAFT_CHANCES = (0.35, 0.5, 0.75, 0.9, 0.96, 0.99)


class Average:
    """A moving average. It drifts back to its first value, so that what failed is tried again."""

    def __init__(self, first: float) -> None:
        self.value = self._first = first

    def add(self, sample: float) -> None:
        self.value += (sample - self.value) / 32

    def drift(self) -> None:
        self.value += (self._first - self.value) / 256


class StepTimes:
    """A moving fit of a step's seconds to its number of proposals, as a straight line."""

    def __init__(self) -> None:
        self._count = 0
        self._x = self._xx = self._xy = self.mean = 0.0

    def add(self, proposals: int, seconds: float) -> None:
        self._count += 1
        if self._count > 1:  # a pause of the process says nothing about steps
            seconds = min(seconds, 2 * (self.alone + proposals * self.each))
        weight = 1 / min(self._count, 32)
        self._x += (proposals - self._x) * weight
        self._xx += (proposals * proposals - self._xx) * weight
        self._xy += (proposals * seconds - self._xy) * weight
        self.mean += (seconds - self.mean) * weight

    @property
    def each(self) -> float:
        """For each proposal. While their number does not vary, this tends to a tenth of a step."""
        slope = (self._xy - self._x * self.mean + 0.01 * self.mean) / (self._xx - self._x**2 + 0.1)
        return min(max(slope, 0.01 * self.mean), self.mean / (1 + self._x))

    @property
    def alone(self) -> float:
        return self.mean - self.each * self._x


class Proposal(NamedTuple):
    token: int
    chance: Average
    drafted: bool


class Speculator:
    """Threads may share one. Their races blur only its estimates, which never change a token."""

    def __init__(self, model: _core.LmHead) -> None:
        self.copies = Copies(model)
        self._steps = StepTimes()
        self._ngram_chances = {n: Average(chance) for n, chance in _NGRAM_CHANCES.items()}
        self._draft_chances = [Average(chance) for chance in _DRAFT_CHANCES]
        self._draft_chance = Average(0.85)  # whatever its lead
        self._draft_cost = Average(0.4)  # in steps
        self._tokens, self._cost = Average(1), Average(1)  # of a round, the second in steps

    def propose(
        self, answer: Answer, cache: _core.KvCache, threads: int, log: _core.StepLog | None
    ) -> list[Proposal]:
        """Tokens that may follow. A draft writes in the cache, from the answer's last token on."""
        step = self._steps.alone
        if step <= 0:
            return []
        most = min(MOST_PROPOSALS, answer.limit - answer.length - 1)
        rate = max(self._tokens.value / self._cost.value, 1)
        row_price = rate * self._steps.each / step
        draft_price = rate * self._draft_cost.value + row_price

        proposals: list[Proposal] = []
        chance = self._worth()
        read = answer.length - 1
        while len(proposals) < most and not (proposals and answer.ends_at(proposals[-1].token)):
            tokens = [proposal.token for proposal in proposals]
            guess = self._guess(answer, tokens)
            guess_gain = chance * guess.chance.value - row_price if guess else 0
            draft_gain = chance * self._draft_chance.value - draft_price
            if self.copies.draft is not None and draft_gain > max(guess_gain, 0):
                new = self._draft(answer, tokens, cache, read, most - len(tokens), threads, log)
                read = answer.length + len(tokens) + len(new) - 1
            elif guess and guess_gain > 0:
                new = [guess]
            else:
                break
            proposals += new
            for proposal in new:
                chance *= proposal.chance.value
        return proposals

    def learn(
        self, proposals: list[Proposal], right: int, step: float, whole: float, threads: int
    ) -> None:
        """Note how many proposals were right, and the seconds of their step and of the round."""
        for i, proposal in enumerate(proposals[: right + 1]):
            proposal.chance.add(i < right)
            if proposal.drafted:
                self._draft_chance.add(i < right)
        for average in (self._draft_chance, self._draft_cost, *self._ngram_chances.values()):
            average.drift()
        self._steps.add(len(proposals), step)
        alone = self._steps.alone
        # The step's own time is taken from the fit, so that noise is neither a saving nor a loss.
        cost = (whole - step + len(proposals) * self._steps.each) / alone + 1
        cost = min(cost, 2 + len(proposals))
        self._tokens.add(right + 1)
        self._cost.add(cost)
        self.copies.invest(((right + 1) * (1 + _ALLOWANCE) - cost) * alone, alone, threads)

    def _worth(self) -> float:
        """What a right proposal is worth, in tokens.

        It lets a draft's next one count too, as far as the draft gains. Otherwise it must clear a
        margin, since a guess that only breaks even on the estimates loses to their errors.
        """
        if self.copies.draft is None:
            return _LEAST_WORTH
        price = self._draft_cost.value + self._steps.each / self._steps.alone
        gain = max(self._draft_chance.value - price, 0)
        return min(_LEAST_WORTH + 2 * gain, _MOST_WORTH)

    def _guess(self, answer: Answer, after: list[int]) -> Proposal | None:
        found = ngrams.guess(answer.followed_by(after))
        return found and Proposal(found[0], self._ngram_chances[found[1]], drafted=False)

    def _draft(
        self,
        answer: Answer,
        after: list[int],
        cache: _core.KvCache,
        read: int,
        most: int,
        threads: int,
        log: _core.StepLog | None,
    ) -> list[Proposal]:
        """One step of the draft, in which it checks a few guesses of its own."""
        assert self.copies.draft is not None
        start = time.perf_counter()
        guesses: list[int] = []
        chance = 1.0
        while len(guesses) < min(_MOST_DRAFT_GUESSES, most - 1):
            guess = self._guess(answer, after + guesses)
            if not guess or (chance := chance * guess.chance.value) < 0.25:
                break
            guesses.append(guess.token)
        feed = cache, answer.followed_by(after + guesses), read, len(guesses) + 1, answer.sampling
        picks = self.copies.draft.step([_core.Sequence(*feed)], threads, log)
        self._draft_cost.add(min((time.perf_counter() - start) / self._steps.alone, 2))
        return [
            Proposal(token, self._draft_chances[bisect.bisect(_MARGINS, margin)], drafted=True)
            for token, margin in picks[: agreed(guesses, picks) + 1]
        ]


def agreed(proposed: list[int], picks: list[tuple[int, float]]) -> int:
    """How many of the proposed tokens, from the first on, were then picked."""
    wrong = (i for i, token in enumerate(proposed) if token != picks[i][0])
    return next(wrong, len(proposed))

"""The sources of proposed tokens. Each says what it could add, and counts how often it is right."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from halftile import _core
from halftile.models.generation import ngrams
from halftile.models.generation.copies import Copies
from halftile.models.generation.sequence import Sequence

_PRIOR_WEIGHT = 8  # a first estimate counts as this many trials
_FADING = 1 - 1 / 128  # of old counts in each step, so that what failed is tried again


@dataclass
class Tally:
    """A rate of success, from fading counts and a first estimate."""

    prior: float
    successes: float = 0
    trials: float = 0

    @property
    def rate(self) -> float:
        return (self.successes + _PRIOR_WEIGHT * self.prior) / (self.trials + _PRIOR_WEIGHT)

    def add(self, successes: float, trials: float = 1) -> None:
        self.successes += successes
        self.trials += trials

    def fade(self) -> None:
        self.successes *= _FADING
        self.trials *= _FADING


class Proposal(NamedTuple):
    """A token, and the tallies that its fate goes into. The first gives its chance."""

    token: int
    tallies: tuple[Tally, ...] = ()

    @property
    def chance(self) -> float:
        return self.tallies[0].rate if self.tallies else 1.0


class Costs(NamedTuple):
    """As shares of a step of the real model over one token."""

    row: float = 0.25  # of checking one more token in that step
    draft: float = 0.5  # of a step of the draft model


@dataclass
class Draft:
    """The proposals for one step of a sequence, as they grow."""

    sequence: Sequence
    costs: Costs
    room: int  # for proposals
    tokens: list[int] = field(default_factory=list)
    cached: int = 0  # how many of the sequence's last token and these the draft model has read

    def allows(self, token: int, after: list[int]) -> bool:
        """An end token is never proposed, since nothing is gained by checking what follows it."""
        constraint = self.sequence.constraint
        fits = constraint is None or constraint.allows(token, after)
        return fits and token not in self.sequence.end_tokens


class Offer(NamedTuple):
    """The chance that a drafter's next token is right, the cost of getting it, and the way to."""

    chance: float
    cost: float
    propose: Callable[[], list[Proposal]]


class Drafter(Protocol):
    tallies: list[Tally]

    def offer(self, draft: Draft) -> Offer | None: ...


class ForcedTokens:
    """Proposes the only token that a constraint allows."""

    def __init__(self) -> None:
        self.tallies: list[Tally] = []

    def offer(self, draft: Draft) -> Offer | None:
        constraint = draft.sequence.constraint
        token = constraint.forced(draft.tokens) if constraint else None
        if token is None:
            return None
        # Where only an end token can follow, the offer of nothing keeps other drafters from trying.
        return Offer(1, 0, lambda: [Proposal(token)] if draft.allows(token, draft.tokens) else [])


class NgramLookup:
    """Proposes what followed the same tokens before. Longer matches are right more often."""

    def __init__(self) -> None:
        self.tallies = [Tally(length / (length + 4)) for length in ngrams.MATCHES]

    def offer(self, draft: Draft) -> Offer | None:
        proposal = self.guess(draft, draft.tokens)
        return Offer(proposal.chance, 0, lambda: [proposal]) if proposal else None

    def guess(self, draft: Draft, after: list[int]) -> Proposal | None:
        found = ngrams.guess(draft.sequence.followed_by(after))
        if found is None or not draft.allows(found[0], after):
            return None
        return Proposal(found[0], (self.tallies[ngrams.MATCHES.index(found[1])],))


class DraftModel:
    """Runs the model in 4 bits, on the sequence's own cache, which the real step then overwrites.

    A token is right more often if it leads the next by a wide margin, so there is a tally for each
    doubling of the margin from a quarter of a logit on, and a last one for all tokens.
    """

    def __init__(self, copies: Copies, lookup: NgramLookup) -> None:
        self.tallies = [Tally(1 - 0.6 / 2**level) for level in range(6)] + [Tally(0.85)]
        self._copies, self._lookup = copies, lookup

    def offer(self, draft: Draft) -> Offer | None:
        if (model := self._copies.draft) is None:
            return None
        return Offer(self.tallies[-1].rate, draft.costs.draft, lambda: self._run(model, draft))

    def _run(self, model: _core.LmHead, draft: Draft) -> list[Proposal]:
        """One step, in which the draft model itself checks what the lookup guesses."""
        sequence, guesses, chance = draft.sequence, list[int](), 1.0
        while len(guesses) < min(3, draft.room - len(draft.tokens) - 1):
            guess = self._lookup.guess(draft, draft.tokens + guesses)
            if not guess or (chance := chance * guess.chance) < 0.25:
                break
            guesses.append(guess.token)
        first = sequence.length - 1 + draft.cached
        share = sequence.checking(draft.tokens + guesses, first, len(guesses) + 1)
        picks = model.step([share], sequence.caller.threads, sequence.caller.log)
        proposals = []
        for pick in picks[: agreed(guesses, picks) + 1]:
            if pick.token is None or pick.token in sequence.end_tokens:
                break
            level = int(min(math.log2(max(8 * pick.margin, 1)), 5))
            proposals.append(Proposal(pick.token, (self.tallies[level], self.tallies[-1])))
        draft.cached = len(draft.tokens) + len(proposals)
        return proposals


def agreed(proposed: list[int], picks: list[_core.Pick]) -> int:
    """How many of the proposed tokens, from the first on, were then picked."""
    wrong = (i for i, token in enumerate(proposed) if token != picks[i].token)
    return next(wrong, len(proposed))

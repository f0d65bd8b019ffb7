"""Proposing tokens cheaply, so that one step of the real model can check several.

A token is proposed if the chance that it and all before it are right exceeds what the time for it
would yield otherwise. The chances come from counts, and the costs are measured once.
"""

import time
from typing import NamedTuple

import numpy as np

from halftile import _core
from halftile.models.generation import drafters
from halftile.models.generation.copies import Copies
from halftile.models.generation.drafters import Costs, Draft, Drafter, Proposal, Tally
from halftile.models.generation.options import Options
from halftile.models.generation.sequence import Sequence

MOST_PROPOSALS = 11

# Making a copy takes about as long as 60 steps through what it copies, so each waits until the
# model has decoded about as many tokens as would have repaid it.
SEARCH_AFTER, DRAFT_AFTER = 64, 256


class Checked(NamedTuple):
    picks: list[_core.Pick]  # for the right proposals, and for the token after them
    proposed: int
    plain_seconds: float  # that the step would have taken without any


class Speculator:
    def __init__(self, model: _core.LmHead) -> None:
        self.copies = Copies(model)
        lookup = drafters.NgramLookup()
        self.drafters: list[Drafter] = [
            drafters.ForcedTokens(),
            lookup,
            drafters.DraftModel(self.copies, lookup),
        ]
        self._tokens = 0
        self._speed = Tally(1)  # tokens in the time of a plain step
        self._costs: dict[tuple[int, bool], Costs] = {}

    def prepare(self, threads: int) -> None:
        """Make the next copy, if it is due."""
        if self._tokens >= (DRAFT_AFTER if self.copies.has_search else SEARCH_AFTER):
            self.copies.make_next(threads)

    def costs(self, threads: int) -> Costs:
        """Typical ones, until the model has run for long enough to repay measuring its own."""
        if self._tokens < SEARCH_AFTER:
            return Costs()
        key = threads, self.copies.draft is not None
        if key not in self._costs:
            self._costs[key] = _measure(self.copies, threads)
        return self._costs[key]

    def step(self, sequence: Sequence) -> Checked:
        """Decode at least one token."""
        caller = sequence.caller
        room = min(MOST_PROPOSALS, sequence.room_for_proposals)
        draft = Draft(sequence, self.costs(caller.threads), room)
        proposals, drafting_cost = self._propose(draft)
        share = sequence.checking(draft.tokens, sequence.length - 1, len(proposals) + 1)
        start = time.perf_counter()
        picks = self.copies.model.step([share], caller.threads, caller.log)
        seconds, cost = time.perf_counter() - start, 1 + len(proposals) * draft.costs.row

        right = drafters.agreed(draft.tokens, picks)
        for i, proposal in enumerate(proposals[: right + 1]):
            for tally in proposal.tallies:
                tally.add(i < right)
        self._tokens += right + 1
        self._speed.add(right + 1, cost + drafting_cost)
        for tally in (self._speed, *(t for drafter in self.drafters for t in drafter.tallies)):
            tally.fade()
        return Checked(picks[: right + 1], len(proposals), seconds / cost)

    def _propose(self, draft: Draft) -> tuple[list[Proposal], float]:
        """Take the best offer for as long as one gains. Returns the cost of that too."""
        proposals: list[Proposal] = []
        chance, spent, speed = 1.0, 0.0, max(self._speed.rate, 1)

        def gain(offer: drafters.Offer) -> float:
            return chance * offer.chance - speed * (offer.cost + draft.costs.row)

        while len(proposals) < draft.room:
            offers = (offer for drafter in self.drafters if (offer := drafter.offer(draft)))
            best = max(offers, key=gain, default=None)
            if best is None or gain(best) <= 0:
                break
            spent += best.cost
            if not (new := best.propose()):
                break
            for proposal in new:
                proposals.append(proposal)
                draft.tokens.append(proposal.token)
                chance *= proposal.chance
        return proposals, spent


def _measure(copies: Copies, threads: int) -> Costs:
    """Time each kind of step three times in turn, and take the quickest."""
    cache, sampling = copies.model.new_cache(), Options(seed=0).sampling(1, [])

    def seconds(model: _core.LmHead | None, rows: int) -> float:
        tokens = np.arange(rows, dtype=np.int32) % copies.model.vocabulary
        start = time.perf_counter()
        if model:
            model.step([_core.Sequence(cache, tokens, 0, rows, sampling)], threads, None)
        return time.perf_counter() - start

    kinds = (copies.model, 1), (copies.model, 4), (copies.draft, 1)
    one, four, draft = np.min([[seconds(*kind) for kind in kinds] for _ in range(3)], axis=0)
    return Costs(row=max(float(four / one - 1) / 3, 0.02), draft=float(draft / one))

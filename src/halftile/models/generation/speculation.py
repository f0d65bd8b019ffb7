"""Proposing tokens cheaply, so that one step of the real model can check several.

A token is proposed if the chance that it and all before it are right exceeds what the time for it
would yield otherwise. The chances come from counts, and the costs are measured once.
"""

import time
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from halftile import _core
from halftile.models.generation import drafters
from halftile.models.generation.copies import Copies
from halftile.models.generation.drafters import Costs, Draft, Drafter, Proposal, Tally
from halftile.models.generation.kv_pool import BLOCK
from halftile.models.generation.sequence import Sequence

MOST_PROPOSALS = 11

# Making the copies takes as long as 60 to 100 steps, so they wait until the model has decoded this
# many tokens times the cost of a row. Where rows are cheap, steps are bound by memory and 4 bits
# repay that soon. The search is made at once, and then the draft's layers at even intervals.
SEARCH_AT, DRAFT_BY = 4000, 12000

_MEASURE_AT = 128  # tokens; measuring the costs takes about six steps
_MEASURED_ROWS = 4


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
        self._costs: dict[Hashable, Costs] = {}

    def costs(self, sequence: Sequence) -> Costs:
        """Those measured on the first sequence of this kind, and typical ones until then."""
        options = sequence.options
        copies = self.copies.has_search, self.copies.draft is not None
        sampling = bool(options.temperature), bool(options.top_k), options.logprobs is None
        context = (sequence.length // BLOCK).bit_length() // 2  # grows with each factor of four
        kind = sequence.caller.threads, copies, sampling, context
        if kind not in self._costs:
            # The tokens that are read again must lie in the one block that is never shared.
            if self._tokens < _MEASURE_AT or sequence.length % BLOCK < _MEASURED_ROWS:
                return Costs()
            self._costs[kind] = _measure(self.copies, sequence)
        return self._costs[kind]

    def step(self, sequence: Sequence) -> Checked:
        """Decode at least one token."""
        caller = sequence.caller
        draft = Draft(
            sequence, self.costs(sequence), min(MOST_PROPOSALS, sequence.room_for_proposals)
        )
        due = SEARCH_AT + (DRAFT_BY - SEARCH_AT) * self.copies.parts / self.copies.model.layers
        if self._tokens >= due * draft.costs.row:
            self.copies.make_next(caller.threads)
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


def _measure(copies: Copies, sequence: Sequence) -> Costs:
    """Time each kind of step twice on the sequence's last tokens, and take the quicker."""

    def seconds(model: _core.LmHead, rows: int) -> float:
        start = time.perf_counter()
        model.step([sequence.rereading(rows)], sequence.caller.threads, None)
        return time.perf_counter() - start

    kinds = [(copies.model, 1), (copies.model, _MEASURED_ROWS)]
    kinds += [(copies.draft, 1)] if copies.draft else []
    times = np.min([[seconds(*kind) for kind in kinds] for _ in range(2)], axis=0)
    _, several, *draft = (times / times[0]).tolist()
    return Costs(max((several - 1) / (_MEASURED_ROWS - 1), 0.02), *draft)

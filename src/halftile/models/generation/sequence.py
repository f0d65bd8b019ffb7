"""The scheduler's side of a request: its tokens so far, and what each new one means."""

from collections.abc import Hashable

import numpy as np

from halftile import _core
from halftile.arrays import Array
from halftile.models.generation.constraints import Constraint
from halftile.models.generation.kv_pool import Entry
from halftile.models.generation.options import Options
from halftile.models.generation.reply import Reply
from halftile.models.generation.request import Caller, Request
from halftile.models.generation.results import Delta, FinishReason, Generation, TokenLogprob


class Sequence:
    """`tokens[:length]` are the prompt and what has followed it, up to `limit` in all.

    Attributes
    ----------
    entry : Entry
        Its place in the KV cache, while it runs.
    """

    entry: Entry

    def __init__(
        self,
        request: Request,
        caller: Caller,
        options: Options,
        *,
        limit: int,
        end_tokens: list[int],
        suppressed_tokens: list[int],
        reply: Reply | None,
        constraint: Constraint | None,
        first_scored: int | None,
        original_context: int | None,
    ) -> None:
        self.request, self.caller, self.options = request, caller, options
        self.tokens = request.prompt
        self.length = self.prompt_length = len(request.prompt)
        self.limit, self.end_tokens, self.constraint = limit, end_tokens, constraint
        self.has_started = False
        self.finish_reason: FinishReason | None = None
        self._sampling = options.sampling(self.length, end_tokens, suppressed_tokens)
        self._reply, self._original_context = reply, original_context
        self._next_scored = self.length if first_scored is None else first_scored
        self._deltas: list[Delta] = []
        self._published = 0
        request.prompt_logprobs = None if first_scored is None else []
        self._end_if_nothing_is_asked()

    @property
    def is_long(self) -> bool:
        """Whether LongRoPE's long factors apply, which then hold for all its positions."""
        return self._original_context is not None and self.length > self._original_context

    @property
    def key(self) -> Hashable:
        """Sequences may share a prefix if their keys are equal."""
        return self.options.prefix_key, self.is_long

    @property
    def first_output(self) -> int:
        """The first position whose logits are needed. Those before it may come from the cache."""
        return (self._next_scored if self._is_scoring else self.length) - 1

    @property
    def end(self) -> int:
        """How many positions must be read. A last token that is only scored need not be."""
        return self.length - (self.limit == self.prompt_length)

    @property
    def is_decoding(self) -> bool:
        return self.length > self.prompt_length and len(self.entry.tokens) == self.length - 1

    @property
    def room_for_proposals(self) -> int:
        """They must stay within the answer, the blocks that it has, and its rotary factors."""
        last = min(self.limit - 1, self.entry.cache.capacity)
        if self._original_context is not None and not self.is_long:
            last = min(last, self._original_context)
        return last - self.length

    def followed_by(self, more: list[int]) -> Array:
        """The tokens so far and then these, which do not yet count as the answer's."""
        end = self.length + len(more)
        if end > len(self.tokens):
            self.tokens = np.resize(self.tokens, 2 * end)
        if more:
            self.tokens[self.length : end] = more
        return self.tokens[:end]

    def up_to(self, end: int) -> _core.Sequence:
        """Its share of a step that reads the uncached tokens before `end`."""
        first_output = min(self.first_output, end)
        given = self.tokens[first_output + 1 : min(end + 1, self.length)]
        chooses = end == self.length
        return self._share(
            self.tokens[:end], len(self.entry.tokens), end - first_output, given, chooses
        )

    def checking(self, proposed: list[int], first: int, outputs: int) -> _core.Sequence:
        """Its share of a step that reads proposed tokens too, from position `first` on."""
        return self._share(self.followed_by(proposed), first, outputs, self.tokens[:0], True)

    def rereading(self, count: int) -> _core.Sequence:
        """A step over its last tokens, which puts the same keys and values in the cache again."""
        return self._share(self.followed_by([]), self.length - count, count, self.tokens[:0], False)

    def _share(
        self, tokens: Array, first: int, outputs: int, given: Array, chooses: bool
    ) -> _core.Sequence:
        masks = None
        if self.constraint and chooses:
            proposed = tokens[self.length :].tolist()
            counts = range(len(proposed) + 1)[-(outputs - len(given)) :]
            masks = np.stack([self.constraint.mask(proposed[:count]) for count in counts])
        return _core.Sequence(
            self.entry.cache,
            tokens,
            first,
            outputs,
            self._sampling,
            self.is_long,
            given,
            masks,
            self.options.logprobs,
        )

    def accept(self, end: int, picks: list[_core.Pick]) -> None:
        """Take in a step that has read up to `end`. Each pick is for the token after the last."""
        self.entry.tokens = self.tokens[:end]
        for pick in picks:
            if pick.token is None:
                raise ValueError(
                    "the model's logits are not finite; its weights may hold NaN or infinity"
                )
            if self._is_scoring:
                assert self.request.prompt_logprobs is not None
                self.request.prompt_logprobs.append(_logprob(pick.token, pick))
                self._next_scored += 1
                self._end_if_nothing_is_asked()
            elif self.finish_reason is None:
                self.entry.tokens = self.tokens[: self.length]
                self._add(pick.token, pick)

    def new_deltas(self) -> list[Delta]:
        deltas, self._published = self._deltas[self._published :], len(self._deltas)
        return deltas

    def result(self) -> Generation:
        assert self.finish_reason is not None
        calls = self._reply.tool_calls if self._reply else []
        logprobs = [delta.logprob for delta in self._deltas if delta.logprob]
        return Generation(
            text="".join(delta.text for delta in self._deltas),
            tokens=[delta.token for delta in self._deltas],
            finish_reason="tool_calls"
            if calls and self.finish_reason == "stop"
            else self.finish_reason,
            reasoning="".join(delta.reasoning for delta in self._deltas) or None,
            tool_calls=calls,
            logprobs=None if self.options.logprobs is None else logprobs,
            prompt_logprobs=self.request.prompt_logprobs,
        )

    @property
    def _is_scoring(self) -> bool:
        return self._next_scored < self.prompt_length

    def _end_if_nothing_is_asked(self) -> None:
        if self.limit == self.prompt_length and not self._is_scoring:
            self.finish_reason = "length"

    def _add(self, token: int, pick: _core.Pick) -> None:
        self.length = len(self.followed_by([token]))
        text = reasoning = ""
        stops = token in self.end_tokens and (not self.constraint or self.constraint.may_end)
        if not stops and self._reply:
            text, reasoning = self._reply.add(token)
            stops = self._reply.stopped
        if not stops and self.constraint:
            self.constraint.add(token)
            stops = self.constraint.must_end
        if stops or self.length == self.limit:
            self.finish_reason = "stop" if stops else "length"
            last_text, last_reasoning = self._reply.finish() if self._reply else ("", "")
            text, reasoning = text + last_text, reasoning + last_reasoning
        logprob = None if self.options.logprobs is None else _logprob(token, pick)
        self._deltas.append(Delta(text, reasoning, token, logprob))


def _logprob(token: int, pick: _core.Pick) -> TokenLogprob:
    return TokenLogprob(token, pick.logprob, pick.top)

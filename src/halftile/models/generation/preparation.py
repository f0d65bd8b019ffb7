"""From a prompt and its options to a sequence that the scheduler can run."""

from typing import Any

import numpy as np

from halftile.arrays import Array
from halftile.models.generation.constraints import Grammars
from halftile.models.generation.defaults import GenerationConfig
from halftile.models.generation.options import Options
from halftile.models.generation.prompts import Prompts, is_chat
from halftile.models.generation.reply import Reasoning, Reply, Tools
from halftile.models.generation.request import Caller, Request
from halftile.models.generation.scheduler import Scheduler
from halftile.models.generation.sequence import Sequence
from halftile.models.generation.streaming import CONTEXT, ByteStream, TextStream


class Preparer:
    """It runs on the caller's thread, so that a bad request is refused there, before it queues."""

    def __init__(self, prompts: Prompts, config: GenerationConfig, scheduler: Scheduler) -> None:
        self.grammars = Grammars(prompts.tokenizer, prompts.vocabulary, config.end_tokens)
        self._prompts, self._config, self._scheduler = prompts, config, scheduler

    def to_generate(
        self, prompt: Any, options: Options, caller: Caller, what: str = "the prompt"
    ) -> Sequence:
        prompts = self._prompts
        tokens = prompts.tokens(prompt, options, what)
        if (token := max(options.logit_bias or [0])) >= prompts.vocabulary:
            raise ValueError(
                f"logit_bias has the token {token}, and the model's tokens run from 0 to "
                f"{prompts.vocabulary - 1}"
            )
        reasoning = self._reasoning(tokens) if is_chat(prompt) else None
        tools = Tools(prompts.chat.tool_format(), options.tool_schemas) if options.tools else None
        tools = None if options.tool_choice == "none" else tools

        stop = [] if options.is_constrained else [*self._config.stop_strings, *options.stop_strings]
        if stop:
            prompts.require_tokenizer("a stop string")

        constraint, reply = None, None
        if options.is_constrained:
            prompts.require_tokenizer("a constraint")
            constraint = self.grammars.constraint(options, reasoning, tools)
            reply = Reply(ByteStream(self.grammars.token_bytes), reasoning, tools)
        elif prompts.tokenizer is not None:
            shown = prompts.special_tokens(tools.format.markers) if tools else []
            hidden = prompts.special_numbers.difference(shown) if shown else prompts.special_numbers
            stream = TextStream(prompts.tokenizer, tokens[-CONTEXT:].tolist(), stop, hidden)
            reply = Reply(stream, reasoning, tools)
        return Sequence(
            Request(tokens, caller, self._scheduler.wake),
            caller,
            options,
            limit=self._limit(len(tokens), options.max_new_tokens, what),
            end_tokens=self._config.end_tokens + prompts.stop_tokens(stop),
            suppressed_tokens=self._config.suppressed_tokens,
            reply=reply,
            constraint=constraint,
            first_scored=1 if options.prompt_logprobs else None,
            original_context=self._scheduler.model.original_context,
        )

    def to_score(
        self, prompt: Array, continuation: Array, options: Options, caller: Caller, what: str
    ) -> Sequence:
        """A sequence that gives the log-probabilities of the continuation's tokens."""
        tokens = np.concatenate([prompt, continuation])
        return Sequence(
            Request(self._prompts.checked(tokens, what), caller, self._scheduler.wake),
            caller,
            options,
            limit=self._limit(len(tokens), 0, what),
            end_tokens=[],
            suppressed_tokens=[],
            reply=None,
            constraint=None,
            first_scored=len(prompt),
            original_context=self._scheduler.model.original_context,
        )

    def _limit(self, length: int, new: int | None, what: str) -> int:
        """The most tokens with the answer. The last is never read, so it needs no position."""
        pool, context = self._scheduler.pool, self._prompts.limit
        if new is None:
            limit = max(int(min(context, pool.capacity)), length) + 1
        else:
            limit = min(length + int(new), context + 1)
        if limit - 1 > pool.capacity:
            asked = f", with up to {limit - length:,} new ones" if new else ""
            raise ValueError(
                f"{what} has {length:,} tokens{asked}, and the KV cache of {pool.budget:,} bytes "
                f"holds {pool.capacity:,}"
            )
        pool.require_memory(length, what)
        return limit

    def _reasoning(self, prompt: Array) -> Reasoning | None:
        chat = self._prompts.chat
        if (form := chat.reasoning_format) is None:
            return None
        start, end = map(self._prompts.tokenizer.token_to_id, (form.start, form.end))
        controls = {start, *chat.controls.numbers.values()}
        last = next((token for token in reversed(prompt.tolist()) if token in controls), None)
        return Reasoning(form, start, end, is_open=last == start)

"""One prompt's answer, from its first token to its last."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from halftile.arrays import Array
from halftile.models.generation.options import Options
from halftile.models.generation.streaming import TextStream

FinishReason = Literal["stop", "length"]


@dataclass(frozen=True)
class Generation:
    """What a model wrote after a prompt.

    Attributes
    ----------
    text : str
        The new text, without special tokens and without a stop string. It is empty if the model
        has no tokenizer.
    tokens : list of int
        The new tokens, with the one that ended the answer.
    finish_reason : {"stop", "length"}
        "stop" after an end token or a stop string, and "length" at `max_new_tokens` or at the end
        of the context.
    """

    __module__ = "halftile.models"

    text: str
    tokens: list[int]
    finish_reason: FinishReason


class Answer:
    """An answer in the making. `tokens[:length]` are the prompt and what has followed it."""

    def __init__(
        self,
        prompt: Array,
        options: Options,
        end_tokens: list[int],
        text: TextStream | None,
        context: int,
    ) -> None:
        self.prompt_length = self.length = len(prompt)
        # The last token is never read, so it needs no place in the context.
        self.limit = min(self.length + int(options.max_new_tokens), context + 1)
        self.tokens = prompt
        self.sampling = options.sampling(self.length, end_tokens)
        self.pieces: list[str] = []
        self.finish_reason: FinishReason | None = "length" if self.length == self.limit else None
        self._end_tokens = end_tokens
        self._text = text

    def followed_by(self, more: list[int]) -> Array:
        """The tokens so far and then these, which do not yet count as the answer's."""
        end = self.length + len(more)
        if end > len(self.tokens):
            self.tokens = np.resize(self.tokens, 2 * end)
        self.tokens[self.length : end] = more
        return self.tokens[:end]

    def ends_at(self, token: int) -> bool:
        return token in self._end_tokens

    def add(self, token: int) -> None:
        self.length = len(self.followed_by([token]))
        if self.ends_at(token):
            self.finish_reason = "stop"
        elif self._text:
            self._write(self._text.add(token))
            self.finish_reason = "stop" if self._text.stopped else None
        if self.length == self.limit:
            self.finish_reason = self.finish_reason or "length"
        if self.finish_reason and self._text:
            self._write(self._text.finish())

    def result(self) -> Generation:
        assert self.finish_reason is not None
        new = self.tokens[self.prompt_length : self.length].tolist()
        return Generation("".join(self.pieces), new, self.finish_reason)

    def _write(self, piece: str) -> None:
        if piece:
            self.pieces.append(piece)

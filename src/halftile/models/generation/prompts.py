"""A prompt in any of its three forms, as checked token numbers."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from halftile.arrays import Array, view_of
from halftile.models.errors import require_unicode
from halftile.models.generation.chat import ChatTemplate

Prompt = str | Sequence[Mapping[str, Any]] | Sequence[int] | Array

# Text with more characters than this for each position is refused without being tokenised, which
# takes a second for each few megabytes. The longest tokens in use have 256.
_LONGEST_TOKEN = 256


class Prompts:
    def __init__(self, tokenizer: Any, chat: ChatTemplate, vocabulary: int, limit: int) -> None:
        self.tokenizer, self.chat, self.limit = tokenizer, chat, limit
        self.vocabulary = vocabulary

    def tokens(self, prompt: Prompt, what: str = "the prompt") -> Array:
        if isinstance(prompt, str):
            numbers = self._encode(prompt, what, templated=False) if prompt else []
        elif isinstance(prompt, list | tuple) and any(isinstance(p, Mapping) for p in prompt):
            numbers = self._encode(self.chat.render(prompt), what, templated=True)
        else:
            numbers = prompt
        return self._checked(numbers, what)

    def special_tokens(self, strings: Sequence[str]) -> list[int]:
        """The numbers of those strings that are special tokens, which leave no text."""
        return [self._special[string] for string in strings if string in self._special]

    def stop_tokens(self, stop: Sequence[str]) -> list[int]:
        """Special tokens leave no text, so one that is a stop string has to be an end token."""
        for string in stop:
            inside = next((token for token in self._special if token in string), None)
            if inside and string not in self._special:
                raise ValueError(
                    f"the stop string {string!r:.60} holds the special token {inside!r}, which "
                    "leaves no text to match; give that token alone"
                )
        return self.special_tokens(stop)

    @cached_property
    def _special(self) -> dict[str, int]:
        added = self.tokenizer.get_added_tokens_decoder() if self.tokenizer else {}
        return {t.content: n for n, t in added.items() if t.special and n < self.vocabulary}

    def require_tokenizer(self, what: str) -> None:
        if self.tokenizer is None:
            raise ValueError(f"{what} needs a tokenizer, and this model has no tokenizer.json")

    def _encode(self, text: str, what: str, templated: bool) -> Any:
        self.require_tokenizer("a prompt in words")
        if len(text) > _LONGEST_TOKEN * self.limit:
            raise ValueError(
                f"{what} has {len(text):,} characters, and the model's context holds "
                f"{self.limit:,} tokens"
            )
        require_unicode(text, what)
        # A template writes the special tokens itself. The batch form releases the GIL.
        return self.tokenizer.encode_batch_fast([text], add_special_tokens=not templated)[0].ids

    def _checked(self, numbers: Any, what: str) -> Array:
        tokens = view_of(numbers, "LanguageModel", what)
        if tokens.ndim == 1 and not tokens.size:
            raise ValueError(f"{what} is empty: it has 0 tokens, and needs at least 1")
        whole = tokens.dtype.kind in "iu" or all(type(t) is int for t in tokens.flat)
        if tokens.ndim != 1 or not whole:
            found = f"{tokens.dtype} of shape {tokens.shape}" if tokens.ndim > 1 else repr(numbers)
            raise TypeError(
                f"{what} must be a string, a list of messages or a sequence of token numbers; got "
                f"{found:.80}. generate_batch takes several prompts"
            )
        if len(tokens) > self.limit:
            raise ValueError(
                f"{what} has {len(tokens):,} tokens, and the model's context holds {self.limit:,}"
            )
        if (outside := np.flatnonzero((tokens < 0) | (tokens >= self.vocabulary))).size:
            raise ValueError(
                f"{what} has the token {tokens[outside[0]]} at position {outside[0]}, and the "
                f"model's tokens run from 0 to {self.vocabulary - 1}"
            )
        return tokens.astype(np.int32)

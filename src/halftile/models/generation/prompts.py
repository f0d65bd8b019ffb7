"""A prompt in any of its three forms, as checked token numbers."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from halftile.arrays import Array, view_of
from halftile.models.errors import require_unicode
from halftile.models.generation.chat import ChatTemplate
from halftile.models.generation.messages import is_record
from halftile.models.generation.options import Options

Prompt = str | Sequence[Mapping[str, Any]] | Sequence[int] | Array

# Text with more characters than this for each position is refused without being tokenised, which
# takes a second for each few megabytes. The longest tokens in use have 256.
_LONGEST_TOKEN = 256


def is_chat(prompt: Any) -> bool:
    return isinstance(prompt, list | tuple) and any(map(is_record, [*prompt[:1], *prompt[-1:]]))


class Prompts:
    def __init__(self, tokenizer: Any, chat: ChatTemplate, vocabulary: int, limit: int) -> None:
        self.tokenizer, self.chat, self.limit = tokenizer, chat, limit
        self.vocabulary = vocabulary

    def tokens(self, prompt: Any, options: Options, what: str = "the prompt") -> Array:
        if is_chat(prompt):
            self.require_tokenizer("a prompt in words")
            variables = options.template_options or {}
            text = self.chat.render(prompt, options.tools, variables, _LONGEST_TOKEN * self.limit)
            self._require_short(text, what)
            return self.checked(self.chat.controls.encode(text), what)
        if options.tools or options.template_options:
            name = "tools" if options.tools else "template_options"
            raise ValueError(f"{name} go to the chat template, so {what} must be messages")
        if not isinstance(prompt, str):
            return self.checked(prompt, what)
        numbers = self._encode(prompt, what, add_special_tokens=True) if prompt else []
        # Text from a chat template already begins with the token that the tokenizer adds.
        if numbers and self._start and numbers[:2] == self._start * 2:
            del numbers[0]
        return self.checked(numbers, what)

    def continuation(self, given: Any, what: str) -> Array:
        """The tokens that add just this text to a prompt, or else these token numbers."""
        if not isinstance(given, str):
            return self.checked(given, what)
        numbers = self._encode(given, what, add_special_tokens=False)
        # Some tokenizers put a space before a text, but not before a later line.
        line, both = (self._encode(t, what, add_special_tokens=False) for t in ("\n", f"\n{given}"))
        return self.checked(both[len(line) :] if both[: len(line)] == line else numbers, what)

    def special_tokens(self, strings: Sequence[str]) -> list[int]:
        """The numbers of those strings that are special tokens, which leave no text."""
        return [self.special[string] for string in strings if string in self.special]

    def stop_tokens(self, stop: Sequence[str]) -> list[int]:
        """Special tokens leave no text, so one that is a stop string has to be an end token."""
        for string in stop:
            inside = next((token for token in self.special if token in string), None)
            if inside and string not in self.special:
                raise ValueError(
                    f"the stop string {string!r:.60} holds the special token {inside!r}, which "
                    "leaves no text to match; give that token alone"
                )
        return self.special_tokens(stop)

    @cached_property
    def special(self) -> dict[str, int]:
        """The special tokens' numbers, by their spellings."""
        added = self.tokenizer.get_added_tokens_decoder() if self.tokenizer else {}
        return {t.content: n for n, t in added.items() if t.special and n < self.vocabulary}

    @cached_property
    def special_numbers(self) -> frozenset[int]:
        return frozenset(self.special.values())

    @cached_property
    def _start(self) -> list[int]:
        """The BOS token, if the tokenizer puts one before every text."""
        encoding = self.tokenizer.encode("a")
        return list(encoding.ids[:1]) if encoding.special_tokens_mask[:1] == [1] else []

    def require_tokenizer(self, what: str) -> None:
        if self.tokenizer is None:
            raise ValueError(f"{what} needs a tokenizer, and this model has no tokenizer.json")

    def _encode(self, text: str, what: str, *, add_special_tokens: bool) -> list[int]:
        self.require_tokenizer("a prompt in words")
        self._require_short(text, what)
        require_unicode(text, what)
        # The batch form releases the GIL.
        batch = self.tokenizer.encode_batch_fast([text], add_special_tokens=add_special_tokens)
        return list(batch[0].ids)

    def _require_short(self, text: str, what: str) -> None:
        if len(text) > _LONGEST_TOKEN * self.limit:
            raise ValueError(
                f"{what} has {len(text):,} characters, and the model's context holds "
                f"{self.limit:,} tokens"
            )

    def checked(self, numbers: Any, what: str) -> Array:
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

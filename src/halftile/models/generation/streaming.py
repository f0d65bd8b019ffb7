"""New tokens as text, given out in whole characters and never with part of a stop string."""

import codecs
from collections.abc import Callable, Container, Sequence
from typing import Any

_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"
CONTEXT = 8  # tokens; a character takes four at most


class TextStream:
    """Decodes as the tokenizer does, but for the `hidden` tokens, which leave no text.

    tokenizers' own DecodeStream raises if a stray byte follows a character made of byte tokens.
    """

    def __init__(
        self,
        tokenizer: Any,
        prompt: Sequence[int],
        stop: Sequence[str],
        hidden: Container[int] = (),
    ) -> None:
        self._tokenizer, self._stop, self._hidden = tokenizer, stop, hidden
        self._before = [token for token in prompt[-CONTEXT:] if token not in hidden]
        self._pending: list[int] = []  # tokens that end inside a character
        self._held = ""  # text that may be the start of a stop string
        self.stopped = False

    def add(self, token: int) -> str:
        """The text that this token settles, which may be none."""
        if token in self._hidden:
            return ""
        self._pending.append(token)
        text = self._pending_text()
        if text.endswith(_INCOMPLETE):
            whole = self._held + text.rstrip(_INCOMPLETE)
            if not any(stop in whole for stop in self._stop):
                return ""
        self._before = (self._before + self._pending)[-CONTEXT:]
        self._pending = []
        return self._release(self._held + text)

    def finish(self) -> str:
        """The text that was held back. A character that was cut off is left out."""
        if self.stopped:
            return ""
        text = self._held + self._pending_text().rstrip(_INCOMPLETE)
        self._held, self._pending = "", []
        return text

    def _decode(self, tokens: list[int]) -> str:
        return str(self._tokenizer.decode(tokens, skip_special_tokens=False))

    def _pending_text(self) -> str:
        # Some tokenizers drop the space that begins a text, so tokens are decoded after others.
        for count in range(1, len(self._before) + 1):
            context = self._before[-count:]
            known = self._decode(context)
            if known and _INCOMPLETE not in known:
                text = self._decode(context + self._pending)
                if text.startswith(known):
                    return text[len(known) :]
                break
        return self._decode(self._pending)

    def _release(self, text: str) -> str:
        if starts := [start for stop in self._stop if (start := text.find(stop)) >= 0]:
            self.stopped = True
            return text[: min(starts)]
        doubtful = (i for i in range(len(text)) if any(s.startswith(text[i:]) for s in self._stop))
        settled = next(doubtful, len(text))
        self._held = text[settled:]
        return text[:settled]


class ByteStream:
    """The text of exactly the bytes that a constraint has checked."""

    stopped = False

    def __init__(self, token_bytes: Callable[[int], bytes]) -> None:
        self._token_bytes = token_bytes
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def add(self, token: int) -> str:
        return self._decoder.decode(self._token_bytes(token))

    def finish(self) -> str:
        return ""

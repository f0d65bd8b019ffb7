"""New tokens as text, given out in whole characters and never with part of a stop string."""

from collections.abc import Sequence
from typing import Any

_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"
CONTEXT = 8  # tokens; a character takes four at most


class TextStream:
    def __init__(self, tokenizer: Any, prompt: Sequence[int], stop: Sequence[str]) -> None:
        self._decode = tokenizer.decode
        self._stop = stop
        self._before = list(prompt[-CONTEXT:])
        self._pending: list[int] = []  # tokens that end inside a character
        self._held = ""  # text that may be the start of a stop string
        self.stopped = False

    def add(self, token: int) -> str:
        """The text that this token settles, which may be none."""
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
        return self._held + self._pending_text().rstrip(_INCOMPLETE)

    def _pending_text(self) -> str:
        # Some tokenizers drop the space that begins a text, so tokens are decoded after others.
        for count in range(1, len(self._before) + 1):
            context = self._before[-count:]
            known: str = self._decode(context)
            if known and _INCOMPLETE not in known:
                text: str = self._decode(context + self._pending)
                if text.startswith(known):
                    return text[len(known) :]
                break
        return str(self._decode(self._pending))

    def _release(self, text: str) -> str:
        if starts := [start for stop in self._stop if (start := text.find(stop)) >= 0]:
            self.stopped = True
            return text[: min(starts)]
        doubtful = (i for i in range(len(text)) if any(s.startswith(text[i:]) for s in self._stop))
        settled = next(doubtful, len(text))
        self._held = text[settled:]
        return text[:settled]

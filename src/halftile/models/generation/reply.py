"""Sorting what a model writes into its reasoning, its answer and its calls of tools."""

from collections.abc import Collection
from typing import NamedTuple

from halftile.models.generation.formats import ReasoningFormat, ToolFormat
from halftile.models.generation.results import ToolCall
from halftile.models.generation.streaming import ByteStream, TextStream


class Reasoning(NamedTuple):
    """A format with the numbers of its two tokens, and whether the prompt has begun to reason."""

    format: ReasoningFormat
    start: int
    end: int
    is_open: bool


class Tools(NamedTuple):
    format: ToolFormat
    names: Collection[str]


class Reply:
    """Gives out text and reasoning once they are settled. Calls are known only at the end."""

    def __init__(
        self, stream: TextStream | ByteStream, reasoning: Reasoning | None, tools: Tools | None
    ) -> None:
        self.tool_calls: list[ToolCall] = []
        self._stream, self._reasoning, self._tools = stream, reasoning, tools
        self._is_reasoning = reasoning is not None and reasoning.is_open
        self._has_answered = False
        self._skipped = ""  # the format's text after a marker, as far as it has yet to come
        self._held = ""

    @property
    def stopped(self) -> bool:
        """Whether a stop string has been written."""
        return self._stream.stopped

    def add(self, token: int) -> tuple[str, str]:
        """The text and the reasoning that this token settles."""
        if reasoning := self._reasoning:
            if self._is_reasoning and token == reasoning.end:
                settled = self._sort(self._stream.finish())
                self._is_reasoning, self._reasoning = False, None
                self._held, self._skipped = "", reasoning.format.after_end
                return settled
            if token == reasoning.start and not self._is_reasoning and not self._has_answered:
                self._is_reasoning, self._skipped = True, reasoning.format.after_start
                return "", ""
        return self._sort(self._stream.add(token))

    def finish(self) -> tuple[str, str]:
        """Whatever was held back, less the calls in it."""
        text, reasoning = self._sort(self._stream.finish())
        if self._tools and not self._is_reasoning:
            rest, self.tool_calls = self._tools.format.split(self._held, self._tools.names)
            text += rest.rstrip() if self.tool_calls else rest
        return text, reasoning

    def _sort(self, piece: str) -> tuple[str, str]:
        if self._skipped:
            common = max(n for n in range(len(piece) + 1) if self._skipped.startswith(piece[:n]))
            piece = piece[common:]
            self._skipped = "" if piece else self._skipped[common:]
        text = self._held + piece
        if self._is_reasoning:
            settled = len(text.rstrip())
        else:
            settled = self._before_call(text, self._tools.format) if self._tools else len(text)
            self._has_answered |= bool(text[:settled].strip())
        self._held = text[settled:]
        return ("", text[:settled]) if self._is_reasoning else (text[:settled], "")

    def _calls_come_first(self, form: ToolFormat) -> bool:
        """Whether a call can only begin the reply. In a constrained answer, a marker is text."""
        return not form.start or isinstance(self._stream, ByteStream)

    def _before_call(self, text: str, form: ToolFormat) -> int:
        """How much of the text can be no part of a call, or of the white space before one."""
        start = form.start or "{"
        if self._calls_come_first(form):
            may_be_call = not self._has_answered and start.startswith(text.lstrip()[: len(start)])
            return 0 if may_be_call else len(text)
        found = text.find(start)
        if found < 0:
            ends = range(max(len(text) - len(start), 0), len(text) + 1)
            found = next(i for i in ends if start.startswith(text[i:]))
        return len(text[:found].rstrip())

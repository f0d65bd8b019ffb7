"""How each family of models writes its reasoning and its calls of tools."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from halftile.models.generation.results import ToolCall


@dataclass(frozen=True)
class ReasoningFormat:
    """Reasoning lies between two tokens, each of which is followed by a fixed text."""

    start: str
    after_start: str
    end: str
    after_end: str


REASONING_FORMATS = (
    ReasoningFormat("<think>", "\n", "</think>", "\n\n"),  # Qwen3, SmolLM3, DeepSeek-R1
    ReasoningFormat("<|channel>", "thought\n", "<channel|>", ""),  # Gemma 4
)


@dataclass(frozen=True)
class ToolFormat:
    """A call is `start`, a name with arguments, and `end`.

    Attributes
    ----------
    sign : str
        Text by which the family's chat template is known.
    start, end : str
        If they are empty, a call is the whole answer.
    key : str
        Where a call is a JSON object, the key of its arguments.
    quote : str
        Where a call is Gemma's ``call:name{key:value}``, the token on each side of a string.
    padding : str
        What the model writes inside `start` and `end`.
    """

    sign: str
    start: str
    end: str
    key: str = ""
    quote: str = ""
    padding: str = ""

    @property
    def markers(self) -> list[str]:
        return [marker for marker in (self.start, self.end, self.quote) if marker]

    def around_arguments(self, name: str) -> tuple[str, str]:
        """What stands between `start` and a call's arguments, and between them and `end`."""
        if self.quote:
            return f"call:{name}", ""
        quoted = json.dumps(name, ensure_ascii=False)
        return f'{self.padding}{{"name": {quoted}, "{self.key}": ', f"}}{self.padding}"

    def write(self, name: str, arguments: Any) -> str:
        before, after = self.around_arguments(name)
        return f"{self.start}{before}{json.dumps(arguments, ensure_ascii=False)}{after}{self.end}"

    def split(self, text: str, names: Collection[str]) -> tuple[str, list[ToolCall]]:
        """The text outside calls, and the calls. What is not a whole call of a tool stays text."""
        outside, calls, position = "", [], 0
        while (start := text.find(self.start, position)) >= 0:
            try:
                call, end = self._read_call(text, start + len(self.start))
            except (ValueError, RecursionError):
                break
            if call.name not in names:
                break
            outside += text[position:start]
            calls.append(call)
            position = end
        return outside + text[position:], calls

    def _read_call(self, text: str, position: int) -> tuple[ToolCall, int]:
        reader = _Reader(text, position, self.quote)
        if self.quote:
            name, arguments = reader.take(r"call:([^{\s]+)")[1], reader.value()
        elif isinstance(call := reader.json(), dict):
            name, arguments = call.get("name"), call.get(self.key, call.get("arguments"))
        else:
            raise ValueError("a call must be an object")
        if not isinstance(name, str) or not isinstance(arguments, dict):
            raise ValueError("a call must have a name and arguments")
        reader.take(re.escape(self.end) or ";?")  # Llama puts semicolons between calls
        return ToolCall(name, arguments), reader.position


TOOL_FORMATS = (
    ToolFormat("<|tool_call>", "<|tool_call>", "<tool_call|>", quote='<|"|>'),  # Gemma 4
    ToolFormat(  # FunctionGemma
        "<start_function_call>", "<start_function_call>", "<end_function_call>", quote="<escape>"
    ),
    ToolFormat("<tool_call>", "<tool_call>", "</tool_call>", key="arguments", padding="\n"),  # Qwen
    ToolFormat("<|start_header_id|>", "", "", key="parameters"),  # Llama 3.1 and later
)

# A model writes these itself, so in an assistant's message they are tokens and not text.
ASSISTANT_MARKERS = (
    *(marker for each in REASONING_FORMATS for marker in (each.start, each.end)),
    *(marker for each in TOOL_FORMATS for marker in each.markers),
)


def tool_format_of(template: str) -> ToolFormat | None:
    found = (each for each in TOOL_FORMATS if each.sign in template)
    return next(found, None) if "tools" in template else None


class _Reader:
    """Reads JSON, and Gemma's form of it, with bare keys and strings between `quote` tokens."""

    def __init__(self, text: str, position: int, quote: str) -> None:
        self._text, self.position, self._quote = text, position, re.escape(quote)

    def accept(self, pattern: str) -> re.Match[str] | None:
        match = re.compile(rf"\s*(?:{pattern})", re.DOTALL).match(self._text, self.position)
        self.position = match.end() if match else self.position
        return match

    def take(self, pattern: str) -> re.Match[str]:
        if not (match := self.accept(pattern)):
            raise ValueError(f"expected {pattern}")
        return match

    def json(self) -> Any:
        self.take("")
        value, self.position = json.JSONDecoder().raw_decode(self._text, self.position)
        return value

    def value(self) -> Any:
        if match := self.accept(f"{self._quote}(.*?){self._quote}"):
            return match[1]
        if self.accept(r"\["):
            return self._items(self.value, r"\]")
        if self.accept(r"\{"):
            return dict(self._items(self._pair, r"\}"))
        return self.json()

    def _pair(self) -> tuple[str, Any]:
        bare = self.accept(r'[^\s"<:{}\[\],][^:{}]*')
        key = bare[0].strip() if bare else str(self.value())
        self.take(":")
        return key, self.value()

    def _items(self, read: Any, end: str) -> list[Any]:
        items: list[Any] = []
        while not self.accept(end):
            if items:
                self.take(",")
            items.append(read())
        return items

"""Messages as tokens, through a checkpoint's chat template."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from halftile.extras import import_extra
from halftile.models.checkpoint import Checkpoint
from halftile.models.checkpoint.fields import Fields
from halftile.models.checkpoint.tokenizer import named_tokens, token_text
from halftile.models.errors import CheckpointError, require_unicode
from halftile.models.generation.control_tokens import ControlTokens
from halftile.models.generation.formats import (
    ASSISTANT_MARKERS,
    REASONING_FORMATS,
    ReasoningFormat,
    ToolFormat,
    tool_format_of,
)
from halftile.models.generation.messages import checked_message, plain

# Marks where a begun answer ends. Its space shows whether the template trims the content.
_CONTINUE = "HALFTILE_CONTINUES_HERE "
_STAND_IN = 7_305_918_264_000_000  # a number that no message is likely to hold


class ChatTemplate:
    """The files are read at once, and a template is compiled when it is first used."""

    def __init__(self, checkpoint: Checkpoint, settings: Fields, tokenizer: Any) -> None:
        self._name, self._tokenizer = checkpoint.name, tokenizer
        self.named_tokens = {name: token_text(t) for name, t in named_tokens(settings).items()}
        source = checkpoint.text("chat_template.jinja") or settings.get("chat_template")
        tool_source = None
        if isinstance(source, list):
            named = {str(t.get("name")): t.get("template") for t in source if isinstance(t, dict)}
            source, tool_source = named.get("default"), named.get("tool_use")
        if not isinstance(source, str | None) or not isinstance(tool_source, str | None):
            settings.invalid("chat_template", "text")
        self.source: str | None = source
        self._tool_source: str = tool_source or source or ""
        self._compiled: dict[str, Any] = {}

    @cached_property
    def controls(self) -> ControlTokens:
        return ControlTokens(self._tokenizer, f"{self.source}\0{self._tool_source}")

    @cached_property
    def reasoning_format(self) -> ReasoningFormat | None:
        numbers, source = self.controls.numbers, self.source or ""
        known = (f for f in REASONING_FORMATS if f.end in source and f.end in numbers)
        return next((f for f in known if self._tokenizer.token_to_id(f.start) is not None), None)

    def tool_format(self) -> ToolFormat:
        if (found := tool_format_of(self._tool_source)) is None:
            raise ValueError(
                f"the chat template of {self._name} takes no tools, or not in the format of Qwen, "
                "Llama 3 or Gemma"
            )
        return found

    def render(
        self,
        messages: Sequence[Any],
        tools: Sequence[Any] | None,
        options: Mapping[str, Any],
        most_characters: int,
    ) -> str:
        """The conversation up to where the model goes on, for `controls.encode`."""
        source = self._tool_source if tools else self.source
        if not source:
            raise ValueError(f"{self._name} has no chat template; give the prompt as a string")
        characters = 0

        def escaped(value: Any, allowed: Sequence[str] = ()) -> Any:
            def escape(text: str) -> str:
                nonlocal characters
                characters += self.controls.escaped_length(text)
                if characters > most_characters:
                    raise ValueError(
                        f"the messages have more than {most_characters:,} characters, which the "
                        "model's context cannot hold"
                    )
                require_unicode(text, "a message")
                return self.controls.escape(text, allowed)

            return plain(value, escape)

        def escaped_message(message: dict[str, Any]) -> Any:
            allowed = ASSISTANT_MARKERS if message["role"] == "assistant" else ()
            return {
                escaped(key): escaped(value, allowed if key == "content" else ())
                for key, value in message.items()
            }

        try:
            chat = [escaped_message(checked_message(m, i)) for i, m in enumerate(messages)]
            given = {**escaped(options), "messages": chat, "tools": escaped(tools or None)}
        except RecursionError:
            raise ValueError("the messages are nested too deeply") from None
        if "tool_calls" not in source and (form := tool_format_of(source)) and form.key:
            for message in chat:  # SmolLM3's template expects past calls in the content
                message["content"] = _with_calls(message, form)
        begun = chat[-1]["role"] == "assistant" and not chat[-1].get("tool_calls")
        if begun:
            chat[-1]["content"] += _CONTINUE
        defaults = {**self.named_tokens, "documents": None, "add_generation_prompt": not begun}
        for message in self._unwritten_results(source, defaults | given):
            message["content"] = json.dumps(message["content"], ensure_ascii=False)
        text = self._run(source, defaults | given)
        return self._left_open(text) if begun else text

    def _unwritten_results(self, source: str, variables: dict[str, Any]) -> list[dict[str, Any]]:
        """The messages whose content is data that the template would leave out, or fail on.

        It is tried on stand-ins of the same types, each of which holds a number of its own.
        """
        chat, results = list(variables["messages"]), {}
        for index, message in enumerate(chat):
            if not isinstance(content := message["content"], str):
                results[number := _STAND_IN + index] = message
                stand_ins: dict[type, Any] = {dict: {"value": number}, list: [{"value": number}]}
                chat[index] = message | {"content": stand_ins.get(type(content), number)}
        if not results:
            return []
        try:
            text = self._run(source, variables | {"messages": chat})
        except ValueError:
            text = ""
        written = set(re.findall(r"\d+", text))
        return [message for number, message in results.items() if str(number) not in written]

    def _left_open(self, text: str) -> str:
        before, found, after = text.rpartition(_CONTINUE.rstrip())
        if not found:
            raise ValueError(
                f"the chat template of {self._name} leaves out the assistant's last message, so it "
                "cannot be continued"
            )
        return before if after.startswith(" ") else before.rstrip()

    def _run(self, source: str, variables: dict[str, Any]) -> str:
        import_extra("jinja2", "models", "halftile.models")
        from halftile.models.generation import sandbox

        what = f"the chat template of {self._name}"
        if source not in self._compiled:
            try:
                self._compiled[source] = sandbox.compile_template(source)
            except (sandbox.TemplateError, SyntaxError, RecursionError) as error:
                raise CheckpointError(f"{what} is not valid Jinja: {error}") from error
        try:
            return sandbox.render(self._compiled[source], variables)
        except sandbox.LimitError as error:
            raise CheckpointError(f"{what} {error}, which is the limit") from None
        except Exception as error:  # A template is a program, and can fail in any way.
            reason = self.controls.unescape(str(error))
            raise ValueError(f"{what} refused these messages: {reason}") from None


def _with_calls(message: dict[str, Any], form: ToolFormat) -> Any:
    """A message's content, followed by its calls as the model wrote them."""
    if "tool_calls" not in message:
        return message["content"]
    try:
        functions = [call["function"] for call in message["tool_calls"]]
        calls = [form.write(each["name"], each.get("arguments", {})) for each in functions]
    except (KeyError, TypeError):
        raise TypeError("each of a message's tool_calls must have a function's name") from None
    return "\n".join(filter(None, [message["content"], *calls]))

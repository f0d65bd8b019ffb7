"""Messages as tokens, through a checkpoint's chat template."""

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
    TOOL_FORMATS,
    ReasoningFormat,
    ToolFormat,
)
from halftile.models.generation.messages import checked_message, plain

# Marks where a begun answer ends. Its space shows whether the template trims the content.
_CONTINUE = "HALFTILE_CONTINUES_HERE "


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
        source = self._tool_source
        found = next((f for f in TOOL_FORMATS if f.sign in source), None)
        if found is None or "tools" not in source:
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
                if (characters := characters + len(text)) > most_characters:
                    raise ValueError(
                        f"the messages have more than {most_characters:,} characters, which the "
                        "model's context cannot hold"
                    )
                require_unicode(text, "a message")
                return self.controls.escape(text, allowed)

            return plain(value, escape)

        try:
            chat = [checked_message(message, i) for i, message in enumerate(messages)]
            chat = [escaped(m, ASSISTANT_MARKERS if m["role"] == "assistant" else ()) for m in chat]
            given = {**escaped(options), "messages": chat, "tools": escaped(tools or None)}
        except RecursionError:
            raise ValueError("the messages are nested too deeply") from None
        begun = chat[-1]["role"] == "assistant" and not chat[-1].get("tool_calls")
        if begun:
            chat[-1]["content"] = chat[-1].get("content", "") + _CONTINUE
        defaults = {**self.named_tokens, "documents": None, "add_generation_prompt": not begun}
        text = self._run(source, defaults | given)
        return self._left_open(text) if begun else text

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

"""Messages as text, through a checkpoint's chat template, which runs in Jinja's sandbox."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

from halftile.extras import import_extra
from halftile.models.checkpoint import Checkpoint
from halftile.models.checkpoint.fields import Fields
from halftile.models.checkpoint.tokenizer import ROLES, token_text
from halftile.models.errors import CheckpointError


class ChatTemplate:
    """The files are read at once, and the template is compiled when it is first used."""

    def __init__(self, checkpoint: Checkpoint, settings: Fields) -> None:
        self._name = checkpoint.name
        texts = {role: token_text(settings.get(role)) for role in ROLES}
        self._tokens = {role: text for role, text in texts.items() if text is not None}
        source = checkpoint.text("chat_template.jinja") or settings.get("chat_template")
        if isinstance(source, list):
            named = (item for item in source if isinstance(item, dict))
            source = next((t.get("template") for t in named if t.get("name") == "default"), None)
        if source is not None and not isinstance(source, str):
            settings.invalid("chat_template", "text")
        self.source: str | None = source
        self._compiled: Any = None

    @property
    def end_strings(self) -> list[str]:
        """The tokenizer's own end token, if it names one."""
        return [self._tokens["eos_token"]] if "eos_token" in self._tokens else []

    def render(self, messages: Sequence[Any]) -> str:
        """The conversation as the model was trained to see it, up to the start of its answer."""
        if self.source is None:
            raise ValueError(f"{self._name} has no chat template; give the prompt as a string")
        checked = [_checked(message, i) for i, message in enumerate(messages)]
        self._compiled = self._compiled or self._compile(self.source)
        try:
            text: str = self._compiled.render(
                messages=checked,
                add_generation_prompt=True,
                tools=None,
                documents=None,
                **self._tokens,
            )
        except Exception as error:  # A template is a program, and can fail in any way.
            raise ValueError(
                f"the chat template of {self._name} refused these messages: {error}"
            ) from error
        return text

    def _compile(self, source: str) -> Any:
        jinja, sandbox = (
            import_extra("jinja2", "models", "halftile.models"),
            import_extra("jinja2.sandbox", "models", "halftile.models"),
        )

        def skip_tag(_: Any, parser: Any) -> Any:
            next(parser.stream)
            return parser.parse_statements(("name:endgeneration",), drop_needle=True)

        # {% generation %} marks the assistant's words for training, and changes no text.
        members = {"tags": {"generation"}, "parse": skip_tag}
        generation = type(
            "Generation",
            (import_extra("jinja2.ext", "models", "halftile.models").Extension,),
            members,
        )
        environment = sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", generation]
        )
        environment.filters["tojson"] = _to_json
        environment.globals.update(raise_exception=_refuse, strftime_now=_now)
        try:
            return environment.from_string(source)
        except jinja.TemplateError as error:
            raise CheckpointError(
                f"the chat template of {self._name} is not valid Jinja: {error}"
            ) from error


def _checked(message: Any, index: int) -> dict[str, Any]:
    if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
        raise TypeError(
            f"message {index} must be a dict with a 'role' and a 'content'; got {message!r:.80}"
        )
    content = message.get("content")
    if isinstance(content, list) and all(_is_text(part) for part in content):
        content = "".join(part["text"] for part in content)
    if not isinstance(content, str) and not (content is None and message.get("tool_calls")):
        raise TypeError(f"the content of message {index} must be text; got {content!r:.80}")
    return {**message, "content": content}


def _is_text(part: Any) -> bool:
    return isinstance(part, Mapping) and isinstance(part.get("text"), str)


def _to_json(value: Any, **options: Any) -> str:
    """Jinja's own filter would escape HTML."""
    return json.dumps(value, **{"ensure_ascii": False, **options})


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)


def _now(pattern: str) -> str:
    return datetime.now().strftime(pattern)

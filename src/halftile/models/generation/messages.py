"""A caller's messages as the plain data that a chat template gets in transformers."""

import contextlib
import dataclasses
import json
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")


def is_record(value: Any) -> bool:
    """Whether it is a dict, a dataclass or a pydantic model, as OpenAI's client returns."""
    has_fields = dataclasses.is_dataclass(value) or hasattr(value, "model_dump")
    return isinstance(value, Mapping) or (has_fields and not isinstance(value, type))


def plain(value: Any, change: Callable[[str], str] = str.__str__) -> Any:
    """A copy made of JSON's types, with `change` applied to each string."""
    if isinstance(value, str):
        return change(value)
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, np.generic):
        return plain(value.item(), change)
    if isinstance(value, list | tuple):
        return [plain(item, change) for item in value]
    if isinstance(value, Mapping):
        return {plain(key, change): plain(item, change) for key, item in value.items()}
    if not is_record(value):
        raise TypeError(f"a chat template takes only what JSON can hold; got {value!r:.80}")
    fields = dataclasses.asdict(value) if dataclasses.is_dataclass(value) else value.model_dump()  # type: ignore[arg-type]
    return plain(fields, change)


def checked_message(given: Any, index: int) -> dict[str, Any]:
    """The message without the keys that are None, and with its parts of text joined."""
    fields = plain(given) if is_record(given) else {}
    message = {key: value for key, value in fields.items() if value is not None}
    role, content = message.get("role"), message.get("content")
    if not isinstance(role, str):
        raise TypeError(
            f"message {index} must be a dict with a 'role' and a 'content'; got {given!r:.80}"
        )
    if re.search(r"[<>|\[\]\n]", role):  # some templates build a control token around the role
        raise ValueError(f"the role of message {index} must be a plain name; got {role!r:.80}")

    is_result = role in ("tool", "ipython")  # which may be any data
    if isinstance(content, list) and _are_text_parts(content, strictly=is_result):
        message["content"] = content = "".join(part["text"] for part in content)
    reasoning = next((message[key] for key in _REASONING_KEYS if key in message), None)
    if reasoning is not None:
        message = {"thinking": reasoning, **message, "reasoning_content": reasoning}
    if calls := message.pop("tool_calls", None):  # some templates look only for the key
        message["tool_calls"] = list(map(_usual_call, calls)) if isinstance(calls, list) else calls
    may_lack = content is None and (calls or reasoning)
    if not (isinstance(content, str) or may_lack or (is_result and content is not None)):
        raise TypeError(f"the content of message {index} must be text; got {content!r:.80}")
    message.setdefault("content", "")  # Qwen3's template fails without any
    return message


def _usual_call(call: Any) -> Any:
    """A `ToolCall`, or OpenAI's call with its arguments as JSON text, in transformers' form."""
    if not isinstance(call, dict):
        return call
    if "function" not in call and "name" in call:
        function = {key: call[key] for key in ("name", "arguments") if key in call}
        call = call | {"type": "function", "function": function}
    function = call.get("function", {})
    if isinstance(function, dict) and isinstance(function.get("arguments"), str):
        with contextlib.suppress(ValueError):
            if isinstance(arguments := json.loads(function["arguments"]), dict):
                function["arguments"] = arguments
    return call


def _are_text_parts(parts: list[Any], strictly: bool) -> bool:
    if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in parts):
        return False
    return not strictly or {part.get("type") for part in parts} == {"text"}

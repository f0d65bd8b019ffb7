"""The options of a generation, checked once for all its prompts."""

import json
import math
import numbers
import secrets
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from halftile import _core
from halftile.models.errors import require_unicode
from halftile.models.generation.messages import plain

MOST_LOGPROBS = 100
_LARGEST = 2**31 - 1
_LARGEST_CHANGE = 1e6  # of a logit, so that logits stay finite


@dataclass
class Options:
    """The arguments of `LanguageModel.generate`, which describes them.

    Attributes
    ----------
    stop_strings : tuple of str
    tool_schemas : dict of str to dict
        The schema of each tool's arguments, by its name.
    required_tools : tuple of str
        The tools of which the answer must call one, if it must.
    """

    max_new_tokens: int | None = 256
    min_new_tokens: int = 0
    temperature: float = 0.0
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    logit_bias: Mapping[int, float] | None = None
    seed: int | None = None
    stop: str | Iterable[str] | None = ()
    schema: Any = None
    choices: Iterable[str] | None = None
    regex: str | None = None
    logprobs: int | None = None
    prompt_logprobs: bool = False
    tools: Sequence[Any] | None = None
    tool_choice: str | Mapping[str, Any] = "auto"
    template_options: Mapping[str, Any] | None = None
    prefix_key: Hashable = None
    speculate: bool = True

    def __post_init__(self) -> None:
        self._check_lengths()
        self._check_sampling()
        for name in ("prompt_logprobs", "speculate"):
            if not isinstance(value := getattr(self, name), bool | np.bool_):
                raise TypeError(f"{name} must be True or False; got {value!r}")
        if self.logprobs is not None:
            require_count("logprobs", self.logprobs, MOST_LOGPROBS)
        if not isinstance(self.prefix_key, Hashable):
            raise TypeError(f"prefix_key must be hashable; got {self.prefix_key!r:.80}")
        self.stop_strings = _strings("stop", () if self.stop is None else self.stop)
        if "" in self.stop_strings:
            raise ValueError("stop has an empty string, which would end every answer at once")
        self._check_chat()
        self._check_constraint()

    @property
    def is_constrained(self) -> bool:
        return bool(self._constraints() or self.required_tools)

    def sampling(
        self, prompt_length: int, end_tokens: Sequence[int], suppressed_tokens: Sequence[int] = ()
    ) -> _core.Sampling:
        """What the core needs for one prompt. Without a seed, each prompt gets one of its own."""
        biases = {**(self.logit_bias or {}), **dict.fromkeys(suppressed_tokens, -math.inf)}
        return _core.Sampling(
            temperature=float(self.temperature),
            top_k=min(int(self.top_k or 0), _LARGEST),
            top_p=float(self.top_p or 1),
            min_p=float(self.min_p or 0),
            repetition_penalty=float(self.repetition_penalty),
            presence_penalty=float(self.presence_penalty),
            frequency_penalty=float(self.frequency_penalty),
            logit_bias=[(int(token), float(bias)) for token, bias in biases.items()],
            seed=secrets.randbits(64) if self.seed is None else int(self.seed),
            prompt_length=prompt_length,
            min_new_tokens=min(int(self.min_new_tokens), _LARGEST),
            end_tokens=end_tokens,
        )

    def _check_lengths(self) -> None:
        require_count("min_new_tokens", self.min_new_tokens)
        if self.max_new_tokens is None:
            return
        require_count("max_new_tokens", self.max_new_tokens)
        if self.min_new_tokens > self.max_new_tokens:
            raise ValueError(
                f"min_new_tokens is {self.min_new_tokens}, which is more than max_new_tokens, "
                f"{self.max_new_tokens}"
            )

    def _check_sampling(self) -> None:
        if not 0 <= _real("temperature", self.temperature) < math.inf:
            raise ValueError(f"temperature must be finite and at least 0; got {self.temperature}")
        if self.top_k is not None:
            require_count("top_k", self.top_k)
        if self.top_p is not None and not 0 < _real("top_p", self.top_p) <= 1:
            raise ValueError(f"top_p must be above 0 and at most 1; got {self.top_p}")
        if self.min_p is not None:
            _require_between("min_p", self.min_p, 0, 1)
        _require_between("repetition_penalty", self.repetition_penalty, 1e-6, 1e6)
        for name in ("presence_penalty", "frequency_penalty"):
            _require_between(name, getattr(self, name), -_LARGEST_CHANGE, _LARGEST_CHANGE)
        if not isinstance(self.logit_bias, Mapping | None):
            raise TypeError(f"logit_bias must map tokens to numbers; got {self.logit_bias!r:.80}")
        for token, bias in (self.logit_bias or {}).items():
            require_count("a token in logit_bias", token)
            _require_between("a value in logit_bias", bias, -_LARGEST_CHANGE, _LARGEST_CHANGE)
        if self.seed is not None:
            require_count("seed", self.seed)
            if self.seed >= 2**64:
                raise ValueError(f"seed must be below 2**64; got {self.seed}")

    def _check_chat(self) -> None:
        given = {} if self.template_options is None else self.template_options
        if not isinstance(given, Mapping) or not all(isinstance(key, str) for key in given):
            raise TypeError(f"template_options must map names to values; got {given!r:.80}")
        if reserved := sorted({"messages", "tools"} & set(given)):
            raise ValueError(f"template_options cannot set {reserved[0]}, which is an argument")
        if not isinstance(self.tools, list | tuple | None):
            raise TypeError(f"tools must be a list of JSON schemas; got {self.tools!r:.80}")
        self.tool_schemas = dict(map(_tool_schema, self.tools or ()))
        if len(self.tool_schemas) < len(self.tools or ()):
            raise ValueError("tools has two tools with one name")

        choice = self.tool_choice
        self.required_tools: tuple[str, ...] = ()
        if isinstance(choice, Mapping):
            name = _function_of(choice).get("name")
            if not isinstance(name, str) or name not in self.tool_schemas:
                raise ValueError(f"tool_choice names {name!r:.80}, which is not one of the tools")
            self.required_tools = (name,)
        elif choice == "required":
            self.required_tools = tuple(self.tool_schemas)
            if not self.required_tools:
                raise ValueError("tool_choice is 'required', and there are no tools")
        elif choice not in ("auto", "none"):
            raise ValueError(
                f"tool_choice must be 'auto', 'none', 'required' or a dict with a tool's 'name'; "
                f"got {choice!r:.80}"
            )

    def _constraints(self) -> list[str]:
        return [name for name in ("schema", "choices", "regex") if getattr(self, name) is not None]

    def _check_constraint(self) -> None:
        if len(given := self._constraints()) > 1:
            raise ValueError(f"give only one of schema, choices and regex; got {', '.join(given)}")
        if self.schema is not None:
            from_pydantic = getattr(self.schema, "model_json_schema", None)
            self.schema = _json_object("schema", from_pydantic() if from_pydantic else self.schema)
        if self.choices is not None:
            if isinstance(self.choices, str):
                raise TypeError(f"choices must be a list of strings; got {self.choices!r:.80}")
            self.choices = _strings("choices", self.choices)
            if not self.choices:
                raise ValueError("choices is empty, so no answer would fit")
        if not isinstance(self.regex, str | None):
            raise TypeError(f"regex must be a string; got {self.regex!r:.80}")
        require_unicode(self.regex or "", "regex")
        if self.is_constrained and (self.stop_strings or self.min_new_tokens):
            name = "stop" if self.stop_strings else "min_new_tokens"
            raise ValueError(
                f"{name} cannot be used with {given[0] if given else 'a required tool call'}, "
                "which decides where the answer ends"
            )


def _function_of(tool: Mapping[str, Any]) -> Mapping[str, Any]:
    """OpenAI wraps a function's fields as {"type": "function", "function": {...}}."""
    return inner if isinstance(inner := tool.get("function"), Mapping) else tool


def _tool_schema(tool: Any) -> tuple[str, dict[str, Any]]:
    function = _function_of(_json_object("each of tools", tool))
    if not isinstance(name := function.get("name"), str) or not name:
        raise ValueError(f"each of tools must have a name; got {tool!r:.80}")
    schema = function.get("parameters") or {"additionalProperties": False}
    return name, _json_object(f"the parameters of {name} in tools", schema) | {"type": "object"}


def _json_object(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise TypeError(f"{name} must be a JSON schema, as a dict; got {value!r:.80}")
    try:
        return dict(json.loads(json.dumps(plain(value), allow_nan=False)))
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"{name} is not JSON: {error}") from None


def require_count(name: str, value: Any, most: float = math.inf) -> None:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool):
        raise TypeError(f"{name} must be a whole number; got {value!r}")
    if int(value) < 0:
        raise ValueError(f"{name} must be at least 0; got {value}")
    if int(value) > most:
        raise ValueError(f"{name} must be at most {most}; got {value}")


def _require_between(name: str, value: Any, least: float, most: float) -> None:
    if not least <= _real(name, value) <= most:
        raise ValueError(f"{name} must be from {least:g} to {most:g}; got {value}")


def _real(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or isinstance(value, bool):
        raise TypeError(f"{name} must be a number; got {value!r}")
    return float(value)


def _strings(name: str, given: Any) -> tuple[str, ...]:
    several = isinstance(given, Iterable) and not isinstance(given, str)
    strings = tuple(given) if several else (given,)
    if not all(isinstance(string, str) for string in strings):
        raise TypeError(f"{name} must be a string or several strings; got {given!r:.80}")
    require_unicode("".join(strings), name)
    return strings

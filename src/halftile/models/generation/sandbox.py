"""Jinja as transformers sets it up for chat templates, with limits on work and output.

Jinja's sandbox keeps a template away from Python's internals, but lets it run for ever and fill the
memory. Here every loop, call and new value is counted, and what could be huge is sized beforehand.
"""

import functools
import json
import re
from collections.abc import Callable, Iterable, Sized
from contextvars import ContextVar
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

__all__ = ["LimitError", "TemplateError", "compile_template", "render"]

MOST_STEPS = 5_000_000  # a step is a turn of a loop, and all of them take about a second
MOST_CHARACTERS = 2**24  # in the output, or in any value on the way to it
_STEPS_IN_A_CALL = 10
_CHARACTERS_IN_A_STEP = 256
_MOST_BITS = 4096  # in a number

_steps: ContextVar[int] = ContextVar("halftile_template_steps")


class LimitError(Exception):
    """The message completes a sentence about the template."""


def compile_template(source: str) -> Template:
    _steps.set(0)  # Jinja evaluates constants as it compiles
    environment = _Environment()
    tree = _Counting().visit(environment.parse(source))
    return environment.from_string(tree.set_environment(environment))


def render(template: Template, variables: dict[str, Any]) -> str:
    _steps.set(0)
    return template.render(variables)


def _spend(steps: int, characters: int = 0) -> None:
    if characters > MOST_CHARACTERS:
        raise LimitError(f"writes more than {MOST_CHARACTERS:,} characters")
    _steps.set(total := _steps.get() + steps + characters // _CHARACTERS_IN_A_STEP)
    if total > MOST_STEPS:
        raise LimitError(f"takes more than {MOST_STEPS:,} steps")


def _size(value: Any) -> int:
    """About the length of a value as text."""
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list | tuple):
        _spend(2 * len(value))
        return sum(map(_size, value)) + len(value)
    return len(value) if isinstance(value, str) else 1


def _counted_value(value: Any) -> Any:
    _spend(1, _size(value))
    return value


def _counted_loop(items: Iterable[Any]) -> Iterable[Any]:
    items = items if isinstance(items, Sized) else list(items)
    _spend(len(items))
    return items


def _growth(name: str, arguments: list[Any]) -> int:
    """A bound on what a method or filter adds, if it can add far more than it is given."""
    texts = [argument for argument in arguments if isinstance(argument, str)]
    number = max((argument for argument in arguments if isinstance(argument, int)), default=0)
    match name, texts:
        case "replace", [text, old, new]:
            return text.count(old) * len(new)
        case "join", [_, *_]:
            counts = [len(argument) for argument in arguments if isinstance(argument, Sized)]
            return counts[0] * counts[1] if len(counts) > 1 else 0
        case "indent" | "expandtabs", [text, *rest]:
            return (text.count("\n") + text.count("\t") + 1) * max([number, *map(len, rest)])
        case "format", [text, *_]:
            return max([number, *map(int, re.findall(r"[%:][^\s\d]{0,3}(\d+)", text))])
        case "center" | "ljust" | "rjust" | "zfill" | "batch" | "slice" | "tojson", _:
            return number
    return 0


def _counted_call(name: str, function: Callable[[], Any], arguments: list[Any]) -> Any:
    _spend(_STEPS_IN_A_CALL, max(_growth(name, arguments), 0))
    result = function()
    _spend(len(result) if isinstance(result, list) else 0, len(result) if _is_text(result) else 0)
    return result


def _is_text(value: Any) -> bool:
    return isinstance(value, str | bytes)


def _counted_filter(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def counted(*args: Any, **kwargs: Any) -> Any:
        return _counted_call(name, lambda: function(*args, **kwargs), [*args, *kwargs.values()])

    return counted


class _Counting(NodeTransformer):
    """Passes what the environment has no hook for through a filter that counts it."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        node = super().generic_visit(node)
        if isinstance(node, nodes.For):
            node.iter = self._through("_counted_loop", node.iter)
        builds = isinstance(node, nodes.Concat | nodes.List | nodes.Dict | nodes.Tuple)
        if builds and getattr(node, "ctx", "load") == "load":
            return self._through("_counted_value", node)
        return node

    def _through(self, name: str, node: nodes.Node) -> nodes.Node:
        return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


class _GenerationTag(Extension):
    """{% generation %} marks the assistant's words for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class _Environment(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"+", "*", "**", "%"})

    def __init__(self) -> None:
        extensions = ["jinja2.ext.loopcontrols", _GenerationTag]
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=extensions)
        filters = self.filters | {"tojson": _to_json}
        self.filters = {name: _counted_filter(name, each) for name, each in filters.items()}
        self.filters.update(_counted_loop=_counted_loop, _counted_value=_counted_value)
        self.globals.update(raise_exception=_refuse, strftime_now=_now)
        del self.globals["lipsum"]

    def concat(self, pieces: Iterable[str]) -> str:
        kept, length = [], 0
        for piece in pieces:
            kept.append(piece)
            if (length := length + len(piece)) > MOST_CHARACTERS:
                break
        _spend(1, length)
        return "".join(kept)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        method = getattr(function, "__wrapped__", function)  # the sandbox wraps str.format
        arguments = [getattr(method, "__self__", None), *args, *kwargs.values()]
        call = functools.partial(super().call, context, function, *args, **kwargs)
        return _counted_call(getattr(method, "__name__", ""), call, arguments)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if isinstance(left, int) and isinstance(right, int):
            if left.bit_length() * (right if operator == "**" else 1) > _MOST_BITS:
                raise LimitError(f"makes a number of more than {_MOST_BITS:,} bits")
        elif operator == "*" and (isinstance(left, int) or isinstance(right, int)):
            count, value = (left, right) if isinstance(left, int) else (right, left)
            _spend(0, max(count, 0) * _size(value))
        elif operator == "%":
            _spend(0, _growth("format", [left, *(right if isinstance(right, tuple) else ())]))
        return _counted_value(super().call_binop(context, operator, left, right))


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter would escape HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)


def _now(pattern: str) -> str:
    return datetime.now().strftime(pattern)

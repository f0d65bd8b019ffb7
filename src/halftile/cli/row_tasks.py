"""What ``halftile generate --input`` can ask about a row, and the columns that answer it."""

import itertools
import json
import threading
from collections.abc import Generator, Iterable
from typing import Any, Protocol

import numpy as np

from halftile.arrays import Array
from halftile.models import Generation, LanguageModel, Request
from halftile.models.generation.prompts import Prompt

Cells = dict[str, Any]
"""A row's new cells. Those that it lacks stay empty."""
Questions = Iterable[tuple[Any, Prompt]]
"""Prompts, each with a tag that comes back with its answer."""
Answers = Generator[tuple[Any, Cells], None, None]

_AT_ONCE = 64  # rows that are generating: more than a step takes, so that the next ones are ready
_SCORED_AT_ONCE = 16
_TYPES = {"string": str, "integer": int, "number": float, "boolean": bool}


class Task(Protocol):
    """`columns` has each new column's title and type, where `object` is any JSON value."""

    columns: dict[str, tuple[str, type]]

    def check(self, model: LanguageModel, prompt: Prompt) -> None:
        """Raise `ValueError` for what would fail on every row."""

    def answers(self, model: LanguageModel, questions: Questions) -> Answers:
        """Yield the answers in any order. A row that is refused gets an ``error``."""


class Writing:
    """Generates an answer. Under a schema, each of an object's properties gets a column too."""

    def __init__(self, options: dict[str, Any]) -> None:
        self._options = options
        properties = (options["schema"] or {}).get("properties")
        self._properties = properties if isinstance(properties, dict) else {}
        self.columns: dict[str, tuple[str, type]] = {
            "answer": ("answer", str),
            **{f".{name}": (name, _type_of(part)) for name, part in self._properties.items()},
            "error": ("error", str),
        }

    def check(self, model: LanguageModel, prompt: Prompt) -> None:
        model.submit(prompt, **self._options).cancel()

    def answers(self, model: LanguageModel, questions: Questions) -> Answers:
        running: dict[Request, Any] = {}
        news = threading.Event()

        def wait_for_fewer_than(count: int) -> Answers:
            while len(running) >= count:
                news.wait()
                news.clear()
                for request in [request for request in running if request.done]:
                    yield running.pop(request), self._outcome(request)

        try:
            for tag, prompt in questions:
                try:
                    running[model.submit(prompt, notify=news.set, **self._options)] = tag
                except ValueError as error:
                    yield tag, {"error": str(error)}
                yield from wait_for_fewer_than(_AT_ONCE)
            yield from wait_for_fewer_than(1)
        finally:
            for request in running:
                request.cancel()

    def _outcome(self, request: Request) -> Cells:
        try:
            return self._cells(request.result())
        except ValueError as error:
            return {"error": str(error)}

    def _cells(self, result: Generation) -> Cells:
        cells: Cells = {"answer": result.text}
        if result.finish_reason == "length":
            return cells | {"error": f"cut off after {len(result.tokens):,} tokens"}
        value = json.loads(result.text) if self._properties else None
        if not isinstance(value, dict):
            return cells
        for name in filter(value.__contains__, self._properties):
            if _fits(value[name], self.columns[f".{name}"][1]):
                cells[f".{name}"] = value[name]
            else:
                cells["error"] = f"{name} is out of its column's range"
        return cells


class Choosing:
    """Gives each choice's probability, given that the answer begins with one of them."""

    def __init__(self, choices: list[str], template_options: dict[str, Any] | None) -> None:
        self._choices = choices
        # A model that would think first gives no weight to any choice at the start of its turn.
        self._template_options: Any = {"enable_thinking": False} | (template_options or {})
        self.columns: dict[str, tuple[str, type]] = {
            "answer": ("answer", str),
            **{f".{choice}": (f"p_{choice}", float) for choice in choices},
            "error": ("error", str),
        }

    def check(self, model: LanguageModel, prompt: Prompt) -> None:
        self._probabilities(model, [prompt])

    def answers(self, model: LanguageModel, questions: Questions) -> Answers:
        remaining = iter(questions)
        while some := list(itertools.islice(remaining, _SCORED_AT_ONCE)):
            tags, prompts = zip(*some, strict=True)
            yield from zip(tags, self._cells(model, list(prompts)), strict=True)

    def _cells(self, model: LanguageModel, prompts: list[Prompt]) -> list[Cells]:
        try:
            probabilities = self._probabilities(model, prompts)
        except ValueError as error:
            if len(prompts) == 1:
                return [{"error": str(error)}]
            return [cells for prompt in prompts for cells in self._cells(model, [prompt])]
        return [
            {"answer": self._choices[row.argmax()]}
            | {f".{choice}": p for choice, p in zip(self._choices, row.tolist(), strict=True)}
            for row in probabilities
        ]

    def _probabilities(self, model: LanguageModel, prompts: list[Prompt]) -> Array:
        choices, options = self._choices, self._template_options
        if isinstance(prompts[0], str):  # A text is continued, and a word's token has its space.
            prompts, options = [str(prompt).rstrip(" ") for prompt in prompts], None
            choices = [f" {choice}" for choice in choices]
        tokens = [model.tokenize(prompt, template_options=options) for prompt in prompts]
        spelled = [model._prompts.continuation(c, f"the choice {c!r}").tolist() for c in choices]
        scores = model.score(tokens, spelled)
        chances = np.exp(scores - scores.max(axis=1, keepdims=True))
        # An answer that begins with "good enough" begins with "good" too, and counts only once.
        longest_first = sorted(range(len(spelled)), key=lambda i: -len(spelled[i]))
        for longer, shorter in itertools.combinations(longest_first, 2):
            if spelled[longer][: len(spelled[shorter])] == spelled[shorter]:
                chances[:, shorter] = np.maximum(chances[:, shorter] - chances[:, longer], 0)
        return np.asarray(chances / chances.sum(axis=1, keepdims=True))


def _type_of(schema: Any) -> type:
    """The type of a property's column. Any column may have empty cells, so null is left aside."""
    parts = schema.get("anyOf", [schema]) if isinstance(schema, dict) else [None]
    names = set()
    for part in parts if isinstance(parts, list) else [None]:
        part = part if isinstance(part, dict) else {}
        values = part.get("enum")
        is_text = isinstance(values, list) and all(isinstance(value, str) for value in values)
        kind = part.get("type", "string" if is_text else None)
        names |= set(map(str, kind if isinstance(kind, list) else [kind]))
    names -= {"null"}
    return _TYPES.get(names.pop(), object) if len(names) == 1 else object


def _fits(value: Any, kind: type) -> bool:
    """JSON's numbers have any size, and a column's have 64 bits."""
    if value is None or kind not in (int, float):
        return True
    return bool(abs(value) <= (2**63 - 1 if kind is int else float(np.finfo(np.float64).max)))

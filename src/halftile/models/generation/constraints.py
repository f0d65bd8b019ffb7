"""Holding an answer to a schema, a regular expression, some choices or a call of a tool.

llguidance compiles each into a grammar, and says before every token which ones may follow. It
reports errors through a state and never raises them, so that state is checked after each use.
"""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from halftile.arrays import Array
from halftile.extras import import_extra
from halftile.models.generation.options import Options
from halftile.models.generation.reply import Reasoning, Tools

# One line, spaced as json.dumps does. Given free white space, a small model may write nothing else.
# The last two stop a schema from asking to be approximated.
_JSON_STYLE = {
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
    "lenient": False,
    "coerce_one_of": False,
}
_KEPT_GRAMMARS = 16


class Constraint:
    """One answer's way through a grammar."""

    def __init__(self, start: Any, vocabulary: int) -> None:
        self._start, self._vocabulary = start, vocabulary
        self._masks: dict[tuple[int, ...], Array] = {}

    @cached_property
    def _matcher(self) -> Any:
        return self._start.deep_copy()  # on first use, as a long batch has many that wait

    @property
    def may_end(self) -> bool:
        return bool(self._matcher.is_accepting())

    @property
    def must_end(self) -> bool:
        return bool(self._matcher.is_stopped())

    def add(self, token: int) -> None:
        self._matcher.consume_token(token)
        self._check()
        self._masks = {key[1:]: mask for key, mask in self._masks.items() if key[:1] == (token,)}

    def mask(self, after: Sequence[int] = ()) -> Array:
        """A bit for each token that may follow the answer so far and then these allowed tokens."""
        key = tuple(after)
        if key not in self._masks:
            self._matcher.consume_tokens(key)
            words = self._matcher.compute_bitmask()
            self._masks[key] = np.frombuffer(words, np.uint32, -(-self._vocabulary // 32))
            self._matcher.rollback(len(key))
            self._check()
        return self._masks[key]

    def allows(self, token: int, after: Sequence[int]) -> bool:
        return bool(self.mask(after)[token // 32] >> token % 32 & 1)

    def forced(self, after: Sequence[int]) -> int | None:
        """The next token, if only one is allowed."""
        mask = self.mask(after)
        if np.count_nonzero(mask) != 1:
            return None
        word = int(mask.argmax())
        bits = int(mask[word])
        token = 32 * word + bits.bit_length() - 1
        return token if bits.bit_count() == 1 and token < self._vocabulary else None

    def _check(self) -> None:
        if self._matcher.is_error():
            raise ValueError(f"the constraint cannot be enforced: {_reason(self._matcher)}")


class _Vocabulary:
    """A tokenizer in the form that llguidance wraps, which spells forced text in ordinary tokens.

    Left to itself, llguidance would force the token `<b>` for that text, and then reject it.
    """

    bos_token_id = None

    def __init__(self, tokenizer: Any, size: int) -> None:
        size = max(size, tokenizer.get_vocab_size())
        self._own = _library().LLTokenizer(tokenizer.to_str(), n_vocab=size, slices=[])
        self._special = set(filter(self._own.is_special_token, range(size)))
        # One more token stands in as the end token of a model that has none.
        self.tokens: list[bytes] = [self._own.decode_bytes([token]) for token in range(size)] + [
            b"<end>"
        ]
        self.eos_token_id, self.special_token_ids = size, [*sorted(self._special), size]

    def __call__(self, text: bytes) -> list[int]:
        tokens: list[int] = []
        for token in self._own.tokenize_bytes(text):
            is_special = token in self._special
            tokens += (
                self._own.greedy_tokenize(self.tokens[token].decode()) if is_special else [token]
            )
        return tokens


class Grammars:
    """Compiles constraints for one tokenizer, and keeps the last few."""

    def __init__(self, tokenizer: Any, vocabulary: int, end_tokens: list[int]) -> None:
        self._tokenizer, self._size, self._end_tokens = tokenizer, vocabulary, end_tokens
        self._compiled = lru_cache(_KEPT_GRAMMARS)(_compile)

    @cached_property
    def _vocabulary(self) -> _Vocabulary:
        return _Vocabulary(self._tokenizer, self._size)

    @cached_property
    def _tokens(self) -> Any:
        library, ends = _library(), self._end_tokens or [self._vocabulary.eos_token_id]
        return library.LLTokenizer(library.TokenizerWrapper(self._vocabulary), eos_token=ends)

    def token_bytes(self, token: int) -> bytes:
        return self._vocabulary.tokens[token]

    def constraint(
        self, options: Options, reasoning: Reasoning | None, tools: Tools | None
    ) -> Constraint:
        """Reasoning is left free if the prompt has begun it or the options ask for it."""
        parts: list[dict[str, Any]] = []

        def part(grammar: dict[str, Any]) -> str:
            parts.append(grammar | {"name": f"part{len(parts)}"})
            return f"@{parts[-1]['name']}"

        answers = []
        if not options.required_tools:
            answers += [_literal(choice) for choice in options.choices or ()]
            if options.schema is not None:
                answers.append(part(_json_grammar(options.schema)))
            if options.regex is not None:
                answers.append(part(_regex_grammar(options.regex)))
        if tools:
            for name in options.required_tools or options.tool_schemas:
                before, after = map(_literal, tools.format.around_arguments(name))
                arguments = part(_json_grammar(options.tool_schemas[name]))
                start, end = self._marker(tools.format.start), self._marker(tools.format.end)
                answers.append(f"{start} {before} {arguments} {after} {end}")

        thought = ""
        if reasoning:
            rest = f"/(?s:.*)/ <[{reasoning.end}]> {_literal(reasoning.format.after_end)}"
            if reasoning.is_open:
                thought = rest
            elif (options.template_options or {}).get("enable_thinking"):
                thought = f"(<[{reasoning.start}]> {rest})?"
        rules = {"lark_grammar": f"start: {thought} ({' | '.join(answers)})"}
        start = self._compiled(self._tokens, json.dumps({"grammars": [rules, *parts]}))
        return Constraint(start, self._size)

    def _marker(self, text: str) -> str:
        number = self._tokenizer.token_to_id(text)
        return _literal(text) if number is None else f"<[{number}]>"


def _compile(tokens: Any, grammar: str) -> Any:
    library = _library()
    limits = library.LLParserLimits(verbose_errors=False)
    matcher = library.LLMatcher(tokens, grammar, log_level=0, limits=limits)
    matcher.compute_bitmask()
    if matcher.is_error() or matcher.get_grammar_warnings():
        raise ValueError(f"the constraint cannot be enforced: {_reason(matcher)}")
    return matcher


def _reason(matcher: Any) -> str:
    return str(matcher.get_error() or "; ".join(matcher.get_grammar_warnings()))[:500].strip()


def _json_grammar(schema: Mapping[str, Any]) -> dict[str, Any]:
    return {"json_schema": {**schema, "x-guidance": _JSON_STYLE}}


def _regex_grammar(regex: str) -> dict[str, Any]:
    return dict(json.loads(_library().LLMatcher.grammar_from_regex(regex))["grammars"][0])


def _literal(text: str) -> str:
    return json.dumps(text).replace("\x7f", r"\u007f")


def _library() -> Any:
    return import_extra("llguidance", "models", "halftile.models")

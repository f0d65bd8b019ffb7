"""The answers of /v1/completions."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from halftile.models import Delta, Generation, LanguageModel, Request, TokenLogprob
from halftile.server.answers import Json, finite, token_name
from halftile.server.schemas import CompletionBody

_Entry = tuple[int, TokenLogprob | None, int]  # a token, its chances, and where its text begins
_Decoder = codecs.getincrementaldecoder("utf-8")


@dataclass
class Completions:
    model: LanguageModel
    body: CompletionBody

    id_prefix = "cmpl"
    whole_object = chunk_object = "text_completion"

    def choice(self, prompt: Any, request: Request) -> "_Choice":
        if not isinstance(prompt, str):
            prompt = self.model.tokenizer.decode(prompt, skip_special_tokens=False)
        return _Choice(self.model, self.body, prompt, request)


class _Choice:
    def __init__(
        self, model: LanguageModel, body: CompletionBody, prompt: str, request: Request
    ) -> None:
        self._model, self._prompt, self._request = model, prompt, request
        self._has_logprobs, self._echoes = body.logprobs is not None, body.echo
        # Offsets count the characters of the prompt and then of the answer, with `echo` or not.
        self._offset, self._decoder = len(prompt), _Decoder("replace")

    def whole(self, result: Generation) -> Json:
        return self._piece(result.text, result.logprobs or [], result)

    def pieces(self, deltas: list[Delta], result: Generation | None) -> Iterator[Json]:
        text = "".join(delta.text for delta in deltas)
        if text or result or self._has_logprobs or self._echoes:
            yield self._piece(text, [delta.logprob for delta in deltas if delta.logprob], result)

    def _piece(self, text: str, new: list[TokenLogprob], result: Generation | None) -> Json:
        echoes, self._echoes = self._echoes, False
        logprobs = None
        if self._has_logprobs:
            echoed = self._prompt_entries() if echoes else ()
            logprobs = self._columns([*echoed, *self._answer_entries(new)])
        return {
            "text": self._prompt + text if echoes else text,
            "logprobs": logprobs,
            "finish_reason": result.finish_reason if result else None,
        }

    def _prompt_entries(self) -> Iterator[_Entry]:
        offset, decoder = 0, _Decoder("replace")
        chances = [None, *(self._request.prompt_logprobs or [])]  # Nothing predicts the first.
        for token, entry in zip(self._request.prompt.tolist(), chances, strict=True):
            yield token, entry, offset
            # The tokenizer may have added what the text lacks: a first token, or a first space.
            spelling = decoder.decode(self._model.token_bytes(token))
            forms = (spelling, spelling.removeprefix(" "), "")
            offset += next(len(form) for form in forms if self._prompt.startswith(form, offset))

    def _answer_entries(self, entries: list[TokenLogprob]) -> Iterator[_Entry]:
        for entry in entries:
            yield entry.token, entry, self._offset
            spelling = self._model.token_bytes(entry.token)
            # A special token leaves no text. A lone space can look the same when it comes first.
            if spelling.isspace() or self._model.tokenizer.decode([entry.token]):
                self._offset += len(self._decoder.decode(spelling))

    def _columns(self, entries: list[_Entry]) -> Json:
        return {
            "tokens": [self._name(token) for token, _, _ in entries],
            "token_logprobs": [entry and finite(entry.logprob) for _, entry, _ in entries],
            "top_logprobs": [entry and self._alternatives(entry) for _, entry, _ in entries],
            "text_offset": [offset for _, _, offset in entries],
        }

    def _alternatives(self, entry: TokenLogprob) -> dict[str, float]:
        """The likeliest tokens and the chosen one. Of two with one spelling, the likelier stays."""
        named: dict[str, float] = {}
        for token, logprob in [*entry.top, (entry.token, entry.logprob)]:
            named.setdefault(self._name(token), finite(logprob))
        return named

    def _name(self, token: int) -> str:
        return token_name(self._model.token_bytes(token))

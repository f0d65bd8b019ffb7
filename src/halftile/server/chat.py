"""The answers of /v1/chat/completions."""

import json
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from halftile.models import Delta, Generation, LanguageModel, Request, TokenLogprob
from halftile.server.answers import Json, finite, token_name
from halftile.server.schemas import ChatBody


@dataclass
class Chat:
    model: LanguageModel
    body: ChatBody

    id_prefix = "chatcmpl"
    whole_object, chunk_object = "chat.completion", "chat.completion.chunk"

    def choice(self, prompt: Any, request: Request) -> "_Choice":
        return _Choice(self.model, self.body)


class _Choice:
    def __init__(self, model: LanguageModel, body: ChatBody) -> None:
        self._model, self._body, self._has_begun = model, body, False

    def whole(self, result: Generation) -> Json:
        message: Json = {"role": "assistant", "content": result.text, "refusal": None}
        if result.reasoning is not None:
            message["reasoning_content"] = result.reasoning
        if result.tool_calls:
            message |= {"content": result.text or None, "tool_calls": self._calls(result)}
        logprobs = self._logprobs(result.logprobs or [])
        return {"message": message, "logprobs": logprobs, "finish_reason": result.finish_reason}

    def pieces(self, deltas: list[Delta], result: Generation | None) -> Iterator[Json]:
        if not self._has_begun:
            self._has_begun = True
            yield _piece({"role": "assistant", "content": ""})
        texts = {
            "reasoning_content": "".join(delta.reasoning for delta in deltas),
            "content": "".join(delta.text for delta in deltas),
        }
        if any(texts.values()) or (deltas and self._body.logprobs):
            logprobs = self._logprobs(delta.logprob for delta in deltas if delta.logprob)
            yield _piece({name: text for name, text in texts.items() if text}, logprobs=logprobs)
        if result and result.tool_calls:
            calls = [{"index": i, **call} for i, call in enumerate(self._calls(result))]
            yield _piece({"tool_calls": calls})
        if result:
            yield _piece({}, finish_reason=result.finish_reason)

    def _calls(self, result: Generation) -> list[Json]:
        return [
            {
                "id": f"call_{uuid.uuid4().hex[:24]}",
                "type": "function",
                "function": {
                    "name": call.name,
                    "arguments": json.dumps(call.arguments, ensure_ascii=False),
                },
            }
            for call in result.tool_calls[: None if self._body.parallel_tool_calls else 1]
        ]

    def _logprobs(self, entries: Iterable[TokenLogprob]) -> Json | None:
        if not self._body.logprobs:
            return None
        content = [
            self._token(entry.token, entry.logprob)
            | {"top_logprobs": [self._token(*alternative) for alternative in entry.top]}
            for entry in entries
        ]
        return {"content": content, "refusal": None}

    def _token(self, token: int, logprob: float) -> Json:
        spelling = self._model.token_bytes(token)
        return {"token": token_name(spelling), "logprob": finite(logprob), "bytes": list(spelling)}


def _piece(delta: Json, **others: Any) -> Json:
    return {"delta": delta, "logprobs": None, "finish_reason": None} | others

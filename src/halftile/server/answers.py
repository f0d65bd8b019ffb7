"""The answers to one request, from a model's scheduler to the response."""

import asyncio
import json
import time
import uuid
from collections.abc import AsyncIterator, Iterator
from typing import Any, Protocol

from fastapi import Response
from fastapi.responses import JSONResponse, StreamingResponse

from halftile.models import Delta, Generation, LanguageModel, Request
from halftile.server import limits
from halftile.server.errors import ApiError, as_api_error, reporting_models
from halftile.server.guard import Queue, Visit
from halftile.server.schemas import GenerationBody

Json = dict[str, Any]

# nginx would otherwise hold a stream back until its buffer is full.
_STREAM_HEADERS = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
# A chunk takes a core from the model for about 0.15 ms. So after each, a stream lets its tokens
# gather for this many seconds for every other request, up to a limit that a reader does not notice.
_GATHERING, _LONGEST_GATHERING = 0.005, 0.1
_LEAST_LOGPROB = -9999.0  # OpenAI's stand-in for minus infinity, which JSON lacks


class Choice(Protocol):
    """How an endpoint writes one answer, but for its index."""

    def whole(self, result: Generation) -> Json: ...

    def pieces(self, deltas: list[Delta], result: Generation | None) -> Iterator[Json]:
        """The chunks for some new tokens. The last of them come with the result."""


class Endpoint(Protocol):
    """What differs between the two kinds of completion."""

    id_prefix: str
    whole_object: str
    chunk_object: str

    def choice(self, prompt: Any, request: Request) -> Choice: ...


async def answer(
    name: str,
    model: LanguageModel,
    prompts: list[Any],
    body: GenerationBody,
    endpoint: Endpoint,
    visit: Visit,
) -> Response:
    """Respond with ``body.n`` answers to each prompt."""
    count, most = len(prompts) * body.n, min(limits.ANSWERS, visit.queue.limit)
    if count > most:
        message = f"n times the number of prompts is {count:,}, and the limit is {most}"
        raise ApiError(400, message, "n")
    options = model.sampling_defaults | body.options() | {"prefix_key": visit.caller}
    visit.take_places(count - 1)
    answers = _Answers(body)
    visit.at_end(answers.cancel)
    # Off the event loop, since tokenising a long prompt or compiling a schema takes a while.
    await asyncio.to_thread(answers.submit, model, prompts, options, endpoint)

    head = {
        "id": f"{endpoint.id_prefix}-{uuid.uuid4().hex}",
        "object": endpoint.chunk_object if body.stream else endpoint.whole_object,
        "created": int(time.time()),
        "model": name,
    }
    if body.stream:
        events = _events(answers.chunks(visit.queue), head)
        return StreamingResponse(events, headers=_STREAM_HEADERS, media_type="text/event-stream")
    await answers.finish()
    return await asyncio.to_thread(lambda: JSONResponse(head | answers.whole()))


class _Answers:
    """The requests that one HTTP request has put to a scheduler."""

    def __init__(self, body: GenerationBody) -> None:
        self._body, self._loop, self._news = body, asyncio.get_running_loop(), asyncio.Event()
        self._requests: list[Request] = []
        self._choices: list[Choice] = []
        self._is_cancelled, self._wants_tokens = False, body.stream

    def submit(
        self, model: LanguageModel, prompts: list[Any], options: Json, endpoint: Endpoint
    ) -> None:
        body = self._body
        unread = limits.UNREAD_TOKENS if body.stream else None
        for prompt in prompts:
            for i in range(body.n):
                seed = None if body.seed is None else (body.seed + i) % 2**64
                with reporting_models():
                    request = model.submit(
                        prompt, notify=self._notify, max_unread=unread, seed=seed, **options
                    )
                self._requests.append(request)
                if self._is_cancelled:  # The client left while this thread was at work.
                    return self.cancel()
                self._choices.append(endpoint.choice(prompt, request))
        self._wake()

    def cancel(self) -> None:
        self._is_cancelled = True
        for request in self._requests:
            request.cancel()

    async def finish(self) -> None:
        for request in self._requests:
            while not request.done:
                await self._wait()
            _result(request)  # so that a failure ends the others at once

    def whole(self) -> Json:
        choices = [
            {"index": index, **choice.whole(self._requests[index].result())}
            for index, choice in enumerate(self._choices)
        ]
        return {"choices": choices, "usage": self._usage()}

    async def chunks(self, queue: Queue) -> AsyncIterator[list[Json]]:
        """Yield all that is new, each time that there is something."""
        running = dict(enumerate(self._requests))
        while running:
            await self._wait()
            self._wants_tokens = True
            new: list[Json] = []
            for index, request in list(running.items()):
                result = _result(running.pop(index)) if request.done else None
                if (deltas := request.read()) or result:
                    pieces = self._choices[index].pieces(deltas, result)
                    new += ({"choices": [{"index": index, **piece}]} for piece in pieces)
            if new:
                yield new
                self._let_tokens_gather(queue.taken - 1)
        if self._body.stream_options.include_usage:
            yield [{"choices": [], "usage": self._usage()}]

    def _let_tokens_gather(self, others: int) -> None:
        if others:
            self._wants_tokens = False
            self._loop.call_later(min(_GATHERING * others, _LONGEST_GATHERING), self._news.set)

    def _usage(self) -> Json:
        firsts = self._requests[:: self._body.n]  # A prompt counts once, whatever `n` is.
        read = sum(len(request.prompt) for request in firsts)
        written = sum(len(request.result().tokens) for request in self._requests)
        return {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
            "prompt_tokens_details": {"cached_tokens": sum(r.reused_tokens for r in firsts)},
        }

    def _notify(self) -> None:
        """Runs on the scheduler's thread. Waking the loop in vain would take a core from it."""
        if self._wants_tokens or any(request.done for request in self._requests):
            self._wake()

    def _wake(self) -> None:
        self._loop.call_soon_threadsafe(self._news.set)

    async def _wait(self) -> None:
        await self._news.wait()
        self._news.clear()


def _result(request: Request) -> Generation:
    with reporting_models():
        return request.result()


async def _events(chunks: AsyncIterator[list[Json]], head: Json) -> AsyncIterator[str]:
    """Server-sent events. The status has been sent by now, so a failure is an event too."""
    try:
        async for new in chunks:
            yield "".join(_event(head | chunk) for chunk in new)
    except Exception as error:
        yield _event(as_api_error(error).body())
    yield "data: [DONE]\n\n"


def _event(data: Json) -> str:
    # As ASCII: some clients take U+2028 and its like for the end of a line.
    return f"data: {json.dumps(data, separators=(',', ':'))}\n\n"


def token_name(spelling: bytes) -> str:
    r"""A token as OpenAI's log-probabilities name it.

    Examples
    --------
    >>> print(token_name("é".encode()), token_name(b"\xc3"))
    é bytes:\xc3
    """
    try:
        return spelling.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in spelling)


def finite(logprob: float) -> float:
    return max(_LEAST_LOGPROB, logprob)

"""What one client feels of another, of the cache, and of a schema."""

import asyncio
import itertools
from contextlib import closing, suppress
from time import perf_counter

from halftile_bench.generate.jobs import unseen
from halftile_bench.serve.clients import Client, Json, Stream, completion

SCHEMA_PROMPT = "Describe five cities in JSON, each with its name, its country and a short history."
_CITY = {"name": {"type": "string"}, "country": {"type": "string"}, "history": {"type": "string"}}
_SCHEMA = {
    "type": "array",
    "minItems": 20,  # so that the answer takes all its tokens
    "items": {"type": "object", "properties": _CITY, "required": list(_CITY)},
}


async def pause(port: int, chat: list[int], long: list[int], new: int) -> tuple[float, float]:
    """Return a stream's longest pause while a long prompt is read, and its usual time a token."""
    with closing(Client(port)) as listener, closing(Client(port)) as other:
        usual = (await listener.stream(completion(chat, new))).token_seconds
        heard = Stream()
        listening = asyncio.create_task(listener.stream(completion(chat, len(long)), heard))
        while not heard.times and not listening.done():
            await asyncio.sleep(0.001)
        start = perf_counter()
        await other.stream(completion(unseen(long), 1))
        # The pause that is going on counts as far as it has come, unless the stream has ended.
        times = [start, *(t for t in heard.times if t > start)]
        times += [] if listening.done() else [perf_counter()]
        listening.cancel()
        with suppress(asyncio.CancelledError):
            await listening
    return max((b - a for a, b in itertools.pairwise(times)), default=0), usual


async def prefix(port: int, shared: list[int], endings: list[list[int]]) -> tuple[float, float]:
    """Return the seconds to the first token for the second request, and for the first."""
    shared = unseen(shared)
    with closing(Client(port)) as client:
        first, second = [await client.stream(completion(shared + end, 1)) for end in endings]
    return second.first_token_seconds, first.first_token_seconds


async def schema(port: int, prompt: list[int], new: int) -> tuple[float, float]:
    """Return the seconds of a token with a schema, and without one."""
    form: Json = {"response_format": {"type": "json_schema", "json_schema": {"schema": _SCHEMA}}}
    with closing(Client(port)) as client:
        bound = await client.stream(completion(prompt, new, may_end=True) | form)
        free = await client.stream(completion(prompt, new))
    return bound.token_seconds, free.token_seconds

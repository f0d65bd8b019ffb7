"""HTTP clients that do next to nothing, since their time comes out of the server's cores."""

import asyncio
import json
import re
from collections.abc import AsyncGenerator, Awaitable, Iterable
from contextlib import aclosing
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, TypeVar

T = TypeVar("T")
Json = dict[str, Any]


@dataclass
class Stream:
    """When a request was sent and when its text came, and its `usage` once it has ended."""

    start: float = field(default_factory=perf_counter)
    times: list[float] = field(default_factory=list)
    usage: Json = field(default_factory=dict)

    @property
    def first_token_seconds(self) -> float:
        return self.times[0] - self.start

    @property
    def token_seconds(self) -> float:
        """The mean time of the tokens after the first."""
        return (self.times[-1] - self.times[0]) / max(int(self.usage["completion_tokens"]) - 1, 1)


class Client:
    """One connection, which is kept between requests."""

    def __init__(self, port: int) -> None:
        self._port, self.status = port, 0
        self._ends: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def ask(self, path: str, body: Json | None = None) -> bytes:
        return b"".join([piece async for piece in self.pieces(path, body)])

    async def stream(self, body: Json, into: Stream | None = None) -> Stream:
        """Stream a completion."""
        stream, last = into or Stream(), b""
        body = body | {"stream": True, "stream_options": {"include_usage": True}}
        async with aclosing(self.pieces("/v1/completions", body)) as pieces:
            async for last in pieces:
                if b'"usage"' in last:
                    stream.usage = json.loads(last.removeprefix(b"data: "))["usage"]
                elif b'"text"' in last:
                    stream.times.append(perf_counter())
        if not stream.usage:
            raise RuntimeError(f"the server answered {self.status}: {last.decode():.200}")
        return stream

    async def pieces(self, path: str, body: Json | None) -> AsyncGenerator[bytes, None]:
        """Yield the response as it comes. To stop early is to hang up."""
        ends, self._ends = self._ends, None
        if ends is None or ends[0].at_eof():
            ends = await asyncio.open_connection("127.0.0.1", self._port)
        reader, writer = ends
        method, content = ("GET", "") if body is None else ("POST", json.dumps(body))
        writer.write(
            f"{method} {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
            f"Content-Length: {len(content)}\r\n\r\n{content}".encode()
        )
        try:
            head = await reader.readuntil(b"\r\n\r\n")
            self.status = int(head.split()[1])
            if length := re.search(rb"content-length: (\d+)", head):
                yield await reader.readexactly(int(length[1]))
            else:
                while size := int(await reader.readline(), 16):
                    yield (await reader.readexactly(size + 2))[:-2]
                await reader.readline()
            self._ends = ends
        finally:
            if self._ends is None:
                writer.close()

    def close(self) -> None:
        if self._ends:
            self._ends[1].close()
        self._ends = None


async def together(requests: Iterable[Awaitable[T]]) -> list[T]:
    return await asyncio.gather(*requests)


def completion(prompt: Any, new: int, *, may_end: bool = False) -> Json:
    """The body of a request for `new` greedy tokens."""
    lengths = {"max_tokens": new, "min_tokens": 0 if may_end else new}
    return {"prompt": prompt, "temperature": 0, "repetition_penalty": 1, **lengths}

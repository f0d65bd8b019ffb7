"""What happens around every route: who may ask, how much, and for how long."""

import asyncio
import hashlib
import hmac
import ipaddress
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from halftile.server.errors import ApiError, as_api_error, log
from halftile.server.limits import Limits
from halftile.server.metrics import Metrics

CLIENT_LEFT = 499  # nginx's status for it, which only the log and the metrics see
# A response is handed to the connection in pieces of this many bytes. Its request so keeps its
# place in the queue until the client has read it, and the queue bounds the unread responses too.
_PIECE = 1 << 16


class Queue:
    """A count of the requests that run or wait."""

    def __init__(self, limit: int) -> None:
        self.limit, self.taken = limit, 0

    def take(self, places: int) -> None:
        if self.taken + places > self.limit:
            message = f"the queue of {self.limit:,} requests is full; try again soon"
            raise ApiError(429, message, code="rate_limit_exceeded")
        self.taken += places

    def leave(self, places: int) -> None:
        self.taken -= places


class Visit:
    """What one request holds, all of which is released when it ends, in whatever way.

    Attributes
    ----------
    queue : Queue
    caller : int or None
        Which of the API keys it came with.
    """

    def __init__(self, queue: Queue, holdings: ExitStack, caller: int | None) -> None:
        self.queue, self._holdings, self.caller = queue, holdings, caller

    def take_places(self, count: int) -> None:
        self.queue.take(count)
        self._holdings.callback(self.queue.leave, count)

    def at_end(self, release: Callable[[], None]) -> None:
        self._holdings.callback(release)


class Guard:
    """ASGI middleware. It gives a route its `Visit` as ``request.state.visit``."""

    def __init__(self, app: ASGIApp, keys: Sequence[str], limits: Limits, metrics: Metrics) -> None:
        self._app, self._limits, self._metrics = app, limits, metrics
        self._digests = [_digest(key) for key in keys]
        self._queue = Queue(limits.queue)
        metrics.queue.set_function(lambda: self._queue.taken)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start, status = time.perf_counter(), None

        async def send_in_pieces(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            body = message.get("body", b"")
            last = max(len(body) - 1, 0) // _PIECE * _PIECE
            for at in range(0, last, _PIECE):
                await send({**message, "body": body[at : at + _PIECE], "more_body": True})
            await send({**message, "body": body[last:]} if last else message)

        try:
            with ExitStack() as holdings:
                await self._serve(scope, receive, send_in_pieces, holdings)
        except ClientDisconnect:
            status = CLIENT_LEFT
        except Exception as error:
            response = as_api_error(error).response()
            if status is None:
                await response(scope, receive, send_in_pieces)
        # The route's pattern and not the path, which is the client's text.
        route, seconds = getattr(scope.get("route"), "path", "-"), time.perf_counter() - start
        self._metrics.requests.labels(route, status).inc()
        self._metrics.seconds.labels(route).observe(seconds)
        if scope["method"] == "POST" or status != 200:
            log.info("%s %s %.3f s", route, status, seconds)

    async def _serve(self, scope: Scope, receive: Receive, send: Send, holdings: ExitStack) -> None:
        visit = Visit(self._queue, holdings, self._identify(scope))
        scope.setdefault("state", {})["visit"] = visit
        body = b""
        if scope["method"] == "POST" and scope["path"] != "/health":
            visit.take_places(1)
            body = await self._read(Request(scope, receive))
        await _run_while_connected(self._app, scope, body, receive, send)

    def _identify(self, scope: Scope) -> int | None:
        headers = Headers(scope=scope)
        if not self._digests:
            # A web page can point its own name at 127.0.0.1, but its requests carry that name.
            if not _names_loopback(headers.get("host", "")):
                message = "without --api-key, the Host must be localhost or a loopback address"
                raise ApiError(403, message)
            return None
        if scope["path"] == "/health":  # A load balancer has no key.
            return None
        scheme, _, key = headers.get("authorization", "").partition(" ")
        offered = _digest(key.strip())
        matches = [hmac.compare_digest(offered, digest) for digest in self._digests]
        if scheme.lower() != "bearer" or not any(matches):
            message = "send one of the server's keys, as 'Authorization: Bearer KEY'"
            raise ApiError(401, message, code="invalid_api_key")
        return matches.index(True)

    async def _read(self, request: Request) -> bytes:
        limit, body = self._limits.body, bytearray()
        too_large = ApiError(413, f"the body is larger than the limit of {limit:,} bytes")
        if int(request.headers.get("content-length", 0)) > limit:
            raise too_large
        try:
            async with asyncio.timeout(self._limits.patience):
                async for piece in request.stream():
                    body += piece
                    if len(body) > limit:
                        raise too_large
        except TimeoutError:
            raise ApiError(408, f"the body took more than {self._limits.patience:g} s") from None
        return bytes(body)


async def _run_while_connected(
    app: ASGIApp, scope: Scope, body: bytes, receive: Receive, send: Send
) -> None:
    """Run the app on a body that has been read, and cancel it if the client leaves."""
    unread: asyncio.Queue[Message] = asyncio.Queue()
    unread.put_nowait({"type": "http.request", "body": body})
    is_answered = False

    async def send_and_note(message: Message) -> None:
        nonlocal is_answered
        await send(message)
        is_answered = message["type"] == "http.response.body" and not message.get("more_body")

    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        if not is_answered:  # ASGI reports the end of the response in the same way.
            work.cancel()

    work = asyncio.ensure_future(app(scope, unread.get, send_and_note))
    watcher = asyncio.create_task(watch())
    try:
        await work
    except asyncio.CancelledError:
        if watcher.done():
            raise ClientDisconnect from None
        raise
    finally:
        watcher.cancel()


def _digest(key: str) -> bytes:
    """Digests have one length, so the time to compare them says nothing of a key's."""
    return hashlib.sha256(key.encode()).digest()


def _names_loopback(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False

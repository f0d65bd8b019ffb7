"""Two limits on a connection that uvicorn does not have: a deadline, and the headers' size."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from halftile.server import limits


def impatient_protocol(patience: float) -> type[asyncio.Protocol]:
    """HTTP/1.1 that hangs up once a client has taken `patience` seconds to ask, or to read on."""

    class Protocol(HttpToolsProtocol):
        _deadline: asyncio.TimerHandle | None = None
        _header_bytes = 0  # since the parser last finished the headers or gave some of a body

        def connection_made(self, transport: Any) -> None:
            super().connection_made(transport)
            self._review()

        def data_received(self, data: bytes) -> None:
            self._header_bytes += len(data)
            super().data_received(data)
            if self._header_bytes > limits.HEADER_BYTES:
                self.transport.abort()
            self._review()

        def on_headers_complete(self) -> None:
            self._header_bytes = 0
            super().on_headers_complete()

        def on_body(self, body: bytes) -> None:
            self._header_bytes = 0
            super().on_body(body)

        def pause_writing(self) -> None:
            super().pause_writing()
            self._review()

        def resume_writing(self) -> None:
            super().resume_writing()
            self._review()

        def on_response_complete(self) -> None:
            super().on_response_complete()
            self._review()

        def connection_lost(self, exc: Exception | None) -> None:
            super().connection_lost(exc)
            self._stop_waiting()

        def _review(self) -> None:
            is_serving = self.cycle is not None and not self.cycle.response_complete
            if is_serving and not self.flow.write_paused:
                self._stop_waiting()
            elif self._deadline is None:
                self._deadline = self.loop.call_later(patience, self.transport.abort)

        def _stop_waiting(self) -> None:
            if self._deadline is not None:
                self._deadline.cancel()
            self._deadline = None

    return Protocol

"""A deadline for a client that the server is waiting for, which uvicorn does not have."""

import asyncio
from typing import Any

from uvicorn.protocols.http.h11_impl import H11Protocol


def impatient_protocol(patience: float) -> type[asyncio.Protocol]:
    """HTTP/1.1 that hangs up once a client has taken `patience` seconds to ask, or to read on.

    It builds on uvicorn's h11 parser, as the one from httptools takes headers of any size.
    """

    class Protocol(H11Protocol):
        _deadline: asyncio.TimerHandle | None = None

        def connection_made(self, transport: Any) -> None:
            super().connection_made(transport)
            self._review()

        def data_received(self, data: bytes) -> None:
            super().data_received(data)
            self._review()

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

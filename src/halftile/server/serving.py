"""The server's socket, and its life from the first request to the last."""

import ipaddress
import re
import socket
from collections.abc import Mapping, Sequence

import uvicorn

from halftile.server.app import create_app
from halftile.server.catalog import Model
from halftile.server.connections import impatient_protocol
from halftile.server.limits import Limits


def bind(host: str, port: int, keys: Sequence[str]) -> socket.socket:
    """Claim an address, which refuses connections until a `Server` takes it.

    Raises
    ------
    ValueError
        If other machines could reach the address and there is no key, or a key cannot be sent.
    OSError
        If the address is unknown or taken.
    """
    if not all(re.fullmatch(r"[!-~]+", key) for key in keys):
        raise ValueError("an API key must be ASCII letters, digits or punctuation, and not empty")
    family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    if not keys and not ipaddress.ip_address(address[0]).is_loopback:
        raise ValueError(f"other machines can reach {host}, so serving there needs --api-key")
    listener = socket.socket(family, kind, protocol)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except OSError:
        listener.close()
        raise
    return listener


class Server:
    """Serves models, by name, on a socket from `bind`.

    Attributes
    ----------
    url : str
        Where it listens, without ``/v1``.
    """

    def __init__(
        self,
        models: Mapping[str, Model],
        listener: socket.socket,
        keys: Sequence[str] = (),
        limits: Limits | None = None,
    ) -> None:
        limits = limits or Limits()
        config = uvicorn.Config(
            create_app(models, keys, limits),
            http=impatient_protocol(limits.patience),
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,  # It would show a query string. The guard logs each request.
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=int(limits.patience) + 1,
        )
        self._server, self._listener = uvicorn.Server(config), listener
        listener.listen(config.backlog)
        host, port = listener.getsockname()[:2]
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def run(self) -> None:
        """Serve until `stop`, SIGTERM or Ctrl-C, and then finish the requests that have begun."""
        self._server.run([self._listener])

    def stop(self) -> None:
        """Take no more connections. Any thread may call it."""
        self._server.should_exit = True

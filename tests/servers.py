"""A server on a free port of this machine's loopback, and plain ways to talk to it."""

import contextlib
import http.client
import json
import socket
import threading
import time
from typing import NamedTuple

import openai
from prometheus_client.parser import text_string_to_metric_families

from halftile.server import Limits, Server, bind

JSON = {"Content-Type": "application/json"}


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def events(self):
        *events, last, _ = self.body.decode().split("\n\n")
        assert last == "data: [DONE]"
        return [json.loads(event.removeprefix("data: ")) for event in events]


class Client:
    def __init__(self, url, key=None):
        self.url, self.port = url, int(url.rpartition(":")[2])
        self._key = {"Authorization": f"Bearer {key}"} if key else {}
        self.openai = openai.OpenAI(base_url=f"{url}/v1", api_key=key or "none", max_retries=0)

    def send(self, method, path, body=None, headers=None):
        """Send a request, and return the connection without reading from it."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        body = json.dumps(body) if isinstance(body, dict | list) else body
        connection.request(method, path, body, JSON | self._key | (headers or {}))
        return connection

    def ask(self, method, path, body=None, headers=None):
        return read(self.send(method, path, body, headers))

    def post(self, path, **body):
        return self.ask("POST", f"/v1/{path}", body)

    def begin(self, path, **body):
        return self.send("POST", f"/v1/{path}", body)

    def connect(self):
        """A bare connection, with so small a buffer that the server soon notices a slow reader."""
        connection = socket.socket()
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        connection.settimeout(60)
        connection.connect(("127.0.0.1", self.port))
        return connection

    def metric(self, name, **labels):
        """The sum of a metric's samples that have these labels."""
        families = text_string_to_metric_families(self.ask("GET", "/metrics").body.decode())
        samples = (sample for family in families for sample in family.samples)
        name = f"halftile_{name}"
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )


def read(connection):
    with contextlib.closing(connection):
        response = connection.getresponse()
        return Reply(response.status, response.headers, response.read())


@contextlib.contextmanager
def serving(models, keys=(), **limits):
    """Yield a client of a server on another thread. It has the first of the keys."""
    with bind("127.0.0.1", 0, keys) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 32768)
        server = Server(models, listener, keys, Limits(**limits))
        thread = threading.Thread(target=server.run, daemon=True)
        thread.start()
        try:
            yield Client(server.url, *keys[:1])
        finally:
            server.stop()
            thread.join(60)
    assert not thread.is_alive()


def until(condition):
    """Wait for something that the server does in its own time."""
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def user(text):
    return [{"role": "user", "content": text}]

"""Who may ask, the limits, and clients that leave or stall."""

import contextlib
import json
import logging
import select
import socket
import threading

import openai
import pytest
from servers import Client, read, serving, until, user

from halftile.models import LanguageModel
from halftile.server import bind

LONG = {"prompt": "a", "max_tokens": 690, "min_tokens": 690}


@pytest.fixture(scope="module")
def keyed(folder):
    with serving({"lm": LanguageModel.load(folder)}, ["red", "blue"], body=5000, queue=4) as client:
        yield client


@contextlib.contextmanager
def held(model):
    """Keep the scheduler between two steps, so that requests stay unfinished."""
    entered, may_go = threading.Event(), threading.Event()
    model.submit("a", max_new_tokens=2, notify=lambda: entered.set() or may_go.wait())
    entered.wait()
    try:
        yield
    finally:
        may_go.set()


def raw_request(path, body, length=None):
    body = json.dumps(body)
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {length or len(body)}\r\n\r\n{body}".encode()


@pytest.mark.parametrize("host", ["0.0.0.0", "::"])
def test_an_address_beyond_loopback_needs_a_key(host, monkeypatch):
    monkeypatch.setattr(socket.socket, "bind", lambda *_: pytest.fail("it would have listened"))
    with pytest.raises(ValueError, match="needs --api-key"):
        bind(host, 0, [])


def test_an_empty_key_is_no_key():
    with pytest.raises(ValueError, match="not empty"):
        bind("127.0.0.1", 0, [""])


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *[(host, 200) for host in ("localhost:8000", "LOCALHOST", "127.0.0.1", "[::1]:80")],
        *[(host, 403) for host in ("page.test", "localhost.page.test", "127.0.0.1.page.test", "[")],
    ],
)
def test_without_a_key_the_host_must_be_loopback(client, keyed, host, status):
    assert client.ask("GET", "/v1/models", headers={"Host": host}).status == status
    assert keyed.ask("GET", "/v1/models", headers={"Host": host}).status == 200


def test_a_web_page_can_neither_post_nor_read(client):
    page = {"Origin": "https://page.test", "Access-Control-Request-Method": "POST"}
    preflight = client.ask("OPTIONS", "/v1/completions", headers=page)
    listing = client.ask("GET", "/v1/models", headers=page)
    form = client.ask("POST", "/v1/completions", {"prompt": "a"}, {"Content-Type": "text/plain"})
    assert (preflight.status, form.status) == (405, 400)
    assert "access-control" not in f"{preflight.headers}{listing.headers}".lower()


def test_only_health_is_open_without_a_key(keyed):
    for wrong in ("", "Bearer", "Bearer re", "Bearer redd", "Basic red", "Bearer é"):
        for path in ("/v1/models", "/metrics", "/nowhere"):
            assert keyed.ask("GET", path, headers={"Authorization": wrong}).status == 401
    assert Client(keyed.url).ask("GET", "/health").status == 200
    with pytest.raises(openai.AuthenticationError):
        Client(keyed.url, "green").openai.models.list()
    assert keyed.ask("GET", "/nowhere").json["error"]["message"] == "Not Found"


def test_prefixes_are_shared_only_within_a_key(keyed):
    def cached(key):
        reply = Client(keyed.url, key).post("completions", prompt="secret " * 90, max_tokens=1)
        return reply.json["usage"]["prompt_tokens_details"]["cached_tokens"]

    assert (cached("red"), cached("blue")) == (0, 0)
    assert cached("red") > 0


def test_a_request_cannot_name_a_model_to_load_or_a_url_to_fetch(client, folder):
    with pytest.raises(openai.NotFoundError) as refusal:
        client.openai.chat.completions.create(model=str(folder), messages=user("a"))
    assert refusal.value.code == "model_not_found"

    (file := folder / "schema.json").write_text('{"type": "boolean"}')
    with socket.create_server(("127.0.0.1", 0)) as ours:
        url = f"http://127.0.0.1:{ours.getsockname()[1]}/a"
        image = user([{"type": "image_url", "image_url": {"url": url}}])
        assert "image_url" in client.post("chat/completions", messages=image).body.decode()
        for place in (url, file.as_uri()):
            form = {"type": "json_schema", "json_schema": {"schema": {"$ref": place}}}
            assert client.post("completions", prompt="a", response_format=form).status == 400
        assert not select.select([ours], [], [], 0)[0]


def test_prompts_stay_out_of_the_log_even_after_a_failure(lm, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG)
    secret = "Rumpelstiltskin"
    with serving({"lm": lm}) as client:
        client.ask("POST", f"/v1/completions?{secret}", {"prompt": secret})
        client.post("completions", prompt=secret, model=secret)
        client.post(secret, prompt=[secret, 1])
        monkeypatch.setattr(lm, "submit", lambda prompt, **_: {}[prompt])
        failed = client.post("completions", prompt=secret)
    assert (failed.status, failed.json["error"]["type"]) == (500, "server_error")
    assert "/v1/completions 200" in caplog.text
    assert "KeyError" in caplog.text
    assert secret not in caplog.text


def test_a_large_body_is_refused_before_it_has_been_sent(keyed):
    announced = keyed.ask("POST", "/v1/completions", b"", {"Content-Length": str(10**12)})
    assert (announced.status, "5,000" in announced.json["error"]["message"]) == (413, True)
    unending = keyed.send("POST", "/v1/completions", b"", {"Transfer-Encoding": "chunked"})
    unending.send(b"1800\r\n" + b" " * 0x1800 + b"\r\n")
    assert read(unending).status == 413


def test_a_client_that_sends_all_of_a_large_body_still_gets_its_413(keyed):
    assert keyed.post("completions", prompt="a" * 3_000_000).status == 413


def test_endless_headers_end_the_connection(client):
    with client.connect() as connection:
        connection.sendall(b"GET /health HTTP/1.1\r\nCookie: ")
        with pytest.raises(ConnectionError):
            connection.sendall(b"a" * 30_000_000)


def test_a_full_queue_is_a_429_and_a_request_too_large_for_it_a_400(lm):
    with serving({"lm": lm}, queue=4) as client:
        assert client.post("completions", prompt=["a"] * 5).status == 400
        with held(lm):
            first = client.begin("completions", prompt="a", n=3)
            until(lambda: client.metric("queue") == 3)
            assert client.post("completions", prompt="a", n=2).status == 429
            second = client.begin("completions", prompt="a")
            until(lambda: client.metric("queue") == 4)
            full = client.post("completions", prompt="a")
            assert (full.status, full.headers["Retry-After"]) == (429, "1")
            assert client.ask("GET", "/health").status == 200
        assert (read(first).status, read(second).status) == (200, 200)
        assert client.metric("queue") == 0


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_work(lm, stream):
    before = lm.scheduler.stats().new_tokens
    with serving({"lm": lm}) as client:
        with held(lm):
            connection = client.begin("completions", stream=stream, n=2, **LONG)
            until(lambda: client.metric("waiting") == 2)
            connection.close()
            until(lambda: client.metric("requests_total", status="499") == 1)
            assert client.metric("queue") == 0
        until(lambda: client.metric("running") + client.metric("waiting") == 0)
    assert lm.scheduler.stats().new_tokens - before <= 2  # those of `held`


def test_one_bad_prompt_ends_the_others_of_its_request(lm):
    before = lm.scheduler.stats().new_tokens
    with serving({"lm": lm}) as client:
        with held(lm):
            assert client.post("completions", **LONG | {"prompt": ["a", ""]}).status == 400
        until(lambda: client.metric("running") + client.metric("waiting") == 0)
    assert lm.scheduler.stats().new_tokens - before <= 2


def test_a_stream_that_is_not_read_pauses_and_holds_up_nobody(folder, lm, monkeypatch):
    monkeypatch.setattr("halftile.server.limits.UNREAD_TOKENS", 50)
    model = LanguageModel.load(folder)
    body = {"messages": user(""), "stream": True, "logprobs": True, "top_logprobs": 20}
    body |= {"max_tokens": 680, "min_tokens": 680}
    with serving({"lm": model}) as client, client.connect() as slow:
        slow.sendall(raw_request("/v1/chat/completions", body))
        until(lambda: client.metric("new_tokens_total") > 50)
        other = client.post("completions", **LONG).json["choices"][0]["text"]
        assert other == lm.generate("a", max_new_tokens=690, min_new_tokens=690).text
        assert model.scheduler.stats().new_tokens < 690 + 680
        received = b""
        while b"[DONE]" not in received[-100:]:
            received += slow.recv(1 << 16)
        assert model.scheduler.stats().new_tokens == 690 + 680


def test_a_client_that_stalls_is_dropped(lm):
    large = LONG | {"logprobs": 20, "n": 2}
    requests = [b"", b"POST /v1/comp", raw_request("/v1/completions", {}, length=9)]
    requests += [raw_request("/v1/completions", large | {"stream": s}) for s in (False, True)]
    with contextlib.ExitStack() as connections, serving({"lm": lm}, patience=1) as client:
        stalled = [connections.enter_context(client.connect()) for _ in requests]
        for connection, request in zip(stalled, requests, strict=True):
            connection.sendall(request)
        assert [c.recv(12) for c in stalled[:3]] == [b"", b"", b"HTTP/1.1 408"]
        until(lambda: client.metric("requests_total", route="/v1/completions") == 2)
        assert client.metric("queue") == 0
    # The server has stopped, which it does only once it has no connection left.


def test_a_failure_in_a_stream_is_its_last_event(client, monkeypatch):
    def fail(_):
        raise MemoryError("no room")

    monkeypatch.setattr("halftile.models.Request.result", fail)
    last = client.post("completions", prompt="a", stream=True).events[-1]
    assert (last["error"]["type"], last["error"]["message"]) == ("server_error", "no room")

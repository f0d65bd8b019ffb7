"""halftile serve, as a process."""

import json
import os
import signal
import socket
import subprocess
import sys

from embedders import write_embedder, write_reranker
from servers import Client, read, until

from halftile.cli import main


def refuses_connections(client):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", client.port)) != 0


def test_it_serves_a_mix_and_finishes_its_requests_after_sigterm(folder, lm, tmp_path):
    others = [write_embedder(tmp_path / "e"), write_reranker(tmp_path / "r")]
    command = [sys.executable, "-m", "halftile", "serve", folder, *others, "--port", "0"]
    process = subprocess.Popen(
        [*command, "--kv-cache", "8MiB"],
        env=os.environ | {"HALFTILE_API_KEY": "red blue"},
        stderr=subprocess.PIPE,
        text=True,
    )
    try:
        client = Client(process.stderr.readline().split()[-1].removesuffix("/v1"), "blue")
        assert client.url.startswith("http://127.0.0.1:")
        assert Client(client.url).post("embeddings", input="a").status == 401
        assert client.post("embeddings", input="a").status == 200
        assert client.post("rerank", query="a", documents=["b"]).status == 200
        assert client.metric("kv_budget") == 8 * 2**20

        # Its body's last byte is held back, so that this request is sure to be unfinished.
        body = json.dumps({"prompt": "a", "max_tokens": 300, "min_tokens": 300}).encode()
        begun = client.send("POST", "/v1/completions", body[:-1], {"Content-Length": len(body)})
        until(lambda: client.metric("queue") == 1)
        process.send_signal(signal.SIGTERM)
        until(lambda: refuses_connections(client))
        begun.send(body[-1:])
        expected = lm.generate("a", max_new_tokens=300, min_new_tokens=300).text
        assert read(begun).json["choices"][0]["text"] == expected
        assert process.wait(60) == 0
        assert "/v1/completions 200" in process.stderr.read()
    finally:
        process.kill()
        process.communicate()


def test_a_port_that_is_taken_is_reported_before_any_model_is_loaded(tmp_path, capsys):
    with socket.create_server(("127.0.0.1", 0)) as ours:
        assert main(["serve", str(tmp_path), "--port", str(ours.getsockname()[1])]) == 1
    assert "cannot listen on 127.0.0.1, port" in capsys.readouterr().err

"""Embeddings and reranking."""

import asyncio
import threading

import numpy as np
import pytest
from embedders import WIDTH, random_texts
from servers import read, serving, until

from halftile.server.batching import Batcher
from halftile.server.errors import ApiError

TEXTS = random_texts([3, 40, 0, 500, *[5] * 140])


def vectors_of(reply):
    assert [item.index for item in reply.data] == list(range(len(reply.data)))
    return np.array([item.embedding for item in reply.data], np.float32)


@pytest.mark.parametrize("fields", [{}, {"encoding_format": "float"}], ids=["base64", "float"])
def test_vectors_have_the_bits_of_encode(client, embedder, fields):
    reply = client.openai.embeddings.create(model="org/embedder", input=TEXTS, **fields)
    np.testing.assert_array_equal(vectors_of(reply), embedder.encode(TEXTS))
    assert reply.usage.prompt_tokens == 5 + 42 + 2 + 300 + 7 * 140


def test_a_shortened_vector_has_length_one(client, embedder):
    reply = client.openai.embeddings.create(model="org/embedder", input="a cat", dimensions=8)
    start = embedder.encode("a cat")[:8].astype(np.float64)
    np.testing.assert_allclose(vectors_of(reply), [start / np.linalg.norm(start)], atol=2**-22)


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"input": [1, 2]}, "token arrays"),
        ({"input": [[1, 2]]}, "token arrays"),
        ({"input": []}, "input"),
        ({"input": ["a"] * 2049}, "2048"),
        ({"input": ["a", "\udcff"]}, "input.1"),
        ({"input": "a", "dimensions": WIDTH + 1}, "dimensions"),
    ],
)
def test_bad_input_is_a_400_that_names_the_cause(client, fields, named):
    reply = client.post("embeddings", **fields)
    assert reply.status == 400
    assert named in reply.json["error"]["message"]


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_documents_are_ranked_as_the_library_ranks_them(client, reranker, version):
    texts = [*TEXTS[:4], TEXTS[0]]
    body = {"query": "a cat", "documents": [{"text": texts[0]}, *texts[1:]], "top_n": 4}
    reply = client.ask("POST", f"/{version}/rerank", body | {"return_documents": True}).json
    scores, indices = reranker.rank("a cat", texts, top_k=4)
    assert reply["results"] == [
        {"index": i, "relevance_score": score, "document": {"text": texts[i]}}
        for score, i in zip(scores.tolist(), indices.tolist(), strict=True)
    ]
    assert client.post("rerank", query="a", documents=[]).json["results"] == []


@pytest.mark.parametrize(("path", "method"), [("embeddings", "encode"), ("rerank", "predict")])
def test_requests_that_arrive_together_share_a_call(embedder, reranker, monkeypatch, path, method):
    model, may_go = embedder if path == "embeddings" else reranker, threading.Event()
    compute = getattr(model, method)
    monkeypatch.setattr(model, method, lambda *a, **k: may_go.wait() and compute(*a, **k))
    texts = TEXTS[:12]
    bodies = [
        {"input": t} if model is embedder else {"query": "a", "documents": [t]} for t in texts
    ]
    with serving({"model": model}) as client:
        connections = [client.begin(path, **body) for body in bodies]
        until(lambda: client.metric("queue") == len(texts))
        client.ask("GET", "/health")  # by when the last of them has reached its route
        may_go.set()
        together = [read(connection).json for connection in connections]
        assert client.metric("batches_total") <= 2
        assert client.metric("batched_texts_total") == len(texts)
        alone = [client.post(path, **body).json for body in bodies]
    assert [reply | {"id": 0} for reply in together] == [reply | {"id": 0} for reply in alone]


def test_a_batch_outlives_a_request_that_fails_or_leaves():
    calls = []

    def compute(items, scale=1):
        calls.append(items)
        return scale * np.array(items, float)

    async def four_requests():
        run = Batcher(compute, np.ones_like, lambda _: None).run
        tasks = [run([1]), run(["a"]), run([3], scale=2), run([4])]
        tasks = [asyncio.create_task(task) for task in tasks]
        await asyncio.sleep(0)
        tasks[3].cancel()
        return await asyncio.gather(*tasks[:3], return_exceptions=True)

    first, bad, scaled = asyncio.run(four_requests())
    assert (first[0], scaled[0]) == ([1], [6])
    assert isinstance(bad, ApiError)
    assert calls == [[1, "a"], [1], ["a"], [3]]

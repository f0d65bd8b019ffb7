"""halftile serve with LangChain, lm-eval and nginx, all on loopback."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
from typing import Literal

import numpy as np
import openai
import pydantic
import pytest
from embedders import write_embedder
from language_models import TEMPLATE, write_model
from servers import Client, read, serving, until, user

from halftile.models import Embedder, LanguageModel

NGINX = """
daemon off; master_process off; pid nginx.pid; error_log error.log;
events {}
http {
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    upstream halftile { least_conn; server 127.0.0.1:%d; server 127.0.0.1:%d; }
    server {
        listen 127.0.0.1:%d;
        client_max_body_size 8m;
        location / { proxy_pass http://halftile; proxy_http_version 1.1; proxy_read_timeout 1h; }
    }
}
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = write_model(tmp_path_factory.mktemp("lm"))
    settings = {"chat_template": TEMPLATE, "eos_token": "<|end|>"}  # as transformers reads them
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


@pytest.fixture(scope="module")
def lm(folder):
    return LanguageModel.load(folder)


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    return Embedder.load(write_embedder(tmp_path_factory.mktemp("embedder")))


@pytest.fixture(scope="module")
def client(folder, embedder):
    with serving({str(folder): LanguageModel.load(folder), "embedder": embedder}) as client:
        yield client


def test_langchain_chats_streams_and_gets_structured_answers(client, folder, lm):
    from langchain_openai import ChatOpenAI

    class Verdict(pydantic.BaseModel):
        label: Literal["spam", "ham"]

    chat = ChatOpenAI(model=str(folder), base_url=f"{client.url}/v1", api_key="-", max_tokens=60)
    expected = lm.generate(user("Hi"), max_new_tokens=60)
    reply = chat.invoke("Hi")
    assert reply.content == expected.text
    assert reply.usage_metadata["output_tokens"] == len(expected.tokens)
    assert "".join(chunk.content for chunk in chat.stream("Hi")) == expected.text
    assert isinstance(chat.with_structured_output(Verdict).invoke("Hi"), Verdict)


def test_langchain_embeds_texts_and_is_told_not_to_send_tokens(client, embedder):
    from langchain_openai import OpenAIEmbeddings

    place = {"model": "embedder", "base_url": f"{client.url}/v1", "api_key": "-"}
    embeddings = OpenAIEmbeddings(**place, check_embedding_ctx_length=False)
    texts = ["a cat", "tax law"]
    np.testing.assert_array_equal(embeddings.embed_documents(texts), embedder.encode(texts))
    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
        embeddings.client.create(model="embedder", input=[[64, 8415]])


def test_lm_eval_gets_the_likelihoods_of_the_logits(client, folder, lm, tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)  # or it reports each load
    import lm_eval
    from lm_eval.tasks import TaskManager

    rows = [{"question": f"{i} + 1 =", "choices": ["one", "two"], "gold": i % 2} for i in range(3)]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    files = {"data_files": {"test": str(tmp_path / "rows.jsonl")}, "cache_dir": str(tmp_path)}
    shared = {"dataset_path": "json", "dataset_kwargs": files, "test_split": "test"}
    shared |= {"doc_to_text": "question", "doc_to_target": "gold"}
    choosing = {"task": "choose", "output_type": "multiple_choice", "doc_to_choice": "choices"}
    writing = {"task": "write", "generation_kwargs": {"until": ["\n"], "max_gen_toks": 8}}
    results = lm_eval.simple_evaluate(
        "local-completions",
        f"model={folder},base_url={client.url}/v1/completions",
        [
            shared | choosing | {"metric_list": [{"metric": "acc"}]},
            shared | writing | {"metric_list": [{"metric": "exact_match"}]},
        ],
        batch_size=4,
        bootstrap_iters=0,
        task_manager=TaskManager(include_defaults=False),
    )
    for row, sample in zip(rows, results["samples"]["choose"], strict=True):
        for choice, (likelihood, _) in zip(row["choices"], sample["filtered_resps"], strict=True):
            tokens = lm.tokenize(f"{row['question']} {choice}")
            logits = lm.logits(tokens)[:-1].astype(np.float64)
            each = logits[np.arange(len(logits)), tokens[1:]] - np.logaddexp.reduce(logits, axis=1)
            assert likelihood == pytest.approx(each[-4:].sum(), abs=4e-5)  # four float32 values
    for row, sample in zip(rows, results["samples"]["write"], strict=True):
        expected = lm.generate(row["question"], max_new_tokens=8, stop="\n")
        assert sample["filtered_resps"] == [expected.text]


@contextlib.contextmanager
def nginx(folder, *replicas):
    program = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
    if program is None:
        pytest.skip("nginx is not installed")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (folder / "nginx.conf").write_text(NGINX % (*(replica.port for replica in replicas), port))
    process = subprocess.Popen([program, "-p", folder, "-e", "error.log", "-c", "nginx.conf"])
    try:
        # It writes this file once it listens.
        until(lambda: (folder / "nginx.pid").exists() or process.poll() is not None)
        assert process.poll() is None
        yield Client(f"http://127.0.0.1:{port}", "key")
    finally:
        process.terminate()
        process.wait()


def test_two_replicas_behind_nginx_give_one_answer_and_either_may_go(folder, lm, tmp_path):
    expected = lm.generate(user("Hi"), max_new_tokens=30, temperature=1, seed=5).text
    body = {"messages": user("Hi"), "max_tokens": 30, "temperature": 1, "seed": 5, "stream": True}

    def answers(count):
        replies = map(read, [front.begin("chat/completions", **body) for _ in range(count)])
        deltas = ([event["choices"][0]["delta"] for event in reply.events] for reply in replies)
        return {"".join(delta.get("content", "") for delta in each) for each in deltas}

    with contextlib.ExitStack() as staying, contextlib.ExitStack() as going:
        replicas = [
            stack.enter_context(serving({"lm": LanguageModel.load(folder)}, ["key"]))
            for stack in (staying, going)
        ]
        front = staying.enter_context(nginx(tmp_path, *replicas))
        assert answers(8) == {expected}
        assert all(replica.metric("new_tokens_total") for replica in replicas)
        assert Client(front.url).ask("GET", "/v1/models").status == 401
        going.close()
        assert answers(4) == {expected}

"""Reranking, structured answers, duplicates and metadata, from Python and from the command line."""

import json
from pathlib import Path

import numpy as np
import pytest
from embedders import write_embedder, write_reranker
from language_models import write_model
from numpy.testing import assert_allclose, assert_array_equal

import halftile as ht
from halftile import models
from halftile.models import Embedder, LanguageModel, Reranker

CHAT = [{"role": "user", "content": "Hi"}]


@pytest.fixture(autouse=True)
def checkpoints(command):
    for name, write in {"lm": write_model, "bert": write_embedder, "cross": write_reranker}.items():
        Path(name).mkdir()
        write(Path(name))


def test_reranking():
    reranker = Reranker.load(name_or_folder="cross", dtype=None, quantize=None, revision=None)
    documents = ["a cat", "a dog", "tax law"]
    pairs = [("pets", document) for document in documents]
    scores, indices = reranker.rank(query="pets", documents=documents, top_k=2)
    assert_array_equal(scores, np.sort(reranker.predict(pairs=pairs))[:0:-1])
    assert_array_equal(reranker.predict(pairs)[indices], scores)
    assert reranker.count_tokens(pairs).tolist() == [11, 11, 13]
    assert (len(reranker.labels), reranker.max_tokens) == (1, 300)
    assert isinstance(models.load("cross"), Reranker)


def test_long_texts():
    embedder, text = Embedder.load("bert"), "a " * 298 + "b " * 298
    assert len(embedder.tokenizer.encode(text)) == 598
    assert embedder.count_tokens([text]).tolist() == [300]
    halves = embedder.encode(["a " * 298, "b " * 298])
    assert_array_equal(embedder.encode(text, long_texts="truncate"), halves[0])
    assert_allclose(embedder.encode(text, long_texts="average"), halves.mean(0), atol=1e-6)
    assert embedder.fingerprint == Embedder.load("bert", quantize="int8").fingerprint


def test_structured_answers_and_probabilities():
    lm = LanguageModel.load("lm", kv_cache=2**24)
    assert lm.generate(CHAT, choices=["yes", "no"]).text in ("yes", "no")
    assert lm.generate(CHAT, regex="[0-9]{3}").text.isdecimal()
    assert json.loads(lm.generate(CHAT, schema={"type": "boolean"}).text) in (True, False)
    assert lm.generate([1], max_new_tokens=2, logit_bias={9: 100}).tokens == [9, 9]

    options = {"max_new_tokens": 3, "min_p": 0.1, "presence_penalty": 1, "frequency_penalty": 1}
    answer = lm.generate(CHAT, logprobs=2, prompt_logprobs=True, **options)
    assert [each.token for each in answer.logprobs] == answer.tokens
    assert (len(answer.logprobs[0].top), bool(answer.tool_calls)) == (2, False)
    total = sum(each.logprob for each in answer.logprobs)
    assert_allclose(lm.score(prompts=[CHAT], continuations=[answer.tokens]), [[total]], rtol=1e-12)

    request = lm.submit(CHAT, notify=lambda: None, max_unread=256, prefix_key="mine", **options)
    assert request.result().tokens == [delta.token for delta in request.read()] == answer.tokens


def test_duplicates():
    rows = np.arange(5.0)[:, None]
    duplicate_of, distances = ht.duplicates(data=rows, radius=1, metric="euclidean")
    assert duplicate_of.tolist() == [-1, 0, -1, 2, -1]
    assert_array_equal(distances, [np.nan, 1, np.nan, 1, np.nan])
    assert ht.duplicates(rows, 0, against=rows[3:])[0].tolist() == [-1, -1, -1, 0, 1]


def test_metadata():
    rows = np.eye(3)
    index = ht.Index(rows, metadata={"source": ["a", "a", "b"], "year": 2023})
    assert index.search(rows[0], 1, where={"source": ["b", "c"]}).indices.item() == 2
    index.upsert(rows[0], ids=0, metadata={"source": "c"})
    index.replace(rows[:2], where={"source": "a"}, metadata={"source": "a"})
    assert index.metadata()["source"].tolist() == ["c", "b", "a", "a"]
    assert index.metadata(ids=[0, 2])["year"].tolist() == [None, 2023]
    assert index.remove(where={"source": "a"}) == 2


def test_commands_that_keep_the_rows(command):
    Path("posts.csv").write_text("text,n\na cat,01\ntax law,02\na cat,03\n")
    command("dedupe posts.csv --text-column text --model bert --radius 0 -o c.csv --dropped d.csv")
    assert Path("c.csv").read_text().splitlines() == ["text,n", "a cat,01", "tax law,02"]
    assert {"row", "duplicate_of", "distance"} <= set(
        Path("d.csv").read_text().split()[0].split(",")
    )

    command("generate lm --input c.csv --template 'Pet? {text}' --choices Yes,No -o labelled.csv")
    header, *rows = (line.split(",") for line in Path("labelled.csv").read_text().splitlines())
    assert header == ["text", "n", "answer", "p_Yes", "p_No", "error"]
    assert [row[1] for row in rows if row[2] in ("Yes", "No")] == ["01", "02"]

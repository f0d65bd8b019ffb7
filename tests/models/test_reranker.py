"""Every family of sequence classifiers, and a published one, against CrossEncoder in float64."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from embedders import MODERNBERT, random_texts, save_random, write_embedder, write_json
from language_models import change_tensors, write_model
from numpy.testing import assert_allclose, assert_array_equal
from sentence_transformers import CrossEncoder

import halftile as ht
from halftile import models
from halftile.models import CheckpointError, Embedder, LanguageModel, Reranker

MS_MARCO = "cross-encoder/ms-marco-MiniLM-L6-v2"
KIND = "AutoModelForSequenceClassification"
MODES = [{}, {"dtype": ht.bfloat16}, {"quantize": "int8"}]

# Neither text cut, either one, and both, with the longer first, second and neither.
LENGTHS = [(0, 0), (5, 0), (3, 40), (20, 400), (400, 20), (200, 210), (210, 200), (170, 170)]
PAIRS = [tuple(random_texts(lengths, seed)) for seed, lengths in enumerate(LENGTHS)]


def save_reranker(folder, family="bert", **settings):
    save_random(folder, KIND, family, {"num_labels": 1} | settings)
    if family == "bert":
        named = {"tokenizer_class": "BertTokenizer", "do_lower_case": False}
        write_json(folder / "tokenizer_config.json", named)
    return folder


def assert_same_scores(folder, limit=None):
    theirs = CrossEncoder(str(folder), device="cpu", max_length=limit).double()
    logits = theirs.predict(PAIRS, activation_fn=torch.nn.Identity())
    expected = CrossEncoder(str(folder), device="cpu", max_length=limit).double().predict(PAIRS)
    scores = Reranker.load(folder, dtype=np.float32).predict(PAIRS)
    assert scores.dtype == np.float32
    # As for an embedder's vectors, and the activations have slopes of at most 1.
    assert_allclose(scores, expected, rtol=0, atol=200 * 2**-24 * max(1, np.abs(logits).max()))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_reranker(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def model(folder):
    return Reranker.load(folder)


@pytest.mark.parametrize(
    ("family", "settings", "limit"),
    [
        ("bert", {}, None),
        ("bert", {"num_labels": 3}, None),
        (
            "bert",
            {"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"},
            None,
        ),
        ("distilbert", {"hidden_dim": 160}, None),
        ("roberta", {"type_vocab_size": 1}, 298),
        ("xlm-roberta", {"num_labels": 2}, 298),
        ("mpnet", {}, 298),
        ("modernbert", MODERNBERT, None),
        ("modernbert", MODERNBERT | {"classifier_pooling": "mean", "norm_bias": True}, None),
    ],
)
def test_each_family(tmp_path, family, settings, limit):
    assert_same_scores(save_reranker(tmp_path, family, **settings), limit)


def test_what_sentence_transformers_saves_today(folder, tmp_path):
    theirs = CrossEncoder(str(folder), device="cpu", max_length=51, activation_fn=torch.nn.Tanh())
    theirs.save(str(tmp_path), create_model_card=False)
    assert Reranker.load(tmp_path).max_tokens == 51
    assert_same_scores(tmp_path)


def test_ms_marco_in_every_mode():
    query = "How many people live in Berlin?"
    documents = [
        "Berlin is known for its museums.",
        "Berlin has 3.5 million people.",
        "",
        "No. " * 99,
    ]
    expected = (
        CrossEncoder(MS_MARCO, device="cpu").double().predict([(query, d) for d in documents])
    )
    for mode, error in zip(MODES, (1e-4, 0.1, 0.5), strict=True):
        scores, indices = Reranker.load(MS_MARCO, **mode).rank(query, documents)
        assert indices[:2].tolist() == [1, 0]
        assert_allclose(scores, expected[indices], rtol=0, atol=error)
    with pytest.raises(CheckpointError, match=r"load it with Reranker\.load"):
        Embedder.load(MS_MARCO)


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_same_bits_alone_and_together_on_any_threads(folder, mode):
    model = Reranker.load(folder, **mode)
    together = model.predict(PAIRS * 5)
    for threads in (1, 3):
        with ht.config_context(threads=threads):
            assert_array_equal([model.predict(pair) for pair in PAIRS] * 5, together)


def test_long_texts_are_cut_as_the_tokenizer_cuts_them(model):
    tokenizer = model._reader.tokenizer.from_str(model._reader.tokenizer.to_str())
    tokenizer.enable_truncation(model.max_tokens, strategy="longest_first")
    for lengths in [(2500, 2600), (2600, 2500), (5, 5000), (148, 149), (149, 149), (149, 2500)]:
        pair = tuple(" ".join("a" * n) for n in lengths)
        (batch,) = model._tokenized(model._checked([pair]), threads=1)
        expected = tokenizer.encode(*pair)
        assert batch.tokens.tolist() == expected.ids
        assert batch.second_texts.tolist() == [expected.type_ids.index(1)]
        assert model.count_tokens([pair]).tolist() == [len(expected)]


def test_rank_is_best_first_with_ties_to_the_lower_index(model):
    documents = ["one", "two", "one", "", "two"]
    scores = model.predict([("a query", document) for document in documents])
    order = sorted(range(5), key=lambda i: (-scores[i], i))
    ranking = model.rank("a query", iter(documents))
    assert_array_equal(ranking.indices, np.array(order), strict=True)
    assert_array_equal(ranking.scores, scores[order], strict=True)
    assert model.rank("a query", pd.Series(documents), top_k=2).indices.tolist() == order[:2]
    assert model.rank("a query", documents, top_k=10**30).indices.tolist() == order
    assert model.rank("a query", []).scores.shape == model.predict([]).shape == (0,)


def test_containers_of_pairs(model):
    expected = model.predict(PAIRS)
    for pairs in (iter(PAIRS), np.array(PAIRS), [list(pair) for pair in PAIRS], pd.Series(PAIRS)):
        assert_array_equal(model.predict(pairs), expected)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda m: m.predict("ab"), TypeError, "pairs of strings.*got str"),
        (lambda m: m.predict(pd.DataFrame(PAIRS)), TypeError, "zip.*got DataFrame"),
        (lambda m: m.predict(set(PAIRS)), TypeError, "pairs is a set"),
        (lambda m: m.predict(["ab", "cd", "ef"]), TypeError, "position 0 is 'ab', not two"),
        (lambda m: m.predict([("a", "b", "c")]), ValueError, "position 0 has 3 texts"),
        (lambda m: m.predict([("a", "b"), ("a", None)]), TypeError, "position 1 is None"),
        (lambda m: m.predict([("a", "\ud800")]), ValueError, "position 0 .* lone surrogate"),
        (lambda m: m.rank(None, []), TypeError, "the query is None"),
        (lambda m: m.rank("a", "bc"), TypeError, "documents must be several strings"),
        (lambda m: m.rank("a", ["b", 3]), TypeError, "document at position 1 is 3"),
        (lambda m: m.rank("a", ["b"], top_k=0), ValueError, "at least 1"),
        (lambda m: m.rank("a", ["b"], top_k=1.5), TypeError, "whole number"),
    ],
)
def test_bad_input(model, call, error, message):
    with pytest.raises(error, match=message):
        call(model)


def test_a_checkpoint_for_another_class_names_the_right_one(folder, tmp_path):
    folders = {
        Reranker: folder,
        Embedder: write_embedder(tmp_path / "embedder"),
        LanguageModel: write_model(tmp_path / "language"),
    }
    for right, place in folders.items():
        assert type(models.load(place)) is right
        for wrong in folders.keys() - {right}:
            with pytest.raises(CheckpointError, match=rf"with {right.__name__}\.load, not"):
                wrong.load(place)


def test_a_head_that_is_missing_or_unknown_is_refused_by_name(tmp_path):
    path = save_reranker(tmp_path, num_labels=2) / "config.json"
    with pytest.raises(ValueError, match="has 2 labels; use predict"):
        Reranker.load(tmp_path).rank("a", ["b"])
    change_tensors(tmp_path, lambda tensors: tensors.pop("bert.pooler.dense.bias"))
    with pytest.raises(CheckpointError, match=r"lacks bert\.pooler\.dense\.bias"):
        Reranker.load(tmp_path)
    named = {"sentence_transformers": {"activation_fn": "mine.Step"}}
    write_json(path, json.loads(path.read_text()) | named)
    with pytest.raises(CheckpointError, match=r"mine\.Step"):
        Reranker.load(tmp_path)

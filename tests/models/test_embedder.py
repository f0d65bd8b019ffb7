"""A vector depends on its text alone, whatever holds the texts; and bad input is named."""

import itertools
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from embedders import WIDTH, cosines, random_texts, write_embedder, write_modules
from language_models import change_tensors
from numpy.testing import assert_allclose, assert_array_equal

import halftile as ht
from halftile.models import Embedder, text_reader

MODES = [{}, {"dtype": ht.bfloat16}, {"quantize": "int8"}]
FEW = ["one", "", "and Three"]
FINGERPRINT = "5f9fe43ec3eb3c3029620e05ddbadd20"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    plain = write_embedder(tmp_path_factory.mktemp("model"))
    return write_modules(plain, {}, {"in_features": WIDTH, "out_features": 40}, "Normalize")


@pytest.fixture(scope="module")
def model(folder):
    return Embedder.load(folder)


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_same_bits_alone_among_a_thousand_in_any_order_on_any_threads(folder, mode, monkeypatch):
    monkeypatch.setattr(text_reader, "BATCH_CHARACTERS", 5000)
    model, rng = Embedder.load(folder, **mode), np.random.default_rng(0)
    texts = random_texts([*range(70), 254, 255, 298, 400, *rng.integers(0, 20, 926)])
    whole = model.encode(texts)
    assert_array_equal([model.encode(text) for text in texts[:80]], whole[:80])
    for threads in (1, 2, 3, 8):
        order = rng.permutation(len(texts))
        with ht.config_context(threads=threads):
            assert_array_equal(model.encode([texts[i] for i in order]), whole[order])
    with ThreadPoolExecutor(4) as callers:
        parts = callers.map(model.encode, (texts[i : i + 125] for i in range(0, 1000, 125)))
        assert_array_equal(np.concatenate(list(parts)), whole)


@pytest.mark.kernels
@pytest.mark.parametrize(("mode", "least"), [*zip(MODES, (0.999999, 0.9999, 0.995), strict=True)])
def test_each_kernel_is_close_and_ignores_the_batch(folder, mode, least, isa):
    texts = random_texts([0, 15, 33])
    with ht.config_context(max_isa="portable"):
        expected = Embedder.load(folder).encode(texts)
    model = Embedder.load(folder, **mode)
    together = model.encode(texts)
    assert cosines(together, expected).min() > least
    assert_array_equal([model.encode(text) for text in texts], together)


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_nan_in_one_text_reaches_no_other(tmp_path, mode):
    words = "embeddings.word_embeddings.weight"
    change_tensors(write_embedder(tmp_path), lambda tensors: tensors[words][3].fill(np.nan))
    model = Embedder.load(tmp_path, **mode)
    vectors = model.encode(["odd", "?", "even", "?"])
    assert np.isnan(vectors[1::2]).all()
    assert np.isfinite(vectors[::2]).all()


def test_settings_after_loading_change_nothing(model):
    expected = model.encode(FEW * 30)
    with ht.config_context(precision="allow_bf16", max_isa="portable"):
        assert_array_equal(model.encode(FEW * 30), expected)


@pytest.mark.parametrize(
    "container",
    [
        tuple,
        iter,
        np.array,
        lambda texts: np.array(texts, object),
        lambda texts: np.array(texts, np.dtypes.StringDType()),
        lambda texts: pd.Series(texts, index=[7, 2, 0]),
        lambda texts: pd.Series(texts, dtype="category"),
        pa.array,
        lambda texts: pa.array(texts).dictionary_encode(),
        lambda texts: pa.chunked_array([texts[:1], texts[1:]], pa.large_string()),
    ],
)
def test_containers(model, container):
    assert_array_equal(model.encode(container(FEW)), model.encode(FEW), strict=True)


def test_shapes(model):
    assert model.encode([]).shape == model.encode(iter(())).shape == (0, 40)
    assert model.encode([], truncate_dim=3).shape == (0, 3)
    assert (model.encode("").shape, model.encode("").dtype) == ((40,), np.float32)


def test_normalize(model):
    raw = model.encode(FEW, normalize=False)
    lengths = np.linalg.norm(raw, axis=1, keepdims=True)
    assert (lengths > 1.5).all()
    assert_allclose(model.encode(FEW), raw / lengths, rtol=1e-6)
    assert_array_equal(model.encode(FEW, normalize=True), model.encode(FEW))


@pytest.mark.parametrize(
    ("texts", "error", "message"),
    [
        (["a", None], TypeError, "position 1 is None"),
        (["a"] * 9000 + [3], TypeError, "position 9000 is 3"),
        (pd.Series(["a", "b", None]), TypeError, "position 2 is (nan|None)"),
        (pa.array([None, "a"]), TypeError, "position 0 is None"),
        ([["a", "b"]], TypeError, r"position 0 is \['a', 'b'\]"),
        (["a"] * 9000 + ["b\ud800"], ValueError, "position 9000 .* lone surrogate"),
        (["a", " " * 9000 + "b" * 9000 + " \udc00"], ValueError, "position 1 .* lone surrogate"),
        (pd.DataFrame({"text": FEW}), TypeError, "one column of strings"),
        ({"text": FEW}, TypeError, "got dict"),
        (set(FEW), TypeError, "texts is a set"),
        (b"bytes", TypeError, "got bytes"),
        (None, TypeError, "got NoneType"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_bad_texts(model, texts, error, message):
    with pytest.raises(error, match=message):
        model.encode(texts)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"prompt": 1}, TypeError, "prompt must be a string"),
        ({"prompt": "\ud800"}, ValueError, "the prompt .* lone surrogate"),
        ({"prompt_name": "x"}, ValueError, "no prompt named 'x'; it has query, document"),
        ({"prompt": "a", "prompt_name": "query"}, ValueError, "not both"),
        ({"normalize": "no"}, TypeError, "normalize must be"),
        ({"long_texts": "mean"}, ValueError, "'truncate' or 'average'"),
        ({"long_texts": "average", "prompt": "a " * 400}, ValueError, "prompt fills all 300"),
        ({"truncate_dim": 41}, ValueError, "from 1 to 40"),
        ({"truncate_dim": 2.0}, TypeError, "whole number"),
    ],
)
def test_bad_options(model, options, error, message):
    with pytest.raises(error, match=message):
        model.encode(FEW, **options)


def test_cut_texts_are_counted(model):
    texts = [*random_texts([297, 298, 299]), "a " * 5000, "a" + " " * 5000]
    assert sum(part.cut for part in model._stream(texts)) == 2
    with ht.profile() as profile:
        model.encode(texts)
    (call,) = (call for call in profile.calls if call.op == "encode")
    assert (call.shape, call.counts) == ((299 + 3 * 300 + 3,), {"texts": 5, "cut_texts": 2})
    assert call.zones["products"] > 0


@pytest.mark.parametrize("unit", ["ab c ", " ", "z", "東", "a,"])
def test_little_of_a_huge_text_is_tokenised(model, unit, monkeypatch):
    seen, encode = [], model._reader._encode
    monkeypatch.setattr(model._reader, "_encode", lambda texts: seen.extend(texts) or encode(texts))
    vector = model.encode(f"so {unit * 5_000_000}, it ends")
    assert sum(len(piece.first) for piece in seen) < 200_000
    assert_array_equal(vector, model.encode(f"so {unit * 300}, it ends"))


def test_pieces_have_the_tokens_of_the_whole(model):
    rng = np.random.default_rng(0)
    parts = ["word", "x" * 150, " " * 900, "\n", ",", "[MASK]", "é", "\0" * 700]
    for _ in range(40):
        text = "".join(rng.choice(np.array(parts, object), rng.integers(20, 300)))
        (batch,) = model._tokenized([text], "", "truncate", threads=1)
        whole = model.tokenizer.encode(text).ids
        assert batch.tokens.tolist() == [*whole[:-1][:299], whole[-1]]


def test_memory_is_the_results(model, monkeypatch):
    monkeypatch.setattr(text_reader, "BATCH_CHARACTERS", 1000)
    tracemalloc.start()
    with ht.config_context(threads=2):
        vectors = model.encode("a" + " " * (i % 100) for i in range(10_000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert vectors.shape == (10_000, 40)
    assert peak < vectors.nbytes + 300_000


def test_a_stream_reads_only_a_little_ahead(model):
    numbers = itertools.count()
    with ht.config_context(threads=2):
        first = next(model._stream("a text" for _ in numbers))
    assert next(numbers) <= 4 * len(first.vectors)


@pytest.mark.parametrize("options", [{}, {"normalize": False}, {"truncate_dim": 7}], ids=str)
@pytest.mark.parametrize("prompt", ["", "a b: "])
def test_every_window_of_a_long_text_counts_by_its_tokens(model, prompt, options, monkeypatch):
    letters = np.random.default_rng(0).choice(list("abcdefgh"), 1500)
    size = model.max_tokens - 2 - len(prompt.replace(" ", ""))
    windows = [" ".join(letters[i : i + size]) for i in range(0, len(letters), size)]
    whole = model.encode(windows, prompt=prompt, normalize=options.get("normalize"))
    expected = np.average(whole, axis=0, weights=[len(window.split()) for window in windows])
    expected /= 1 if "normalize" in options else np.linalg.norm(expected)

    options = options | {"prompt": prompt}
    vectors = model.encode(["one", " ".join(letters), ""], long_texts="average", **options)
    assert_allclose(vectors[1], expected[: vectors.shape[1]], atol=2**-21 * abs(expected).max())
    assert_array_equal(vectors[::2], model.encode(["one", ""], **options))


def test_averaging_reads_a_text_of_many_pieces_to_its_end(model):
    text = "ab, " * 300 + " " * 200_000 + "x" * 90_000 + " cd" * 100
    (batch,) = model._tokenized([text], "", "average", threads=4)
    own = [token for token in batch.tokens.tolist() if token not in (0, 2)]
    assert own == model.tokenizer.encode(text, add_special_tokens=False).ids


def test_the_tokenizer_is_a_copy_that_does_not_truncate(folder):
    model, text = Embedder.load(folder), "a " * 500
    assert len(model.tokenizer.encode(text)) == 502
    model.tokenizer.enable_truncation(5)
    assert model.count_tokens([text, "", "ab"]).tolist() == [model.max_tokens, 2, 4]


def test_the_fingerprint_follows_the_weights_and_the_pooling_alone(tmp_path):
    plain = write_embedder(tmp_path)
    # Files keep this value, so it must never change.
    assert {Embedder.load(plain, **mode).fingerprint for mode in MODES} == {FINGERPRINT}
    seen = [Embedder.load(write_modules(plain, {})).fingerprint]
    assert seen == [FINGERPRINT]
    seen.append(Embedder.load(write_modules(plain, {"pooling_mode": "cls"})).fingerprint)
    name = "encoder.layer.1.output.dense.weight"
    change_tensors(plain, lambda tensors: tensors.update({name: tensors[name] * np.float32(1.01)}))
    assert len({*seen, Embedder.load(plain).fingerprint}) == 3

"""Whole models and clusterings on the kernels that this CPU prefers, against the portable ones.

One job mixes instruction sets: on a Xeon, tiles multiply many rows, VNNI a few, and AVX-512 does
the rest. The xeon lane runs these tests on an emulator of that CPU.
"""

import numpy as np
import pytest
from embedders import cosines, random_texts, write_embedder
from language_models import random_tokens, write_model
from numpy.testing import assert_array_equal
from samples import normal

import halftile as ht
from halftile.cluster import DBSCAN, HDBSCAN, KMeans
from halftile.models import Embedder, LanguageModel

pytestmark = pytest.mark.kernels

# With the least cosine to the float32 result. One rounding leaves a relative error of 2**-24, 2**-9
# and about 2**-7. Two layers may make it ten times that, and the cosine loses half of its square.
each_mode = pytest.mark.parametrize(
    ("mode", "least"),
    [
        ({"dtype": np.float32}, 1 - 1e-9),
        ({"dtype": ht.bfloat16}, 0.9998),
        ({"quantize": "int8"}, 0.995),
    ],
    ids=["float32", "bfloat16", "int8"],
)


def portably(job):
    with ht.config_context(max_isa="portable"):
        return job()


def on_tiles_if_there_are_any(job, expected=True):
    with ht.profile() as profile:
        result = job()
    if expected and ht.machine().has_amx_bf16:
        assert any("amx" in call.kernel for call in profile.calls), profile.calls
    return result


@each_mode
def test_a_language_model(tmp_path, mode, least):
    folder, prompt = write_model(tmp_path), random_tokens(70)
    expected = portably(lambda: LanguageModel.load(folder, dtype=np.float32).logits(prompt))
    model = LanguageModel.load(folder, **mode)
    logits = on_tiles_if_there_are_any(
        lambda: model.logits(prompt), mode.get("dtype") != np.float32
    )
    assert np.median(cosines(logits, expected)) > least

    # Prefill, decode and a batch multiply different numbers of rows, and must agree on each token.
    prompts = [prompt[:length] for length in (70, 1, 2, 17, 33)]
    options = {"min_new_tokens": 6, "max_new_tokens": 6}
    alone = [model.generate(each, **options).tokens for each in prompts]
    assert [each.tokens for each in model.generate_batch(prompts, **options)] == alone
    whole = model.logits([*prompt, *alone[0]])[len(prompt) - 1 : -1]
    whole[:, 256] = -np.inf  # the end token
    assert whole.argmax(axis=1).tolist() == list(alone[0])


@each_mode
def test_an_embedder(tmp_path, mode, least):
    folder, texts = write_embedder(tmp_path), random_texts([0, 1, 14, 31, 63, 130])
    expected = portably(lambda: Embedder.load(folder).encode(texts))
    model = Embedder.load(folder, **mode)
    vectors = on_tiles_if_there_are_any(
        lambda: model.encode(texts), mode.get("dtype") != np.float32
    )
    assert cosines(vectors, expected).min() > least
    assert_array_equal([model.encode(text) for text in texts], vectors)


@pytest.mark.parametrize("precision", ["strict", "allow_bf16"])
@pytest.mark.parametrize(
    "estimator",
    [DBSCAN(eps=9.6), HDBSCAN(10, copy=True), KMeans(40, n_init=1, random_state=0)],
    ids=lambda estimator: type(estimator).__name__,
)
def test_a_clustering(estimator, precision):
    data = normal((900, 70)) + 3 * normal((6, 70), seed=1)[np.arange(900) % 6]
    expected = portably(lambda: estimator.fit_predict(data))
    assert expected.max() >= 5
    ht.set_config(precision=precision)
    assert_array_equal(on_tiles_if_there_are_any(lambda: estimator.fit_predict(data)), expected)

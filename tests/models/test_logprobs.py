"""Log-probabilities are the float64 log-softmax of the model's own logits."""

import numpy as np
import pytest
from language_models import load_chat_model, random_tokens, sentencepiece_tokenizer, write_model
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_softmax
from tokenizers import pre_tokenizers

import halftile as ht
from halftile.models import LanguageModel

ERROR = 1e-12  # of a sum of 258 float64 terms and its logarithm, with room to spare


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return LanguageModel.load(write_model(tmp_path_factory.mktemp("model")))


def reference(model, tokens):
    return log_softmax(model.logits(tokens[:-1]).astype(np.float64), axis=1)


@pytest.mark.parametrize("length", [1, 2, 129, 130, 300])
@pytest.mark.parametrize(
    "options", [{"temperature": 2, "repetition_penalty": 2}, {"regex": "a{9}"}]
)
def test_they_come_before_any_sampling(model, length, options):
    prompt = random_tokens(length)
    result = model.generate(prompt, max_new_tokens=6, logprobs=3, prompt_logprobs=True, **options)
    tokens, reported = prompt + result.tokens, result.prompt_logprobs + result.logprobs
    assert [each.token for each in reported] == tokens[1:]
    for each, row in zip(reported, reference(model, tokens), strict=True):
        top = np.argsort(-row, kind="stable")[:3]
        assert_allclose(each.top, np.c_[top, row[top]], rtol=0, atol=ERROR)
        assert abs(each.logprob - row[each.token]) < ERROR
    only = model.generate(prompt, max_new_tokens=0, logprobs=3, prompt_logprobs=True)
    assert (only.prompt_logprobs, only.logprobs) == (result.prompt_logprobs, [])


def test_score_sums_them_and_reads_each_prompt_once(model):
    prompts, labels = [random_tokens(300, 7), "Hello" * 20], ["a", "東 b", [5, 6]]
    with ht.profile() as profile:
        scores = model.score(prompts, labels)
    assert (scores.shape, scores.dtype) == ((2, 3), np.float64)
    assert profile.calls[0].counts["reused_tokens"] == 2 * (299 + 99)
    for (i, j), score in np.ndenumerate(scores):
        label = model.tokenize(labels[j])
        rows = reference(model, model.tokenize(prompts[i]) + label)[-len(label) :]
        assert abs(score - rows[range(len(label)), label].sum()) < ERROR * len(label)
        assert_array_equal(model.score([prompts[i]], [labels[j]]), [[score]])
    assert model.score([], labels).shape == (0, 3)


def test_a_continuation_gets_no_space_that_it_lacks(tmp_path):
    tokenizer = sentencepiece_tokenizer()
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(split=False)
    model = load_chat_model(tmp_path, "", tokenizer)
    assert_array_equal(model.score(["b"], ["a", " a"]), model.score(["b"], [[1], [3]]))


def test_a_bad_continuation_is_named(model):
    with pytest.raises(ValueError, match="continuation 1 is empty"):
        model.score(["a"], ["b", ""])
    with pytest.raises(ValueError, match="prompt 0 with continuation 0 has 701 tokens"):
        model.score([[1] * 700], ["b"])
    with pytest.raises(TypeError, match="continuations must be a list"):
        model.score(["a"], "b")


def test_a_token_has_its_bytes(model):
    assert b"".join(map(model.token_bytes, model.tokenize("東<|end|>"))) == "東<|end|>".encode()

"""A published model, against transformers."""

import numpy as np
import pytest
import torch
import transformers
from language_models import SMOLLM2, make_draft
from scipy.special import log_softmax

import halftile as ht
from halftile.models import LanguageModel
from halftile.models.generation import ngrams, speculation

CHAT = [
    {"role": "user", "content": "Café, naïve, 東京 and 🙂: what have  these 4 in common?"},
    {"role": "assistant", "content": " They are not ASCII.\n\n"},
    {"role": "user", "content": "Name the capital of France."},
]


@pytest.fixture(scope="module")
def model():
    return LanguageModel.load(SMOLLM2)


@pytest.fixture(scope="module")
def tokens():
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM2)
    return tokenizer.apply_chat_template(CHAT, add_generation_prompt=True)["input_ids"]


def test_logits_match_transformers(model, tokens):
    def theirs(dtype):
        model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=dtype)
        with torch.inference_mode():
            return model(torch.tensor([tokens])).logits[0].double().numpy()

    reference = theirs(torch.float64)
    exact = LanguageModel.load(SMOLLM2, dtype=np.float32).logits(tokens)
    assert np.abs(exact - reference).max() < 1e-4 * np.ptp(reference)
    assert np.std(model.logits(tokens) - reference) < np.std(theirs(torch.bfloat16) - reference)


def test_int8_stays_close(model, tokens):
    quantized = LanguageModel.load(SMOLLM2, quantize="int8")
    exact, own = (log_softmax(m.logits(tokens), axis=1) for m in (model, quantized))
    assert 0 < (np.exp(exact) * (exact - own)).sum(axis=1).mean() < 0.01
    assert quantized.nbytes < 136e6


def test_a_chat_has_transformers_tokens(model, tokens):
    assert model.tokenize(CHAT) == tokens


def test_it_answers_and_stops(model):
    result = model.generate(CHAT[2:], speculate=False)
    assert (result.text, result.finish_reason) == ("The capital of France is Paris.", "stop")


@pytest.mark.parametrize("options", [{}, {"temperature": 0.8, "top_k": 40, "seed": 1}], ids=str)
def test_the_draft_is_mostly_right_and_changes_nothing(model, options, monkeypatch):
    monkeypatch.setattr(speculation, "MOST_PROPOSALS", 1)  # so that each proposal is judged
    monkeypatch.setattr(ngrams, "guess", lambda tokens: None)
    chat = [{"role": "user", "content": "Why do cats purr?"}]
    with ht.profile() as profile:
        result = make_draft(model).generate(chat, max_new_tokens=48, **options)
    assert result == model.generate(chat, max_new_tokens=48, speculate=False, **options)
    counts = profile.calls[0].counts
    assert counts["accepted_tokens"] > 0.6 * counts["proposed_tokens"] > 0

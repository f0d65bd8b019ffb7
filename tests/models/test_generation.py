"""What generate, stream and generate_batch return, and how they choose tokens."""

import json

import numpy as np
import pytest
from language_models import CONTEXT, END, VOCABULARY, make_draft, random_tokens, write_model
from scipy.special import softmax
from scipy.stats import chisquare

import halftile as ht
from halftile.models import LanguageModel

PROMPT = random_tokens(12)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return LanguageModel.load(write_model(tmp_path_factory.mktemp("model")))


def greedy_by_logits(model, prompt, count, penalty=1.0):
    tokens = list(prompt)
    for _ in range(count):
        logits = model.logits(tokens)[-1]
        seen = np.unique(tokens)
        logits[seen] = np.where(logits[seen] < 0, logits[seen] * penalty, logits[seen] / penalty)
        logits[END] = -np.inf
        tokens.append(int(logits.argmax()))
    return tokens[len(prompt) :]


@pytest.mark.parametrize("penalty", [1.0, 1.7, 0.5])
def test_greedy_takes_the_largest_logit(model, penalty):
    result = model.generate(
        PROMPT, max_new_tokens=40, min_new_tokens=40, repetition_penalty=penalty
    )
    assert result.tokens == greedy_by_logits(model, PROMPT, 40, penalty)
    assert result.finish_reason == "length"


@pytest.mark.parametrize(
    ("top_k", "top_p"), [(None, None), (5, None), (None, 0.6), (20, 0.7), (10**12, 1.0)]
)
def test_samples_follow_the_distribution(model, top_k, top_p):
    logits = model.logits([7])[0].astype(np.float64)
    order = np.argsort(-logits)[:top_k]
    chances = softmax(logits[order] / 0.8)
    kept = np.cumsum(chances) - chances < (top_p or 2)
    order, chances = order[kept], chances[kept] / chances[kept].sum()

    options = {"max_new_tokens": 1, "temperature": 0.8, "top_k": top_k, "top_p": top_p}
    requests = [model.submit([7], seed=seed, **options) for seed in range(1500)]
    draws = [request.result().tokens[0] for request in requests]
    counts = np.bincount(draws, minlength=VOCABULARY)[order]
    assert counts.sum() == 1500
    bins = np.unique(np.searchsorted(np.cumsum(chances), np.linspace(0, 0.9, 12)))
    assert chisquare(*(np.add.reduceat(x, bins) for x in (counts, 1500 * chances))).pvalue > 1e-3


def test_a_seed_repeats_and_no_seed_does_not(model):
    def sample(seed):
        return model.generate(PROMPT, temperature=2, min_new_tokens=20, seed=seed).tokens

    assert sample(0) == sample(np.int64(0)) != sample(2**64 - 1)
    assert sample(None) != sample(None)


def test_the_bias_and_the_answers_counts_change_the_logits(model):
    bias, tokens = np.zeros(VOCABULARY, np.float32), list(PROMPT)
    bias[[9, END]] = 5, -100
    for _ in range(30):
        counts = np.bincount(tokens[len(PROMPT) :], minlength=VOCABULARY)
        tokens.append((model.logits(tokens)[-1] + bias - 0.5 * (counts > 0) - counts / 4).argmax())
    options = {"presence_penalty": 0.5, "frequency_penalty": 0.25, "logit_bias": {9: 5, END: -100}}
    assert PROMPT + model.generate(PROMPT, max_new_tokens=30, **options).tokens == tokens


@pytest.mark.parametrize(
    "options", [{"top_k": 1}, {"min_p": 1}, {"top_p": 1e-9}, {"temperature": 1e-320}]
)
def test_the_narrowest_sampling_is_greedy(model, options):
    assert model.generate(PROMPT, **{"temperature": 1} | options) == model.generate(PROMPT)


def test_an_end_token_stops_the_answer_unless_it_is_too_early(model, tmp_path):
    tokens = model.generate(PROMPT, max_new_tokens=30, min_new_tokens=30).tokens
    end = tokens[3]
    count = tokens.index(end) + 1
    write_model(tmp_path)
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [END, end]}))
    ending = LanguageModel.load(tmp_path)
    result = ending.generate(PROMPT, min_new_tokens=count - 1, max_new_tokens=count)
    assert (result.tokens, result.finish_reason) == (tokens[:count], "stop")
    assert end not in ending.generate(PROMPT, min_new_tokens=count).tokens[:count]


def test_the_checkpoints_suppressed_tokens_are_never_chosen(model, tmp_path):
    """Gemma 4's 12B model lists those that end an image and a sound."""
    banned = sorted(set(model.generate(PROMPT, max_new_tokens=30).tokens) - {END})
    settings = json.dumps({"suppress_tokens": [*banned, VOCABULARY]})
    (write_model(tmp_path) / "generation_config.json").write_text(settings)
    suppressing = make_draft(LanguageModel.load(tmp_path))
    for options in ({}, {"temperature": 2, "top_k": 5, "seed": 0}, {"logprobs": 2}):
        expected = model.generate(PROMPT, logit_bias=dict.fromkeys(banned, -1e6), **options)
        assert suppressing.generate(PROMPT, logit_bias={banned[0]: 1e6}, **options) == expected
        assert not set(banned) & set(expected.tokens)


def test_a_stream_joins_to_the_text_and_hides_the_stop_string(model):
    options = {"temperature": 3, "seed": 1, "min_new_tokens": 100, "max_new_tokens": 100}
    whole = model.generate("Hello", **options)
    assert "".join(model.stream("Hello", **options)) == whole.text

    stop = next(s for i in range(10, 90) if (s := whole.text[i : i + 2]).isascii())
    cut = model.generate("Hello", stop=stop, **options)
    assert (cut.text, cut.finish_reason) == (whole.text.partition(stop)[0], "stop")
    assert cut.tokens == whole.tokens[: len(cut.tokens)]
    assert "".join(model.stream("Hello", stop=["never", stop], **options)) == cut.text


@pytest.mark.parametrize("form", [str, lambda stop: ["never", stop]], ids=["one", "list"])
def test_the_checkpoints_stop_strings_end_every_answer(model, tmp_path, form):
    options = {"temperature": 3, "seed": 1, "min_new_tokens": 100, "max_new_tokens": 100}
    whole = model.generate("Hello", **options)
    stop = next(s for i in range(10, 90) if (s := whole.text[i : i + 2]).isascii())
    settings = json.dumps({"stop_strings": form(stop)})
    (write_model(tmp_path) / "generation_config.json").write_text(settings)
    stopping = LanguageModel.load(tmp_path)
    cut = stopping.generate("Hello", **options)
    assert (cut.text, cut.finish_reason) == (whole.text.partition(stop)[0], "stop")
    assert "".join(stopping.stream("Hello", **options)) == cut.text
    assert stopping.generate_batch(["Hello"], **options) == [cut]
    assert stopping.generate("Hello", stop="another", **options) == cut


def test_a_special_token_can_be_a_stop_string(model):
    result = model.generate("a", temperature=50, seed=0, max_new_tokens=600, stop="<|start|>")
    assert result.finish_reason == "stop"
    assert not {END, END + 1} & set(result.tokens[:-1])
    with pytest.raises(ValueError, match=r"holds the special token '<\|start\|>'"):
        model.generate("a", stop="<|start|>user")


def test_the_three_forms_of_a_prompt_agree(model):
    text = "<|start|>user: Hi<|end|><|start|>assistant: "
    tokens = model.tokenizer.encode(text).ids
    parts = [{"type": "text", "text": "H"}, {"type": "text", "text": "i"}]
    chats = [[{"role": "user", "content": content}] for content in ("Hi", parts)]
    forms = [*chats, tokens, tuple(tokens), np.array(tokens, np.uint16)]
    assert model.generate_batch(forms) == [model.generate(text)] * len(forms)


def test_an_answer_ends_with_the_context(model):
    result = model.generate(random_tokens(CONTEXT - 2), max_new_tokens=10**30, min_new_tokens=50)
    assert (len(result.tokens), result.finish_reason) == (3, "length")


def test_nothing_asked_is_nothing_given(model):
    result = model.generate("a", max_new_tokens=0)
    assert (result.text, result.tokens, result.finish_reason) == ("", [], "length")
    assert model.generate_batch([]) == []


def test_the_profile_shows_where_the_time_went(model):
    with ht.profile() as profile:
        model.generate(random_tokens(30, 5), max_new_tokens=5, min_new_tokens=5, speculate=False)
    (call,) = profile.calls
    assert call.op == "generate"
    assert call.zones.keys() == {"products", "attention", "output", "other"}
    assert all(seconds > 0 for seconds in call.zones.values())
    assert (call.counts["prompt_tokens"], call.counts["new_tokens"]) == (30, 5)


@pytest.mark.parametrize(
    ("prompt", "error", "message"),
    [
        ("", ValueError, "empty: it has 0 tokens"),
        ([], ValueError, "empty: it has 0 tokens"),
        ([1, VOCABULARY], ValueError, "token 258 at position 1.*from 0 to 257"),
        ([-1], ValueError, "token -1 at position 0"),
        ([1, 2**70], ValueError, f"token {2**70} at position 1"),
        ([1] * (CONTEXT + 1), ValueError, "701 tokens.*holds 700"),
        ("a" * 10**6, ValueError, "1,000,000 characters.*holds 700"),
        ("a\ud800", ValueError, "lone surrogate"),
        ([1.0], TypeError, "token numbers"),
        ([True], TypeError, "token numbers"),
        (None, TypeError, "got None"),
        (b"ab", TypeError, "got b'ab'"),
        (["a", "b"], TypeError, "generate_batch"),
        ([[1, 2]], TypeError, r"shape \(1, 2\)"),
        ({"role": "user", "content": "a"}, TypeError, "a list of messages"),
        ([{"content": "a"}], TypeError, "message 0 must be a dict with a 'role'"),
        ([{"role": "user", "content": None}], TypeError, "message 0 must be text"),
        ([{"role": "user", "content": [{"type": "image"}]}], TypeError, "must be text"),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_a_bad_prompt_is_named(model, prompt, error, message):
    for call in (model.generate, model.stream, model.logits):
        with pytest.raises(error, match=message):
            call(prompt)


def test_a_batch_names_its_bad_prompt(model):
    with pytest.raises(ValueError, match="prompt 1 is empty"):
        model.generate_batch(["a", ""])
    for one_prompt in ("abc", [{"role": "user", "content": "a"}], [1, 2]):
        with pytest.raises(TypeError, match="prompt"):
            model.generate_batch(one_prompt)
    with pytest.raises(TypeError, match="prompts is a set"):
        model.generate_batch({"a", "b"})


@pytest.mark.parametrize(
    "options",
    [
        {"max_new_tokens": -1},
        {"max_new_tokens": 1.5},
        {"min_new_tokens": 257},
        {"temperature": -1},
        {"temperature": float("nan")},
        {"temperature": "1"},
        {"top_k": -1},
        {"top_p": 0},
        {"top_p": 90},
        {"repetition_penalty": 0},
        {"min_p": 2},
        {"presence_penalty": float("inf")},
        {"frequency_penalty": "1"},
        {"logit_bias": {"1": 2}},
        {"logit_bias": {VOCABULARY: 2}},
        {"logprobs": 101},
        {"prefix_key": []},
        {"template_options": {"a": 1}},
        {"choices": "abc"},
        {"seed": -1},
        {"seed": 2**64},
        {"stop": [""]},
        {"stop": [1]},
        {"speculate": "no"},
        {"do_sample": True},
    ],
    ids=str,
)
def test_a_bad_option_is_named(model, options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        model.stream("a", **options)

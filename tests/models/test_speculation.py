"""Speculation and the output layer's search change no token, and are used only while they pay."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from language_models import change_tensors, make_draft, propose_eagerly, random_tokens, write_model

import halftile as ht
from halftile import _core
from halftile.models import LanguageModel
from halftile.models.generation import ngrams, speculation
from halftile.models.generation.drafters import Costs, Offer, Proposal, Tally
from halftile.models.generation.options import Options

SAMPLINGS = [
    {},
    {"repetition_penalty": 1.5},
    {"repetition_penalty": 0.7, "min_new_tokens": 60},
    {"temperature": 0.7, "seed": 1},
    {"temperature": 1.5, "top_k": 5, "top_p": 0.9, "repetition_penalty": 1.2, "seed": 2},
    {"frequency_penalty": 0.4, "presence_penalty": -0.5, "logit_bias": {3: 4.0}, "logprobs": 2},
    {"temperature": 1, "min_p": 0.2, "seed": 3, "regex": "([a-d]+, and )+"},
]
EMBEDDINGS = "model.embed_tokens.weight"
GEMMA2 = {"model_type": "gemma2", "architectures": None, "head_dim": 16, "sliding_window": 20}


def generate(model, prompt, **options):
    with ht.profile() as profile:
        result = model.generate(prompt, **{"max_new_tokens": 60} | options)
    return result, profile.calls[0].counts


@pytest.mark.parametrize(
    ("mode", "drafting"),
    [({}, False), ({"quantize": "int8"}, False), ({}, True), ({"dtype": np.float32}, True)],
    ids=str,
)
def test_the_answer_is_the_same(tmp_path, mode, drafting):
    model, proposed, accepted = (
        propose_eagerly(LanguageModel.load(write_model(tmp_path), **mode)),
        0,
        0,
    )
    if drafting:
        make_draft(model)
    for options in SAMPLINGS:
        for prompt in (random_tokens(5) * 4, random_tokens(240), random_tokens(680)):
            result, counts = generate(model, prompt, **options)
            assert result == model.generate(prompt, max_new_tokens=60, speculate=False, **options)
            proposed += counts["proposed_tokens"]
            accepted += counts["accepted_tokens"]
    assert (100 if drafting else 0) < accepted < proposed


def test_a_stop_string_inside_a_step_leaves_a_cache_fit_for_reuse(tmp_path):
    model = make_draft(LanguageModel.load(write_model(tmp_path)))
    options = {"temperature": 1, "seed": 0, "max_new_tokens": 80, "min_new_tokens": 80}
    whole = model.generate([1, 2], speculate=False, **options)
    for stop in sorted(set(whole.text) - {"\N{REPLACEMENT CHARACTER}"})[:8]:
        cut = model.generate([1, 2], stop=stop, **options)
        assert cut.text == whole.text.partition(stop)[0]
        rest = len(whole.tokens) - len(cut.tokens)
        more = options | {"max_new_tokens": rest, "min_new_tokens": rest}
        assert cut.tokens + model.generate([1, 2, *cut.tokens], **more).tokens == whole.tokens


def near_twins(rng):
    """Rows that 4 bits cannot tell apart, scattered over every panel, with exact ties too."""
    originals = rng.normal(0.05, 0.15, (12, 96))
    return originals[rng.integers(0, 12, 3001)] * (1 + rng.normal(0, 2e-3, (3001, 96)))


def uneven(rng):
    return rng.normal(0, 0.15, (3001, 96)) * rng.choice([0, 1e-20, 0.1, 1, 1.5], (3001, 1))


@pytest.mark.kernels
@pytest.mark.parametrize("rows", [near_twins, uneven])
@pytest.mark.parametrize("kind", ["bfloat16", "float32", "capped"])
def test_the_search_picks_what_the_whole_output_layer_does(tmp_path, rows, kind, isa):
    def change(tensors):
        tensors[EMBEDDINGS] = rows(np.random.default_rng(0)).astype(ht.bfloat16)
        for layer in range(2 * (kind == "capped")):
            for name in ("pre", "post"):
                norm = f"model.layers.{layer}.{name}_feedforward_layernorm.weight"
                tensors[norm] = tensors["model.norm.weight"].copy()

    capped = GEMMA2 | {"final_logit_softcapping": 0.8} if kind == "capped" else {}
    change_tensors(write_model(tmp_path, vocab_size=3001, **capped), change)
    model = LanguageModel.load(tmp_path, dtype=np.float32 if kind == "float32" else None)
    whole = model.scheduler.model
    searching, cache, rng = whole.with_search(2), whole.new_cache(), np.random.default_rng(1)
    tokens = rng.integers(0, 3001, 15, np.int32)
    for end in range(3, 16, 3):
        sampling = Options(**SAMPLINGS[end // 3]).sampling(0, list(range(0, 3001, 2)))
        sparse = rng.integers(0, 2**32, (3, 94), np.uint32) * (rng.random((3, 94)) < 0.1)
        for masks in (None, sparse):
            share = _core.Sequence(cache, tokens[:end], end - 3, 3, sampling, masks=masks)
            ours, theirs = ([p.token for p in m.step([share], 2, None)] for m in (searching, whole))
            assert ours == theirs


@given(st.lists(st.sampled_from([0, 1, 256, 257, 65536]), min_size=1, max_size=30))
def test_a_guess_follows_the_latest_copy_of_the_longest_ending(tokens):
    copies = [
        (length, end)
        for length in ngrams.MATCHES
        for end in range(length, len(tokens))
        if tokens[end - length : end] == tokens[-length:]
    ]
    length, end = max(copies, default=(0, 0))
    assert ngrams.guess(np.int32(tokens)) == ((tokens[end], length) if copies else None)


def test_copies_are_made_once_enough_tokens_have_been_decoded(tmp_path):
    model = LanguageModel.load(write_model(tmp_path))
    loaded, copies = model.nbytes, model.scheduler.speculator.copies
    model.scheduler.speculator.costs = lambda sequence: Costs(row=100 / speculation.SEARCH_AT)

    def decode(count, **options):
        model.generate([1], max_new_tokens=count, min_new_tokens=count, **options)
        return copies.has_search, copies.draft is not None

    assert decode(400, speculate=False) == decode(95) == (False, False)
    assert model.nbytes == loaded
    assert decode(30) == decode(170) == (True, False)
    assert decode(30) == (True, True)
    assert 1.2 * loaded < model.nbytes < 1.45 * loaded


def test_measuring_the_costs_changes_no_token(tmp_path, monkeypatch):
    monkeypatch.setattr(speculation, "_MEASURE_AT", 0)
    model = make_draft(LanguageModel.load(write_model(tmp_path)))
    speculator, prompt = model.scheduler.speculator, random_tokens(256)
    del speculator.costs
    result = generate(model, prompt, min_new_tokens=60)[0]
    assert result == generate(model, prompt, min_new_tokens=60, speculate=False, prefix_key=1)[0]
    (costs,) = speculator._costs.values()
    assert costs != Costs()


def test_a_quantized_model_makes_no_copy(tmp_path):
    model = LanguageModel.load(write_model(tmp_path), quantize="int8")
    assert model.nbytes == make_draft(model).nbytes


def test_no_copy_is_made_if_memory_is_short(tmp_path, monkeypatch):
    model = LanguageModel.load(write_model(tmp_path))
    monkeypatch.setattr("halftile.system.available_memory", lambda: 1000)
    assert model.nbytes == make_draft(model).nbytes


def test_nothing_is_proposed_where_a_row_costs_a_step(tmp_path):
    model = make_draft(LanguageModel.load(write_model(tmp_path)))
    model.scheduler.speculator.costs = lambda sequence: Costs(row=1, draft=0.1)
    assert generate(model, random_tokens(5) * 4)[1]["proposed_tokens"] == 0


def test_a_drafter_that_is_always_wrong_is_seldom_asked(tmp_path):
    class Wrong:
        def __init__(self):
            self.tallies = [Tally(0.9)]

        def offer(self, draft):
            return Offer(self.tallies[0].rate, 0, lambda: [Proposal(257, tuple(self.tallies))])

    model = LanguageModel.load(write_model(tmp_path), quantize="int8")
    model.scheduler.speculator.drafters = [Wrong()]
    model.scheduler.speculator.costs = lambda sequence: Costs(row=0.4)
    _, counts = generate(model, [1], max_new_tokens=300, min_new_tokens=300, logit_bias={257: -99})
    assert counts["accepted_tokens"] == 0 < counts["proposed_tokens"] < 100


def test_forced_tokens_take_few_steps(tmp_path):
    result, counts = generate(LanguageModel.load(write_model(tmp_path)), [1], choices=["xyz" * 9])
    assert result.text == "xyz" * 9
    assert counts["steps"] <= 5

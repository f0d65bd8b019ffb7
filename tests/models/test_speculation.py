"""Speculation and the output layer's search change no token, and are used only while they pay."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from language_models import change_tensors, make_draft, random_tokens, write_model

import halftile as ht
from halftile import _core
from halftile.models import LanguageModel
from halftile.models.generation import ngrams, speculation
from halftile.models.generation.copies import Copies
from halftile.models.generation.options import Options

SAMPLINGS = [
    {},
    {"repetition_penalty": 1.5},
    {"repetition_penalty": 0.7, "min_new_tokens": 60},
    {"temperature": 0.7, "seed": 1},
    {"temperature": 1.5, "top_k": 5, "top_p": 0.9, "repetition_penalty": 1.2, "seed": 2},
]
EMBEDDINGS = "model.embed_tokens.weight"
GEMMA2 = {"model_type": "gemma2", "architectures": None, "head_dim": 16, "sliding_window": 20}


@pytest.fixture
def eager(monkeypatch):
    """Propose whatever it costs, as on a tiny model it would never pay."""
    monkeypatch.setattr(speculation.Speculator, "_worth", lambda self: 100)


def generate(model, prompt, **options):
    with ht.profile() as profile:
        result = model.generate(prompt, **{"max_new_tokens": 60} | options)
    return result, profile.calls[0].counts


@pytest.mark.parametrize(
    ("mode", "drafting"),
    [({}, False), ({"quantize": "int8"}, False), ({}, True), ({"dtype": np.float32}, True)],
    ids=str,
)
def test_the_answer_is_the_same(tmp_path, mode, drafting, eager):
    model, proposed, accepted = LanguageModel.load(write_model(tmp_path), **mode), 0, 0
    if drafting:
        make_draft(model)
    for options in SAMPLINGS:
        for prompt in (random_tokens(5) * 4, random_tokens(240), random_tokens(680)):
            result, counts = generate(model, prompt, **options)
            assert result == model.generate(prompt, max_new_tokens=60, speculate=False, **options)
            proposed += counts["proposed_tokens"]
            accepted += counts["accepted_tokens"]
    assert (100 if drafting else 0) < accepted < proposed


def test_a_stop_string_inside_a_step_leaves_a_cache_fit_for_reuse(tmp_path, eager):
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
    whole = model._engine.decoder
    searching, cache = whole.with_search(2), whole.new_cache()
    tokens = np.random.default_rng(1).integers(0, 3001, 12, np.int32)
    for end in range(3, 13, 3):
        sampling = Options(**SAMPLINGS[end // 3]).sampling(0, list(range(0, 3001, 2)))
        feeds = [(cache, tokens[:end], end - 3, 3, sampling)]
        ours, theirs = (
            [t for t, _ in d.step([_core.Sequence(*f) for f in feeds], 2, None)]
            for d in (searching, whole)
        )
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


def test_without_speculation_there_is_no_copy(tmp_path, monkeypatch):
    monkeypatch.setattr(speculation, "_ALLOWANCE", 1e6)
    model = LanguageModel.load(write_model(tmp_path))
    loaded = model.nbytes
    generate(model, [1], min_new_tokens=60, speculate=False)
    assert model.nbytes == loaded
    generate(model, [1], min_new_tokens=60)
    assert 1.2 * loaded < model.nbytes < 1.45 * loaded


def test_a_quantized_model_makes_no_copy(tmp_path):
    model = LanguageModel.load(write_model(tmp_path), quantize="int8")
    assert model.nbytes == make_draft(model).nbytes


def test_copies_wait_for_savings_and_for_memory(tmp_path, monkeypatch):
    copies = Copies(LanguageModel.load(write_model(tmp_path))._engine.decoder)
    loaded = copies.nbytes
    copies.invest(saved=1, step_seconds=1, threads=1)
    monkeypatch.setattr("halftile.system.available_memory", lambda: 1000)
    copies.invest(saved=100, step_seconds=1, threads=1)
    assert copies.nbytes == loaded


def test_nothing_is_proposed_where_a_row_costs_a_step(tmp_path, monkeypatch):
    monkeypatch.setattr(speculation.StepTimes, "each", property(lambda times: 2e-3))
    monkeypatch.setattr(speculation.StepTimes, "alone", property(lambda times: 1e-3))
    model = make_draft(LanguageModel.load(write_model(tmp_path)))
    _, counts = generate(model, random_tokens(5) * 4, max_new_tokens=10)
    assert counts["proposed_tokens"] == 0


def test_the_fit_of_step_times_finds_the_cost_of_a_row():
    times = speculation.StepTimes()
    for proposals in [0, 4, 1, 7] * 50:
        times.add(proposals, 10 + 3 * proposals)
    assert (times.alone, times.each) == pytest.approx((10, 3), rel=0.02)

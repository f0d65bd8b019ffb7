"""An answer depends on its prompt alone: not on batches, chunks, threads, reuse or speculation."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from language_models import random_tokens, write_model
from numpy.testing import assert_array_equal

import halftile as ht
from halftile.models import LanguageModel
from halftile.models.generation import scheduler

MODES = [{}, {"dtype": np.float32}, {"quantize": "int8"}]
SAMPLED = {"temperature": 0.9, "top_k": 30, "top_p": 0.95, "repetition_penalty": 1.1, "seed": 3}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module", params=MODES, ids=str)
def model(folder, request):
    return LanguageModel.load(folder, **request.param)


def counts_of(call, *args, **options):
    with ht.profile() as profile:
        result = call(*args, **options)
    return result, profile.calls[-1].counts


@pytest.mark.kernels
@pytest.mark.parametrize("mode", MODES, ids=str)
def test_logits_are_the_same_at_once_and_one_by_one(folder, mode, isa, monkeypatch):
    model, tokens = LanguageModel.load(folder, **mode), random_tokens(36)
    whole = model.logits(tokens)
    monkeypatch.setattr(scheduler, "STEP_ROWS", 1)
    assert_array_equal(model.logits(tokens), whole)


@pytest.mark.parametrize(("rows", "threads"), [(1, 2), (7, 3), (100, 1), (257, 8)])
def test_logits_are_the_same_in_any_chunks_on_any_threads(model, rows, threads, monkeypatch):
    tokens = random_tokens(530)
    whole = model.logits(tokens)
    monkeypatch.setattr(scheduler, "STEP_ROWS", rows)
    with ht.config_context(threads=threads):
        assert_array_equal(model.logits(tokens), whole)
    assert_array_equal(model.logits(tokens[:259]), whole[:259])


@pytest.mark.parametrize("options", [{}, SAMPLED], ids=["greedy", "sampled"])
def test_a_batch_gives_each_prompts_own_answer(model, options):
    prompts = [random_tokens(count, count) for count in (1, 300, 40, 255, 600, *range(2, 40))]
    options = {"max_new_tokens": 12, **options}
    alone = [model.generate(prompt, speculate=False, **options) for prompt in prompts]
    assert model.generate_batch(prompts, **options) == alone
    assert model.generate_batch(iter(prompts[::-1]), **options) == alone[::-1]


@pytest.mark.parametrize("shared", [33, 256, 299, 300])
def test_a_prefix_is_reused_and_changes_nothing(model, shared):
    first = random_tokens(300)
    second = first[:shared] + random_tokens(20, 1) * (shared < 300)
    options = {"max_new_tokens": 20, **SAMPLED}
    fresh, counts = counts_of(model.generate, second, prefix_key=object(), **options)
    assert counts["reused_tokens"] == 0

    model.generate(first, max_new_tokens=20, prefix_key=shared)
    reused, counts = counts_of(model.generate, second, prefix_key=shared, **options)
    assert counts["reused_tokens"] == min(shared, 299)
    assert reused == fresh


def test_the_next_turn_reads_only_its_new_tokens(model):
    prompt = random_tokens(50, 2)
    answer = model.generate(prompt, max_new_tokens=30, min_new_tokens=30).tokens
    _, counts = counts_of(model.generate, [*prompt, *answer, 1, 2, 3], max_new_tokens=1)
    assert counts["reused_tokens"] == 79


def test_threads_share_a_model(model):
    def answer(i):
        with ht.config_context(threads=1 + i % 3):
            return model.generate(random_tokens(40 + i % 5), max_new_tokens=40, **SAMPLED)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(answer, range(24))) == [answer(i) for i in range(24)]


def test_streams_can_be_interleaved_and_abandoned(model):
    options = {"min_new_tokens": 60, "max_new_tokens": 60, **SAMPLED}
    expected = model.generate("one", **options).text
    kept, dropped = model.stream("one", **options), model.stream("one, two", **options)
    start = next(kept)
    next(dropped)
    dropped.close()
    assert model.generate("one", **options).text == expected
    assert start + "".join(kept) == expected

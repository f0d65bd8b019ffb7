"""Requests share steps and a bounded KV cache, and each gets the answer that it gets alone."""

import json
import os
import threading
import time
from concurrent.futures import CancelledError

import numpy as np
import pytest
from language_models import END, change_tensors, make_draft, random_tokens, write_model
from processes import run_isolated

from halftile.models import LanguageModel

LONG = {"max_new_tokens": 300, "min_new_tokens": 300}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def model(folder):
    return LanguageModel.load(folder)


def with_blocks(model, folder, blocks):
    return LanguageModel.load(folder, kv_cache=blocks * model.scheduler.pool.block_bytes)


def alone(model, prompt, **options):
    return model.generate(prompt, **options | {"prefix_key": object(), "speculate": False})


def paused_request(model, prompt, **options):
    news = threading.Event()
    request = model.submit(prompt, notify=news.set, max_unread=1, speculate=False, **options)
    assert news.wait(60)
    return request


def settled_stats(model):
    """The scheduler takes in whatever came before a request, such as a cancellation, with it."""
    model.generate([1], max_new_tokens=1)
    return model.scheduler.stats()


def test_a_mixed_load_on_a_small_cache_changes_no_bit(model, folder):
    crowded, rng = make_draft(with_blocks(model, folder, 4)), np.random.default_rng(0)
    kinds = [
        {},
        {"temperature": 1, "min_p": 0.05, "presence_penalty": 0.5, "logprobs": 2},
        {"temperature": 0.7, "top_k": 9, "frequency_penalty": 0.3, "logit_bias": {7: 2.0}},
        {"regex": "[a-z ]{20,}", "temperature": 1},
        {"prompt_logprobs": True, "logprobs": 1},
    ]
    stems, jobs, peak = [random_tokens(520, seed) for seed in range(3)], [], []
    for i in range(60):
        prompt = stems[i % 3][: rng.choice([3, 100, 240, 256, 500])] + random_tokens(i % 4, i)
        options = kinds[i % 5] | {"seed": i, "max_new_tokens": 40, "prefix_key": i % 2}
        request = crowded.submit(
            prompt, notify=lambda: peak.append(crowded.scheduler.stats().kv_bytes), **options
        )
        jobs.append((prompt, options, request))
    for _, _, request in jobs[::7]:
        request.cancel()
    for prompt, options, request in (job for i, job in enumerate(jobs) if i % 7):
        assert request.result() == alone(model, prompt, **options)
        assert [delta.token for delta in request.read()] == request.result().tokens
    stats = settled_stats(crowded)
    assert (stats.running, stats.waiting, max(peak)) == (0, 0, stats.kv_budget)
    assert stats.reused_tokens > 0


def test_a_request_that_is_put_back_keeps_its_tokens(model, folder):
    crowded, prompts = with_blocks(model, folder, 3), [random_tokens(200, i) for i in range(3)]
    assert crowded.generate_batch(prompts, **LONG) == [alone(model, p, **LONG) for p in prompts]
    assert crowded.scheduler.stats().preemptions > 0


def test_callers_share_steps(folder):
    model, gate = LanguageModel.load(folder), threading.Event()
    requests = [model.submit([i], notify=gate.wait, speculate=False, **LONG) for i in range(8)]
    gate.set()
    assert all(len(request.result().tokens) == 300 for request in requests)
    assert model.scheduler.stats().steps <= 301


def test_a_prompt_is_prefilled_in_chunks_beside_a_running_answer(folder, monkeypatch):
    model, gate, steps = LanguageModel.load(folder), threading.Event(), []
    monkeypatch.setattr(model.scheduler, "_rows_in_a_pause", lambda: 50)
    running = model.submit([1], notify=gate.wait, speculate=False, **LONG)
    late = model.submit(random_tokens(600), notify=lambda: steps.append(len(running.read())))
    gate.set()
    assert late.result() == alone(model, random_tokens(600))
    assert steps[0] >= 600 // 50


def test_a_common_prefix_is_read_once_and_held_once(model, folder):
    sharing, stem = with_blocks(model, folder, 20), random_tokens(600)
    prompts = [stem + random_tokens(40, i + 1) for i in range(4)]
    results = sharing.generate_batch(prompts, max_new_tokens=5)
    assert results == [alone(model, prompt, max_new_tokens=5) for prompt in prompts]
    stats = sharing.scheduler.stats()
    assert stats.reused_tokens == 3 * 600
    assert stats.kv_bytes == (2 + 4) * sharing.scheduler.pool.block_bytes


def test_prefixes_are_shared_only_under_one_key(model):
    def reused(key):
        request = model.submit(random_tokens(300, 9), max_new_tokens=1, prefix_key=key)
        request.result()
        return request.reused_tokens

    assert [reused(key) for key in ("a", "b", None, "a")] == [0, 0, 0, 299]


def test_without_a_budget_the_idle_blocks_level_off(model):
    model.generate_batch([random_tokens(40, i) for i in range(50)], max_new_tokens=1)
    assert model.scheduler.stats().kv_bytes == 16 * model.scheduler.pool.block_bytes


def test_without_a_budget_requests_wait_for_memory(folder, monkeypatch):
    model, prompts = LanguageModel.load(folder), [[1], [2], [3]]
    monkeypatch.setattr("halftile.system.available_memory", lambda: 1000)
    model.generate_batch(prompts, max_new_tokens=5, min_new_tokens=5, speculate=False)
    assert model.scheduler.stats().steps == 15
    with pytest.raises(MemoryError, match="KV cache of the prompt"):
        model.submit(random_tokens(600))


def test_what_could_never_fit_is_refused_at_once(model, folder):
    small = with_blocks(model, folder, 1)
    with pytest.raises(ValueError, match=r"200 tokens, with up to 58 new ones.*holds 256"):
        small.submit(random_tokens(200), max_new_tokens=58)
    result = small.generate(random_tokens(200), max_new_tokens=None, logit_bias={END: -100})
    assert (len(result.tokens), result.finish_reason) == (57, "length")
    with pytest.raises(ValueError, match="kv_cache is 5 bytes"):
        LanguageModel.load(folder, kv_cache=5)


def test_a_slow_reader_pauses_and_gives_way(model, folder):
    small, options = with_blocks(model, folder, 1), {"max_new_tokens": 30, "min_new_tokens": 30}
    slow = paused_request(small, [1], **options)
    assert small.generate([2], **options) == alone(model, [2], **options)
    assert (slow.paused, small.scheduler.stats().preemptions) == (True, 1)
    tokens = [delta.token for delta in slow.read()]
    assert len(tokens) == 1
    while len(tokens) < 30:
        time.sleep(0.001)
        tokens += [delta.token for delta in slow.read()]
    assert tokens == slow.result().tokens == alone(model, [1], **options).tokens


def test_a_cancelled_request_holds_nothing(model):
    request = paused_request(model, [1], **LONG)
    request.cancel()
    with pytest.raises(CancelledError):
        request.result()
    deaf = model.submit([1], notify=lambda: 1 / 0, **LONG)
    with pytest.raises(CancelledError):
        deaf.result()
    stream = model.stream("a", temperature=1, **LONG)
    next(stream)
    del stream
    assert settled_stats(model).running == 0


def test_one_bad_request_harms_no_other(tmp_path):
    def poison(tensors):
        tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"].copy()
        tensors["model.embed_tokens.weight"][5] = np.nan

    change_tensors(write_model(tmp_path), poison)
    model, options = LanguageModel.load(tmp_path), LONG | {"logit_bias": {5: -100}}
    good, bad = model.submit([1], **options), model.submit([5])
    with pytest.raises(ValueError, match="logits are not finite"):
        bad.result()
    assert good.result() == alone(model, [1], **options)


def test_a_sequence_that_becomes_long_is_prefilled_again(tmp_path):
    factors = {"short_factor": [1.0] * 8, "long_factor": [1.0 + i for i in range(8)]}
    rope = {"rope_type": "longrope", "original_max_position_embeddings": 50, **factors}
    model = make_draft(LanguageModel.load(write_model(tmp_path, rope_scaling=rope)))
    tokens = random_tokens(40)
    for _ in range(20):
        tokens.append(int(model.logits(tokens)[-1, :END].argmax()))
    options = {"logit_bias": {END: -100, END + 1: -100}}
    for length in (40, 55, 45):
        result = model.generate(tokens[:length], max_new_tokens=60 - length, **options)
        assert result.tokens == tokens[length:]


def answer_in_a_forked_child(folder):
    model, gate = LanguageModel.load(folder), threading.Event()
    expected = model.generate([2])
    busy = model.submit([1], notify=gate.wait, **LONG)
    if (child := os.fork()) == 0:
        os._exit(model.generate([2]) != expected)
    gate.set()
    assert (os.waitpid(child, 0)[1], len(busy.result().tokens)) == (0, 300)


def test_a_forked_process_has_a_scheduler_of_its_own(folder):
    run_isolated(answer_in_a_forked_child, str(folder))


def test_the_checkpoints_sampling_is_offered_and_not_applied(model, tmp_path):
    recommended = {"temperature": 0.6, "top_p": 0.9, "repetition_penalty": 1.5}
    file = write_model(tmp_path) / "generation_config.json"
    file.write_text(json.dumps(recommended | {"do_sample": True, "top_k": None}))
    recommending = LanguageModel.load(tmp_path)
    assert recommending.sampling_defaults == recommended
    assert recommending.generate([1]) == model.generate([1])
    assert model.sampling_defaults == {"temperature": 0}

"""The tuner on made-up timings, on real calls, and its results between processes."""

import json
import math
import os
import random

import numpy as np
import pytest
from calls import forget_plans
from processes import run_isolated
from reference import assert_same_bits
from samples import BF16, F32, normal

import halftile as ht
from halftile import _core, system
from halftile.gemm import store
from halftile.gemm.recipes import Recipe
from halftile.gemm.tuner import Tuner

pytestmark = pytest.mark.usefixtures("own_backend")

ENOUGH = 60  # calls, for any tuning to settle


def tune(times, **options):
    """The winner, and the candidates in the order tried. A time may be a function of the trial."""
    tuner, tried = Tuner(list(times), **options), []
    while not tuner.settled:
        time = times[tuner.next]
        seconds = time(tried.count(tuner.next)) if callable(time) else time
        tried.append(tuner.next)
        tuner.report(tuner.next, seconds)
        assert len(tried) <= 16 + 4 * len(times)
    return tuner.next, tried


def test_one_candidate_needs_no_trial():
    assert tune({"a": 1}) == ("a", [])


def test_the_fastest_wins_and_is_kept():
    kept = []
    assert tune({"a": 1.0, "b": 0.9, "c": 0.8}, keep=kept.append)[0] == "c"
    assert kept == ["c"]


def test_a_small_gain_does_not_unseat_the_default():
    assert tune({"a": 1.0, "b": 0.99})[0] == "a"


@pytest.mark.parametrize("slow", [1.5, math.inf])
def test_a_slow_candidate_is_tried_once(slow):
    assert tune({"a": 1.0, "b": 1.1, "c": slow})[1].count("c") == 1


def test_the_first_call_of_each_kind_does_not_count():
    times = {"a1": 1.0, "a2": 1.0, "b1": lambda trial: 0.5 if trial else 50}
    assert tune(times, kind=lambda name: name[0])[0] == "b1"


def test_a_lucky_start_does_not_unseat_the_default():
    assert tune({"a": 1.0, "b": lambda trial: 0.5 if trial < 4 else 1.2})[0] == "a"


def test_noise_seldom_lets_a_slower_candidate_win():
    noise = random.Random(0)

    def noisy(mean):
        return lambda trial: mean * noise.lognormvariate(0, 0.1)

    winners = [tune({0: noisy(1), **{i: noisy(1.1) for i in range(1, 9)}})[0] for _ in range(200)]
    assert winners.count(0) >= 190


def test_late_reports_change_nothing():
    tuner = Tuner(["a", "b"])
    while not tuner.settled:
        tuner.report(tuner.next, {"a": 1, "b": 2}[tuner.next])
    for _ in range(9):
        tuner.report("b", 0.1)
    assert tuner.next == "a"


@pytest.fixture
def tried(monkeypatch, tmp_path):
    """The recipe of each call that `profiled` makes, from an empty cache folder."""
    seen, multiply = [], _core.multiply

    def spy(kernel, recipe, a, *args):
        if a.size > 32 * 32:  # not a back end's probe
            seen.append(recipe)
        return multiply(kernel, recipe, a, *args)

    monkeypatch.setattr(_core, "multiply", spy)
    monkeypatch.setenv("HALFTILE_CACHE_DIR", str(tmp_path))
    forget_plans()
    with ht.profile():  # so that settled calls go through the spy too
        yield seen
    forget_plans()


def layer(calls=ENOUGH):
    x, w = normal((256, 300)), ht.pack(normal((300, 300), seed=1))
    results = [ht.linear(x, w) for _ in range(calls)]
    for result in results:
        assert_same_bits(result, results[0])


def test_real_calls_try_sizes_orders_and_splits_and_settle_with_the_same_bits(tried):
    layer()
    assert len(tried) == ENOUGH
    assert all(len({getattr(r, name) for r in tried}) > 1 for name in Recipe._fields[:5])
    assert {recipe.backend for recipe in tried} == {"native"}
    assert len(set(tried[-5:])) == 1


@pytest.mark.parametrize(("size", "autotune"), [(256, False), (64, True)])
def test_no_tuning_when_it_is_off_or_the_product_is_small(tried, size, autotune):
    ht.set_config(autotune=autotune)
    a = np.ones((size, size), F32)
    for _ in range(5):
        ht.matmul(a, a)
    assert len(set(tried)) == 1
    assert not store.folder().exists()


def test_similar_batches_share_their_trials(tried):
    w = ht.pack(np.ones((256, 256), F32))
    for m in range(260, 264):
        ht.linear(np.ones((m, 256), F32), w)
    assert len(set(tried)) == 3


def test_other_work_is_tuned_apart(tried):
    x = np.ones((256, 256), F32)
    w = ht.pack(x)
    for _ in range(ENOUGH):
        ht.linear(x, w)
        ht.gated_linear(x, w, w, activation=None)
        ht.linear(x.astype(BF16), w)
        with ht.config_context(threads=ht.machine().threads + 1):
            ht.linear(x, w)
    assert len(os.listdir(store.folder())) == 4


def test_only_unpacked_operands_try_the_other_back_ends(tried):
    x = np.ones((2048, 512), F32)
    for w, expected in [(x[:512], ht.machine().backends), (ht.pack(x[:512]), ["native"])]:
        tried.clear()
        assert all((ht.linear(x, w) == 512).all() for _ in range(4))
        assert {recipe.backend for recipe in tried} == set(expected)


def test_a_winner_is_used_at_once_by_the_next_process(tried):
    layer()
    (path,) = store.folder().iterdir()
    assert json.loads(path.read_text()) == list(tried[-1])
    other = next(recipe for recipe in tried if recipe not in (tried[0], tried[-1]))
    path.write_text(json.dumps(other))
    forget_plans()
    tried.clear()
    layer(3)
    assert tried == [other] * 3


def test_results_are_kept_for_each_cpu(tried, monkeypatch):
    here = store.folder()
    assert ht.__version__ in here.name
    monkeypatch.setattr(system, "cpu_model", lambda: "another")
    forget_plans()
    assert store.folder() != here


DAMAGE = {
    "empty": b"",
    "cut short": b"[84, 256, 5",
    "binary": bytes(range(256)) * 99,
    "nested": b"[" * 5000,
    "another type": b'{"mc": 3}',
    "no blocking": b'[0, 0, 0, "panels", "any", "native"]',
    "too large": b'[99999999999999999999, 256, 256, "panels", "any", "native"]',
    "would change the bits": b'[84, 256, 256, "panels", "any", "onednn"]',
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_result_is_tuned_again(tried, damage):
    layer()
    (path,) = store.folder().iterdir()
    path.write_bytes(damage)
    forget_plans()
    tried.clear()
    layer()
    assert len(set(tried)) > 1
    assert json.loads(path.read_text()) == list(tried[-1])


@pytest.mark.parametrize("obstacle", ["a file for the folder", "a folder for the file", "refusal"])
def test_a_cache_that_cannot_be_written_costs_only_time(tried, tmp_path, monkeypatch, obstacle):
    def refuse(*args):
        raise PermissionError

    if obstacle == "a file for the folder":
        (tmp_path / "tuning").touch()
    elif obstacle == "refusal":
        monkeypatch.setattr(os, "replace", refuse)
    else:
        layer()
        (path,) = store.folder().iterdir()
        path.unlink()
        path.mkdir()
        forget_plans()
    layer()
    assert len(set(tried[-5:])) == 1
    assert not list(tmp_path.rglob("*.tmp"))


def racing_writers():
    child = os.fork()
    for i in range(200):
        store.save("shared", [child] * 100)
        store.save(f"{child}-{i}", i)
        assert len(set(store.load("shared"))) == 1
    if not child:
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    assert len(os.listdir(store.folder())) == 401


def test_two_processes_lose_nothing_and_read_only_whole_results(tmp_path):
    run_isolated(racing_writers, env={"HALFTILE_CACHE_DIR": str(tmp_path)})


def test_the_folder_is_bounded(tried, monkeypatch):
    monkeypatch.setattr(store, "_MOST_FILES", 8)
    for i in range(30):
        store.save(str(i), i)
        os.utime(store.folder() / f"{i}.json", (i, i))
    assert len(os.listdir(store.folder())) <= 8
    assert store.load("29") == 29

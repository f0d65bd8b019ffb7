import numpy as np
import pytest
from calls import forget_plans
from reference import assert_same_bits
from samples import F32, normal

import halftile as ht
from halftile import _core
from halftile.gemm import blocking
from halftile.gemm.tuner import Tuner

BLOCKINGS = [(96, 256, 256), (48, 128, 64), (192, 512, 128)]


def tune(times):
    """The winner, and the candidates in the order tried. A time may be a list, for each trial."""
    tuner, tried = Tuner(list(times)), []
    while not tuner.settled:
        time = times[tuner.next]
        seconds = time[tried.count(tuner.next)] if isinstance(time, list) else time
        tried.append(tuner.next)
        tuner.report(tuner.next, seconds)
        assert len(tried) <= 1 + 4 * len(times)
    return tuner.next, tried


def test_one_candidate_needs_no_trial():
    assert tune({"a": 1}) == ("a", [])


def test_the_fastest_wins():
    assert tune({"a": 1.0, "b": 0.9, "c": 0.8})[0] == "c"


def test_a_small_gain_does_not_unseat_the_default():
    assert tune({"a": 1.0, "b": 0.99})[0] == "a"


def test_a_slow_candidate_is_tried_once():
    assert tune({"a": 1.0, "b": 1.1, "c": 1.5})[1].count("c") == 1


def test_a_cold_first_call_or_one_odd_timing_does_not_decide():
    assert tune({"a": [50, 9, 1, 1, 1], "b": [1.1, 1.1, 0.9, 1.1]})[0] == "a"


def test_late_reports_change_nothing():
    tuner = Tuner(["a", "b"])
    while not tuner.settled:
        tuner.report(tuner.next, {"a": 1, "b": 2}[tuner.next])
    for _ in range(9):
        tuner.report("b", 0.1)
    assert tuner.next == "a"


@pytest.fixture
def tried(monkeypatch):
    """The blocking of each native call."""
    seen, multiply = [], _core.multiply

    def spy(kernel, blocks, *args):
        seen.append(blocks)
        return multiply(kernel, blocks, *args)

    monkeypatch.setattr(_core, "multiply", spy)
    monkeypatch.setattr(blocking, "candidates", lambda *args, **kwargs: BLOCKINGS)
    forget_plans()
    yield seen
    forget_plans()


def test_real_calls_try_each_blocking_and_settle_with_the_same_bits(tried):
    x, w = normal((256, 300)), ht.pack(normal((300, 300), seed=1))
    first = ht.linear(x, w)
    for _ in range(19):
        assert_same_bits(ht.linear(x, w), first)
    assert len(tried) == 20
    assert set(tried) == set(BLOCKINGS)
    assert len(set(tried[13:])) == 1


@pytest.mark.parametrize(("size", "autotune"), [(256, False), (64, True)])
def test_no_tuning_when_it_is_off_or_the_product_is_small(tried, size, autotune):
    ht.set_config(autotune=autotune)
    a = np.ones((size, size), F32)
    for _ in range(5):
        ht.matmul(a, a)
    assert set(tried) == {BLOCKINGS[0]}


def test_similar_batches_share_their_trials(tried):
    w = ht.pack(np.ones((256, 256), F32))
    for m in range(260, 264):
        ht.linear(np.ones((m, 256), F32), w)
    assert set(tried) == set(BLOCKINGS)


def test_a_gated_layer_is_not_timed_against_a_plain_one(tried):
    x = np.ones((256, 256), F32)
    w = ht.pack(x)
    for _ in range(4):
        ht.linear(x, w)
        ht.gated_linear(x, w, w, activation=None)
    assert set(tried[::2]) == set(tried[1::2]) == set(BLOCKINGS)

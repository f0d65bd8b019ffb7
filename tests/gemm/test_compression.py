"""Packed BF16 weights shrink when that is faster, and nothing else about them changes."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from calls import forget_plans, kernel_of, traced
from reference import assert_same_bits
from samples import BF16, F32, normal

import halftile as ht
from halftile.gemm import compression
from halftile.gemm.tuner import Tuner

pytestmark = pytest.mark.usefixtures("own_backend")

SETTLED = 50  # calls
W = normal((256, 256), BF16, seed=1)


def coded(w):
    packed = ht.pack(w)
    kernel = kernel_of(traced(ht.linear, w[:1], packed)[1])
    assert packed._recode(kernel, True, keep_spare=False)
    assert packed.nbytes < 0.8 * ht.pack(w).nbytes
    return packed


@pytest.mark.kernels
@pytest.mark.parametrize("shape", [(70, 259), (130, 64), (3, 2101)])
def test_results_keep_their_bits(isa, shape):
    w = normal(shape, BF16, seed=1)
    w[0, 0], w[-1, -1], w[1, 33], w[2, 63] = 1e-20, -3e9, 2.0**-100, -1e5
    plain, small = ht.pack(w), coded(w)
    for m in (1, 2, 5, 35):
        x = normal((m, shape[1]), BF16)
        for layer in (
            lambda w, x=x: ht.linear(x, w, out_dtype=F32),
            lambda w, x=x: ht.gated_linear(x, w, plain, activation="silu"),
        ):
            assert_same_bits(layer(small), layer(plain))


def test_every_bit_pattern_survives():
    w = np.ones((8192, 4096), BF16)
    w.reshape(-1)[::512] = np.arange(2**16, dtype=np.uint16).view(BF16)
    assert coded(w).__getstate__()["bits"].tobytes() == w.tobytes()


def test_pickles_and_other_layouts_come_from_the_same_values():
    small, x = coded(W), normal((40, 256), BF16)
    assert pickle.dumps(small) == pickle.dumps(ht.pack(W))
    for settings in [{"max_isa": "portable"}, *({"backend": b} for b in ht.machine().backends)]:
        with ht.config_context(**settings):
            assert_same_bits(ht.linear(x, small), ht.linear(x, ht.pack(W)))


@pytest.fixture
def faster(monkeypatch):
    """A function that makes one form win the trials, whatever the clock says."""

    def choose(coded):
        class Rigged(Tuner):
            def report(self, candidate, seconds):
                super().report(candidate, 1 if candidate == coded else 1.1)

        monkeypatch.setattr(compression, "Tuner", Rigged)
        forget_plans()

    yield choose
    forget_plans()


def run(weights, m, calls):
    """The size of each matrix, over a plain one's, after each pass."""
    x, sizes = normal((m, 256), BF16), []
    expected = [ht.linear(x, pickle.loads(pickle.dumps(w))) for w in weights]
    for _ in range(calls):
        for w, right in zip(weights, expected, strict=True):
            assert_same_bits(ht.linear(x, w), right)
        sizes.append([round(w.nbytes / W.nbytes, 2) for w in weights])
    return sizes


@pytest.mark.parametrize(("winner", "size"), [(True, 0.75), (False, 1)])
def test_one_matrix_is_tried_and_the_others_follow(faster, winner, size):
    faster(winner)
    weights = [ht.pack(W) for _ in range(3)]
    sizes = run(weights, 1, SETTLED)
    assert sizes[20] == [1, 1, 1]
    assert sizes[30] == [1.75, 1, 1]
    assert sizes[-1] == [size] * 3
    call = traced(ht.linear, W[:1], weights[2])[1]
    assert ("compressed" in call.reason) == winner
    assert call.counts["weight_bytes"] == weights[2].nbytes


def test_prompts_leave_it_compressed_but_a_run_of_batches_does_not(faster):
    faster(True)
    weights = [ht.pack(W)]
    run(weights, 1, SETTLED)
    for _ in range(9):
        assert run(weights, 100, 1) + run(weights, 1, 5) == [[0.75]] * 6
    assert run(weights, 100, SETTLED)[-1] == [1]


def test_both_halves_of_a_gated_layer(faster):
    faster(True)
    gate, up = ht.pack(W), ht.pack(W[::-1])
    results = [ht.gated_linear(W[0], gate, up, activation="gelu") for _ in range(SETTLED)]
    assert max(gate.nbytes, up.nbytes) < 0.8 * W.nbytes
    assert len({result.tobytes() for result in results}) == 1


def test_a_half_that_lacks_the_layout(faster):
    faster(True)
    gate, up = ht.pack(W), ht.pack(W)
    ht.set_config(max_isa="portable")
    run([gate], 1, 30)  # on trial, so that every call is reviewed
    result = ht.gated_linear(W[0], gate, up, activation=None, out_dtype=F32)
    assert_same_bits(result, ht.linear(W[0], up, out_dtype=F32) ** 2)


def test_weights_that_cannot_be_coded_leave_the_trial_to_others(faster):
    faster(True)
    wild = np.ldexp(normal((256, 256)), np.arange(256) % 60 - 30).astype(BF16)
    assert run([ht.pack(wild), ht.pack(W)], 1, 2 * SETTLED)[-1] == [1, 0.75]


@pytest.mark.parametrize("freed", [True, False])
def test_a_trial_passes_on_from_a_matrix_that_is_gone_or_idle(faster, monkeypatch, freed):
    faster(True)
    first = [ht.pack(W)]
    run(first, 1, 30)
    if freed:
        first.clear()
    else:
        monkeypatch.setattr(compression, "_IDLE_SECONDS", -1)
    assert run([ht.pack(W)], 1, SETTLED)[-1] == [0.75]
    assert all(w.nbytes <= W.nbytes for w in first)


def test_without_autotune_nothing_changes(faster):
    faster(True)
    ht.set_config(autotune=False)
    assert run([ht.pack(W)], 1, SETTLED) == [[1]] * SETTLED


def test_threads_may_use_a_matrix_while_it_changes(faster):
    faster(True)
    w, x = ht.pack(W), normal((40, 256), BF16)
    expected = ht.linear(x, w)

    def work(_):
        for m in [*[1] * 60, *[40] * 60] * 3:
            assert_same_bits(ht.linear(x[:m], w), expected[:m])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))

"""Packed BF16 weights that meet few rows shrink, and nothing else about them changes."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from calls import traced
from reference import assert_same_bits
from samples import BF16, F32, normal

import halftile as ht
from halftile.gemm.packed import pack_as

pytestmark = pytest.mark.usefixtures("own_backend")

W = normal((256, 256), BF16, seed=1)


def compressed(w):
    packed = pack_as(w, "bfloat12")
    assert packed.nbytes < 0.8 * ht.pack(w).nbytes
    return packed


@pytest.mark.kernels
@pytest.mark.parametrize("shape", [(70, 259), (130, 64), (3, 2101)])
def test_results_keep_their_bits(isa, shape):
    w = normal(shape, BF16, seed=1)
    w[0, 0], w[-1, -1], w[1, 33], w[2, 63] = 1e-20, -3e9, 2.0**-100, -1e5
    plain, small = ht.pack(w), compressed(w)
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
    assert compressed(w).__getstate__()["bits"].tobytes() == w.tobytes()


def test_pickles_and_other_layouts_come_from_the_same_values():
    small, x = compressed(W), normal((40, 256), BF16)
    assert pickle.dumps(small) == pickle.dumps(ht.pack(W))
    for settings in [{"max_isa": "portable"}, *({"backend": b} for b in ht.machine().backends)]:
        with ht.config_context(**settings):
            assert_same_bits(ht.linear(x, small), ht.linear(x, ht.pack(W)))


def sizes_after(packed, rows):
    """The matrix's size over a plain one's, after each call. None changes a result's bits."""
    w = packed._values()
    plain, sizes = ht.pack(w), []
    plain._calls_to_watch = 0
    for m in rows:
        assert_same_bits(ht.linear(W[:m], packed), ht.linear(W[:m], plain))
        sizes.append(round(packed.nbytes / w.nbytes, 2))
    return sizes


def test_the_first_calls_decide_once(isa):
    small = 1 if isa == "portable" else 0.75
    packed = ht.pack(W)
    assert sizes_after(packed, [100] + [1] * 23 + [100] * 50) == [1] * 23 + [small] * 51
    call = traced(ht.linear, W[:1], packed)[1]
    assert call.counts["weight_bytes"] == packed.nbytes
    assert ("compressed" in call.reason) == (small < 1)
    assert set(sizes_after(ht.pack(W), [16] * 12 + [1] * 60)) == {1}
    is_wide = isa.startswith(("avx512", "amx"))
    assert sizes_after(ht.pack(W), [4] * 24)[-1] == (0.75 if is_wide else 1)


def test_both_halves_of_a_gated_layer():
    gate, up = ht.pack(W), ht.pack(W[::-1])
    results = [ht.gated_linear(W[0], gate, up, activation="gelu") for _ in range(30)]
    assert max(gate.nbytes, up.nbytes) < 0.8 * W.nbytes or ht.machine().isa == "portable"
    assert len({result.tobytes() for result in results}) == 1


def test_what_stays_plain():
    wild = np.ldexp(normal((256, 256)), np.arange(256) % 60 - 30).astype(BF16)
    for w in (wild, W[:192], W.astype(F32)):
        assert set(sizes_after(ht.pack(w), [1] * 30)) == {1}
    ht.set_config(autotune=False)
    assert set(sizes_after(ht.pack(W), [1] * 30)) == {1}


def test_threads_may_use_a_matrix_while_it_changes():
    expected = ht.linear(W[:2], ht.pack(W))
    with ThreadPoolExecutor(4) as pool:
        for packed in (ht.pack(W) for _ in range(10)):
            for result in pool.map(ht.linear, [W[:2]] * 40, [packed] * 40):
                assert_same_bits(result, expected)

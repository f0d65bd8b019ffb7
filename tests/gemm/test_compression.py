"""Large packed BF16 weights shrink, and nothing else about them changes."""

import pickle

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
    assert packed.nbytes < 0.8 * plain_of(w).nbytes
    return packed


def plain_of(w):
    with ht.config_context(autotune=False):
        return ht.pack(w)


@pytest.mark.kernels
@pytest.mark.parametrize("shape", [(70, 259), (130, 64), (3, 2101)])
def test_results_keep_their_bits(isa, shape):
    w = normal(shape, BF16, seed=1)
    w[0, 0], w[-1, -1], w[1, 33], w[2, 63] = 1e-20, -3e9, 2.0**-100, -1e5
    plain, small = plain_of(w), compressed(w)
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
            assert_same_bits(ht.linear(x, small), ht.linear(x, plain_of(W)))


def test_the_rule_is_applied_once(isa):
    packed = ht.pack(W)
    size = packed.nbytes
    assert size / W.nbytes == pytest.approx(1 if isa == "portable" else 0.75, abs=0.01)
    for m in [1] * 30 + [40] * 30:
        call = traced(ht.linear, W[:m], packed)[1]
        assert packed.nbytes == call.counts["weight_bytes"] == size
        assert ("compressed" in call.reason) == (isa != "portable")


def test_what_stays_plain():
    wild = np.ldexp(normal((256, 256)), np.arange(256) % 60 - 30).astype(BF16)
    for w in (wild, W[:192], W.astype(F32)):
        assert ht.pack(w).nbytes == w.nbytes
    assert plain_of(W).nbytes == W.nbytes

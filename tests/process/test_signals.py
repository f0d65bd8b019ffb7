"""Signals reach Python during a product. These would take hours, so only a hang guard is needed."""

import collections
import signal

import numpy as np
import pytest
import reference
from processes import ctrl_c, run_isolated
from reference import assert_exact, assert_same_bits
from samples import BF16, F32, integers, normal

import halftile as ht


def endless(*shape, dtype=F32):
    return np.broadcast_to(np.ones((), dtype), shape)


def interrupt_each_kind(threads):
    ht.set_config(threads=threads)
    x, w = integers((50, 2**14)), integers((256, 2**14), BF16, seed=1)
    packed, square = ht.pack(w), endless(512, 2**32)
    for product in [
        lambda: ht.matmul(square, square.T),
        lambda: ht.matmul(endless(2**44, dtype=BF16), endless(2**44, dtype=BF16)),
        lambda: ht.matmul(endless(2**24, 1, 2**20), endless(2**24, 2**20, 1)),
        lambda: ht.gated_linear(square, square, square, activation="silu"),
        lambda: ht.linear(endless(2**21, 2**14, dtype=BF16), packed),
    ]:
        with ctrl_c():
            product()
        assert_exact(ht.linear(x, packed)[:, :9], reference.linear(x, w[:9]))


@pytest.mark.parametrize("threads", [1, 3])
def test_ctrl_c_ends_a_product_and_everything_still_works(threads):
    run_isolated(interrupt_each_kind, threads)


def multiply_inside_a_handler():
    ht.set_config(autotune=False)  # or the back end, and so the bits, could change between calls
    ht.set_config(threads=2)
    small, inner, places = integers((90, 700)), [], collections.Counter()

    def handler(_, frame):
        places[frame, frame.f_lasti] += 1
        inner.append(ht.matmul(small, small.T))
        signal.setitimer(signal.ITIMER_REAL, 0.02)

    signal.signal(signal.SIGALRM, handler)
    # The core ran the handler if it ran three times while Python stood at one instruction. The
    # product grows until it is long enough for that.
    for doublings in range(9):
        a = normal((1000, 500 << doublings))
        expected = ht.matmul(a, a.T)
        places.clear()
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        found = ht.matmul(a, a.T)
        signal.setitimer(signal.ITIMER_REAL, 0)
        assert_same_bits(found, expected)
        if max(places.values(), default=0) >= 3:
            break
    else:
        pytest.fail("the handler never ran during a product")
    for result in inner:
        assert_exact(result, reference.matmul(small, small.T))


def test_a_handler_may_multiply_while_a_product_is_paused():
    run_isolated(multiply_inside_a_handler)

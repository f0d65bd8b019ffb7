"""Memory levels off, and running out of it is an exception."""

import contextlib

import numpy as np
import pytest
import reference
from calls import caches, kernel_of, traced
from processes import address_space, linux_only, resident_bytes, run_isolated
from reference import assert_same_bits
from samples import BF16, F32, integers, normal

import halftile as ht

pytestmark = linux_only

MB = 1 << 20


def many_shapes():
    x, w = np.ones((5000, 8), BF16), np.ones((16, 8), BF16)
    packed = ht.pack(w)

    def run(sizes):
        for m in sizes:
            ht.linear(x[:m], packed)
            ht.matmul(x[:m], w.T)

    run(range(5000, 3000, -1))
    before = resident_bytes()
    run(range(3000, 0, -1))
    assert resident_bytes() - before < 2 * MB  # keeping every plan would take about 10
    for name, cache in caches().items():
        assert cache.cache_info().maxsize or cache.cache_info().currsize <= 1, name
    for k in range(1, 1200):
        ht.linear(np.ones(k, F32), np.ones((1, k), F32))
    assert 0 < ht._core.plan_cache_size() <= 1024


def test_thousands_of_shapes():
    run_isolated(many_shapes)


def many_weights():
    x, w = np.ones((20, 1024), BF16), np.ones((1100, 1024), BF16)

    def run(count):
        for _ in range(count):
            ht.linear(x, ht.pack(w))
            ht.linear(x, ht.pack(w[:200]))

    run(10)
    before = resident_bytes()
    run(100)
    assert resident_bytes() - before < 16 * MB


def test_packed_weights_are_freed():
    run_isolated(many_weights)


def long_operands():
    ht.set_config(threads=2)
    long, short = np.ones((2**18, 256), BF16), np.ones((40, 256), F32)
    out = np.ones((2**18, 40), F32)
    before = resident_bytes()
    ht.linear(long, short, out=out)
    ht.linear(short, long, out=out.reshape(40, -1))
    assert resident_bytes() - before < 40 * MB  # a float32 copy would take 256


def test_scratch_does_not_grow_with_m_or_n():
    run_isolated(long_operands)


def too_large():
    huge, a = np.broadcast_to(np.float32(1), (2**14, 2**14)), integers((64, 64))
    with address_space(64 * MB):
        for call in [
            lambda: ht.pack(huge),
            lambda: ht.to_bfloat16(huge),
            lambda: ht.matmul(huge, huge),
            lambda: ht.linear(huge, huge),
        ]:
            with pytest.raises(MemoryError):
                call()
        result = ht.matmul(a, a)
    reference.assert_exact(result, reference.matmul(a, a))


def test_what_does_not_fit_is_a_memory_error():
    run_isolated(too_large)


def ever_more_room(threads):
    ht.set_config(threads=threads)
    x, w = integers((200, 1100), BF16), integers((700, 1100), seed=1)
    expected, out = reference.linear(x, w).value, np.empty((200, 700), F32)
    finished = 0
    # From too little for scratch, through too little for a thread's stack, to plenty.
    for spare in [*range(0, 12 * MB, MB // 2), 32 * MB, 1024 * MB]:
        for prepare in (np.asarray, ht.pack):
            out[...] = np.nan
            with contextlib.suppress(MemoryError):
                with address_space(spare):
                    ht.linear(x, prepare(w), out=out)
                assert (out == expected).all()
                finished += 1
    assert finished >= 2


@pytest.mark.parametrize("threads", [1, 8])
def test_no_room_for_scratch_or_threads_never_aborts(threads):
    run_isolated(ever_more_room, threads)


def no_room_to_round():
    x, packed = normal(2048), ht.pack(np.broadcast_to(normal(2048, seed=1), (4096, 2048)))
    ht.set_config(threads=1)
    strict = ht.linear(x, packed)
    ht.set_config(precision="require_bf16")
    with address_space(8 * MB):
        result, call = traced(ht.linear, x, packed)
    assert kernel_of(call).a == "float32"
    assert "no memory" in call.reason
    assert_same_bits(result, strict)


@pytest.mark.kernels
def test_no_room_for_the_rounded_copy_runs_as_strict(bf16_instructions):
    run_isolated(no_room_to_round)

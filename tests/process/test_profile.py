from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from calls import traced
from reference import assert_same_bits
from samples import BF16, F32, normal

import halftile as ht

X, W = np.ones((2, 3, 4), F32), np.ones((5, 4), F32)


def test_calls_are_recorded_in_order():
    with ht.profile() as profile:
        packed = ht.pack(W)
        ht.linear(X, packed)
        ht.gated_linear(X, packed, packed, activation="silu")
        ht.matmul(X, W.T)
        ht.matmul(X[:0], W.T)
        ht.linear(X.astype(float), W)
    ht.linear(X, packed)
    assert [(call.op, call.shape, call.backend) for call in profile.calls] == [
        ("pack", (5, 4), "native"),
        ("linear", (6, 5, 4), "native"),
        ("gated_linear", (6, 5, 4), "native"),
        ("matmul", (2, 3, 5, 4), "native"),
        ("matmul", (0, 3, 5, 4), "native"),
        ("linear", (6, 5, 4), "numpy"),
    ]
    for call in profile.calls:
        assert call.kernel
        assert call.reason
        assert min(call.zones.values()) >= 0


def test_zones_show_conversion_and_packing():
    x, w = normal((100, 200), BF16), normal((200, 200), seed=1)
    result, call = traced(ht.linear, x, w)
    assert set(call.zones) == {"convert", "pack", "multiply"}
    assert min(call.zones.values()) > 0
    assert_same_bits(result, ht.linear(x, w))


def test_profiles_nest():
    with ht.profile() as outer:
        ht.linear(X, W)
        with ht.profile() as inner:
            ht.matmul(X, W.T)
    assert [call.op for call in outer.calls] == ["linear", "matmul"]
    assert inner.calls == outer.calls[1:]


def test_an_error_ends_the_profile_and_leaves_no_record():
    with pytest.raises(ValueError, match="columns"), ht.profile() as profile:
        ht.linear(X, W.T)
    ht.linear(X, W)
    assert profile.calls == []


def test_other_threads_are_not_recorded():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(ht.linear, X, W).result()
        with ht.profile() as profile:
            pool.submit(ht.linear, X, W).result()
    assert profile.calls == []

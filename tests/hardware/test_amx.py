"""The public API with AMX selected, on the hardware or on the emulator in tests/native/amx."""

import contextlib
import ctypes
import errno
import io
import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import reference
from calls import traced
from processes import run_isolated
from samples import BF16, F32, normal
from search.oracle import Oracle, assert_identical

import halftile as ht
from halftile import cpu
from halftile.cli import main

PROCESS = ctypes.CDLL(None)
EMULATED = hasattr(PROCESS, "amx_emulator_active") and bool(PROCESS.amx_emulator_active())

pytestmark = [
    pytest.mark.kernels,
    pytest.mark.skipif(not (EMULATED or ht.machine().has_amx_bf16), reason="amx cannot run here"),
]
on_the_emulator = pytest.mark.skipif(not EMULATED, reason="only the emulator can refuse on request")
each_filter = pytest.mark.parametrize(
    ("precision", "name"), [("strict", "i8_32x32_amx"), ("require_bf16", "bf16_32x32_amx")]
)


@pytest.fixture(autouse=True)
def _as_fast_as_the_hardware(pin_rates):
    pin_rates(bfloat16=16, int8=32)
    ht.set_config(backend="native")


def on_tiles(name, function, *args, **kwargs):
    """The result of a call, whose record names this kernel and which ran tile products."""
    before = PROCESS.amx_emulator_products() if EMULATED else None
    result, call = traced(function, *args, **kwargs)
    assert call.kernel == name
    assert before is None or PROCESS.amx_emulator_products() != before
    return result


def test_the_machine_says_so():
    machine = ht.machine()
    assert (machine.isa, machine.has_amx_bf16, machine.has_bf16) == ("amx", True, True)
    with ht.config_context(max_isa="avx512_bf16"):
        assert not ht.machine().has_amx_bf16


@pytest.mark.parametrize(("m", "n", "k"), [(1, 200, 4200), (23, 130, 95), (150, 260, 1100)])
def test_products(m, n, k):
    x, w = normal((m, k), BF16), normal((n, k), BF16, seed=1)
    for weight in (w, ht.pack(w)):
        result = on_tiles("bf16_32x32_amx", ht.linear, x, weight, out_dtype=F32)
        reference.assert_close(result, reference.linear(x, w))
    result = on_tiles("bf16_32x32_amx", ht.matmul, x, w.T.copy())
    reference.assert_close(result, reference.linear(x, w))


def test_a_row_has_the_same_bits_in_a_batch_of_any_height():
    x, w = normal((70, 107), BF16), ht.pack(normal((65, 107), BF16, seed=1))
    whole = on_tiles("bf16_32x32_amx", ht.linear, x, w, out_dtype=F32)
    for m in range(1, 70):
        reference.assert_same_bits(ht.linear(x[-m:], w, out_dtype=F32), whole[-m:])


def test_one_packed_matrix_serves_amx_and_avx512():
    names = ("bf16_32x32_amx", "f32bf16_6x64_avx512")
    assert len({(k.b, k.nr, k.k_step) for k in cpu.MATMUL_KERNELS if k.name in names}) == 1


@each_filter
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "dot"])
@pytest.mark.parametrize("columns", [24, 200])
def test_searches_bit_for_bit(precision, name, metric, columns):
    ht.set_config(precision=precision)
    data, queries = normal((900, columns)), normal((70, columns), seed=1)
    oracle = Oracle(data, queries, metric)
    assert_identical(on_tiles(name, ht.knn, data, queries, 10, metric=metric), oracle.nearest(10))
    index, radius = ht.Index(data, metric=metric), oracle.radius(5)
    assert_identical(on_tiles(name, index.search_radius, queries, radius), oracle.within(radius))


@each_filter
def test_dbscan_gives_scikit_learns_labels(precision, name):
    from sklearn import cluster

    from halftile.cluster import DBSCAN

    data = normal((900, 70), float) + 3 * normal((6, 70), float, seed=1)[np.arange(900) % 6]
    expected = cluster.DBSCAN(eps=9.6).fit(data)
    assert set(expected.labels_) >= {-1, 0, 5}
    with ht.config_context(precision=precision):
        found = on_tiles(name, DBSCAN(eps=9.6).fit, data)
    np.testing.assert_array_equal(found.labels_, expected.labels_)
    np.testing.assert_array_equal(found.core_sample_indices_, expected.core_sample_indices_)


def multiply(seed):
    x, w = normal((20 + seed, 96), BF16, seed), normal((130, 96), BF16, seed=9)
    with ht.config_context(precision="require_bf16", backend="native"):
        result, call = traced(ht.linear, x.astype(F32), w)
    reference.assert_close(result, reference.linear(x, w))
    return call.kernel


def from_threads_and_a_fork():
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(multiply, range(8))) == {"bf16_32x32_amx"}
    child = multiprocessing.get_context("fork").Process(target=multiply, args=(0,))
    child.start()
    child.join()
    assert child.exitcode == 0
    assert not EMULATED or PROCESS.amx_emulator_requests() == 1


def test_one_permission_serves_threads_and_children():
    run_isolated(from_threads_and_a_fork)


def fall_back(why, int8_too):
    machine = ht.machine()
    assert not machine.has_amx_bf16
    assert (machine.isa == "amx") == (not int8_too)
    assert "amx" not in multiply(0)
    data = normal((300, 40))
    found, call = traced(ht.knn, data, None, 3)
    assert_identical(found, Oracle(data, None, "euclidean").nearest(3))
    assert not (int8_too and "amx" in call.kernel)

    with contextlib.redirect_stdout(io.StringIO()) as printed:
        main(["info"])
    assert any("bf16_32x32_amx" in line and why in line for line in printed.getvalue().split("\n"))


REFUSED = "refused the permission for AMX: "


@on_the_emulator
@pytest.mark.parametrize(
    ("fallback_reason", "why"),
    [
        ("xcr0", "the operating system has not enabled amx_tile"),
        ("palette", "not its tile palette 1"),
        ("bf16", "the CPU lacks amx_bf16"),
        ("ignored", REFUSED),
        ("kernel", REFUSED),
        (errno.EINVAL, REFUSED + os.strerror(errno.EINVAL)),
        (errno.ENOSPC, REFUSED + "a thread's alternate signal stack is too small"),
    ],
)
def test_after_a_refusal_the_next_kernel_runs_and_info_says_why(fallback_reason, why):
    run_isolated(
        fall_back,
        why,
        fallback_reason != "bf16",
        env={"AMX_EMULATOR_OBSTACLE": str(fallback_reason)},
    )

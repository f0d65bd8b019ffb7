"""Threads and forked children share packed weights and the pool."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import reference
from calls import kernel_of, traced
from processes import linux_only, run_isolated, thread_count
from reference import assert_exact, assert_same_bits
from samples import BF16, F32, each_dtype, integers, normal

import halftile as ht


def share_one_matrix(dtype):
    w = normal((300, 260), dtype)
    settings = [
        {"max_isa": max_isa, "precision": precision, "threads": threads}
        for max_isa in (None, "portable")
        for precision in ("strict", "require_bf16")
        for threads in (1, 3)
    ]
    inputs = [normal((1 + 37 * i, 260), (F32, BF16)[i % 2], seed=i) for i in range(8)]
    start, shared = threading.Barrier(8), ht.pack(w)

    def call(changes, x):
        with ht.config_context(**changes):
            expected, alone = traced(ht.linear, x, ht.pack(w))
            start.wait()
            for _ in range(15):
                result, record = traced(ht.linear, x, shared)
                assert kernel_of(record) is kernel_of(alone)
                assert_same_bits(result, expected)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(call, settings, inputs))


@each_dtype
def test_eight_threads_on_one_matrix_each_with_its_own_settings(dtype):
    run_isolated(share_one_matrix, dtype.name)


def fork_while_another_thread_multiplies():
    ht.set_config(threads=3)
    x, w = normal((260, 260)), ht.pack(normal((260, 260), seed=1))
    expected, stop = ht.linear(x, w), threading.Event()

    def keep_busy():
        while not stop.is_set():
            assert_same_bits(ht.linear(x, w), expected)

    def child(generations):
        assert_same_bits(ht.linear(x, w), expected)
        assert thread_count() > 1
        if generations:
            fork(generations - 1)

    def fork(generations):
        process = multiprocessing.get_context("fork").Process(target=child, args=(generations,))
        process.start()
        process.join()
        assert process.exitcode == 0

    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(keep_busy)
        try:
            for _ in range(10):
                fork(1)
        finally:
            stop.set()
        busy.result()


@linux_only
def test_children_and_grandchildren_get_a_pool_of_their_own():
    run_isolated(fork_while_another_thread_multiplies)


def send_to_workers(kind):
    x, w = integers((2, 100, 260), BF16), integers((260, 260), BF16, seed=1)
    packed = ht.pack(w)
    ht.linear(x, packed)
    if kind == "joblib":
        import joblib

        results = joblib.Parallel(2)(joblib.delayed(ht.linear)(rows, packed) for rows in x)
    else:
        with multiprocessing.get_context(kind).Pool(2) as pool:
            results = pool.starmap(ht.linear, [(rows, packed) for rows in x])
    for result, rows in zip(results, x, strict=True):
        assert_exact(result, reference.linear(rows, w))


@pytest.mark.parametrize("kind", ["fork", "spawn", "joblib"])
def test_worker_processes(kind):
    if kind == "joblib":
        pytest.importorskip("joblib")
    run_isolated(send_to_workers, kind)


def exit_while_a_daemon_multiplies():
    a, started = normal((1500, 1500)), threading.Event()

    def forever():
        while True:
            ht.matmul(a, a)
            started.set()

    threading.Thread(target=forever, daemon=True).start()
    started.wait()


def test_the_interpreter_exits_cleanly_during_a_product():
    run_isolated(exit_while_a_daemon_multiplies)

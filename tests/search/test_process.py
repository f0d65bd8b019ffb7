"""Searches among threads, forks, signals and a foreign floating-point mode."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from processes import ctrl_c, flush_to_zero, is_flushing, linux_only, run_isolated
from samples import BF16, integers, normal
from search.hard_data import each_metric
from search.oracle import Oracle, assert_identical

import halftile as ht
from halftile.search import hdbscan, kmeans, parts


def test_eight_callers_each_with_its_own_settings():
    data, queries = normal((3000, 40)), normal((64, 40), seed=1)
    index, start = ht.Index(data), threading.Barrier(8)
    oracles = [Oracle(data, queries[i::8], "euclidean") for i in range(8)]

    def search(i):
        precision, isa = ("strict", "require_bf16")[i % 2], (None, "portable", "avx2")[i % 3]
        radius = oracles[i].radius(5)
        with ht.config_context(threads=1 + i % 4, precision=precision, max_isa=isa):
            start.wait()
            for _ in range(10):
                assert_identical(index.search(queries[i::8], 1 + i), oracles[i].nearest(1 + i))
                assert_identical(
                    index.search_radius(queries[i::8], radius), oracles[i].within(radius)
                )

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(search, range(8)))


def test_concurrent_adds_are_seen_whole_and_none_is_lost():
    batches = normal((61, 10, 20))
    index, done = ht.Index(batches[0]), threading.Event()

    def watch():
        seen = []
        while not done.is_set() and len(seen) < 200:
            seen.append(index.search_radius(np.zeros(20), np.inf))
        return seen

    with ThreadPoolExecutor(5) as pool:
        watcher = pool.submit(watch)
        try:
            starts = [added.start for added in pool.map(index.add, batches[1:])]
        finally:
            done.set()
    assert sorted(starts) == list(range(10, 610, 10))
    data = batches[np.argsort([0, *starts])].reshape(-1, 20)
    assert_identical(index.search(None, 3), Oracle(data, None, "euclidean").nearest(3))
    for found in watcher.result():
        count = len(found.indices)
        assert count % 10 == 0
        assert_identical(found, Oracle(data[:count], np.zeros((1, 20)), "euclidean").within(np.inf))


def fork_during_an_add():
    ht.set_config(threads=3)
    data = normal((3000, 40))
    expected = Oracle(data, data[-9:], "euclidean").nearest(5)
    index, inside, forked = ht.Index(data[:2000]), threading.Event(), threading.Event()
    segment = parts.Part.segment

    def pause(*args, **options):
        parts.Part.segment = segment
        inside.set()
        forked.wait()
        return segment(*args, **options)

    def child():
        assert index.add(data[2000:]) == range(2000, 3000)
        assert_identical(index.search(data[-9:], 5), expected)
        assert_identical(ht.knn(data, data[-9:], 5), expected)

    parts.Part.segment = pause
    adder = threading.Thread(target=index.add, args=(data[2000:],))
    adder.start()
    inside.wait()
    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    forked.set()
    process.join(60)
    adder.join()
    assert process.exitcode == 0
    assert_identical(index.search(data[-9:], 5), expected)


@linux_only
def test_a_forked_child_adds_and_searches():
    run_isolated(fork_during_an_add)


def interrupt_each_kind(threads):
    # Left alone these would take many minutes, so only a hang guard is needed.
    ht.set_config(threads=threads, max_isa="portable")
    data = np.random.default_rng(0).integers(-128, 128, (300_000, 64), np.int8)
    endless = np.broadcast_to(data[0], (2**40, 64))
    index, expected = ht.Index(data), ht.knn(data, data[:3], 5)

    def with_kmeans(step):
        with kmeans.coded(data, len(data)) as coded:
            step(coded)

    for search in [
        lambda: ht.knn(endless, data[:100], 1),
        lambda: ht.knn(endless, data[0], 1),
        lambda: ht.knn(data, None, 1),
        lambda: index.search(None, 1),
        lambda: index.search_radius(endless, 0),
        lambda: index.pairs(1),
        lambda: hdbscan.single_linkage(data, 5),
        lambda: with_kmeans(lambda coded: coded.seeds(len(data), np.random.RandomState(0))),
        lambda: with_kmeans(lambda coded: coded.nearest(data)),
    ]:
        with ctrl_c():
            search()
        assert_identical(index.search(data[:3], 5), expected)


@pytest.mark.parametrize("threads", [1, 3])
def test_ctrl_c_ends_a_search_and_everything_still_works(threads):
    run_isolated(interrupt_each_kind, threads)


@linux_only
@pytest.mark.kernels
@each_metric
def test_flush_to_zero_changes_nothing(kernel, metric):
    least = {np.float64: 2.0**-537, np.float32: 2.0**-149, np.float16: 2.0**-24, BF16: 2.0**-133}
    for dtype, unit in least.items():
        data = (integers((30, 20), float) * unit).astype(dtype)
        oracle = Oracle(data, None, metric)
        radius = oracle.radius(3)
        with flush_to_zero():
            index = ht.Index(data, metric=metric)
            found = ht.knn(data, None, 3, metric=metric), index.pairs(radius)
            assert is_flushing()
        assert_identical(found[0], oracle.nearest(3))
        assert_identical(found[1], oracle.pairs(radius))

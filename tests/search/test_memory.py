"""Memory levels off, stays within its bounds, and may run out."""

import contextlib
from pathlib import Path

import numpy as np
import pytest
from processes import address_space, linux_only, resident_bytes, run_isolated
from samples import normal
from search.oracle import Oracle, assert_identical

import halftile as ht

pytestmark = linux_only

MB = 1 << 20


def many_indexes():
    data = normal((600, 64))

    def work(rounds):
        for _ in range(rounds):
            index = ht.Index(data)
            index.add(data[:50])
            index.search_radius(data[:10], np.inf)
            ht.knn(data, data[:10], 5)
        return resident_bytes()

    before = work(50)
    assert work(500) - before < 8 * MB  # the radius results alone come to 50


def test_building_and_searching_leak_nothing():
    run_isolated(many_indexes)


def peak_of(call):
    """The most memory that a call held, beyond what the process had before."""
    Path("/proc/self/clear_refs").write_text("5")
    before = resident_bytes()
    call()
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return (int(peak) << 10) - before


def large_inputs():
    ht.set_config(threads=2)
    small = normal((40, 512))
    large = np.tile(normal((512, 1000)), 100).T  # 200 MB, transposed, and full of duplicates
    index = ht.Index(small)
    assert peak_of(lambda: ht.knn(large, small, 10)) < 100 * MB
    assert peak_of(lambda: index.search(large, 1)) < 100 * MB
    assert peak_of(lambda: index.search_radius(large, 1)) < 100 * MB


@pytest.mark.skipif(not Path("/proc/self/clear_refs").exists(), reason="cannot reset peak memory")
def test_a_search_needs_under_100_mb_beyond_its_inputs():
    run_isolated(large_inputs)


def too_large():
    data = normal((6000, 8))
    index, huge = ht.Index(data), np.broadcast_to(data[0], (2**27, 8))
    with address_space(64 * MB):
        for call in [
            lambda: ht.Index(huge),
            lambda: ht.Index(huge, copy=False),
            lambda: index.add(huge),
            lambda: index.search(huge, 1),
            lambda: index.search_radius(None, np.inf),
            lambda: index.pairs(np.inf),
            lambda: ht.pairwise_distances(huge),
        ]:
            with pytest.raises(MemoryError):
                call()
    assert len(index) == 6000
    assert_identical(index.search(data[:5], 3), Oracle(data, data[:5], "euclidean").nearest(3))


def test_what_does_not_fit_is_a_memory_error():
    run_isolated(too_large)


def ever_more_room(threads):
    ht.set_config(threads=threads)
    data, queries = normal((9000, 64)), normal((20, 64), seed=1)
    oracle, finished = Oracle(data, queries, "euclidean"), 0
    radius = oracle.radius(500)
    for spare in [*range(0, 12 * MB, MB // 2), 32 * MB, 1024 * MB]:
        with contextlib.suppress(MemoryError):
            with address_space(spare):
                nearest = ht.knn(data, queries, 500)
                within = ht.Index(data).search_radius(queries, radius)
            assert_identical(nearest, oracle.nearest(500))
            assert_identical(within, oracle.within(radius))
            finished += 1
    assert finished


@pytest.mark.parametrize("threads", [1, 8])
def test_running_out_at_any_point_never_aborts(threads):
    run_isolated(ever_more_room, threads)

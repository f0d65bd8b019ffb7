"""Searches of the data against itself that multiply each pair once."""

import functools

import numpy as np
import pytest
from calls import traced
from processes import flush_to_zero, linux_only
from samples import normal
from search.checks import grown, naming
from search.hard_data import blobs, distance_cases, hard_case, low_rank
from search.oracle import Oracle, assert_identical

import halftile as ht
from halftile import cpu

SELF_JOIN = "self-join"


@pytest.fixture
def self_join(override):
    override(self_join=True)


@functools.cache
def expected(seed):
    case = hard_case(seed, (1, 3, 4, 9, 17), 400)
    return case.own_oracle.nearest(case.k)


def check(case, search, *args, **options):
    with naming(case):
        found, call = traced(search, *args, None, case.k, **options)
        assert SELF_JOIN in call.reason
        assert_identical(found, expected(case.seed))


def test_hard_data_in_several_leaves(kernel, self_join):
    for case in distance_cases(range(300, 336), (1, 3, 4, 9, 17), 400):
        ht.set_config(threads=1 + case.seed % 3)
        check(case, ht.knn, case.data, metric=case.metric)


def test_hard_data_in_pieces_and_parts(kernel, self_join, override):
    override(piece_bytes=12_000)
    for case in distance_cases(range(300, 324), (1, 3, 4, 9, 17), 400):
        check(case, ht.knn, np.asfortranarray(case.data), metric=case.metric)
        cuts = [max(int(share * len(case.data)), 1) for share in (0.7, 0.92, 0.98)]
        check(case, grown(case.data, case.metric, cuts).search)


@functools.cache
def uneven():
    """Rows whose limits differ by orders of magnitude, so most pairs are wanted at one end only."""
    random = np.random.default_rng(0)
    rows = low_rank(random, (2100, 40), rank=4, noise=1e-3) * 10 ** random.uniform(-2, 0, (2100, 1))
    own = np.arange(0, len(rows), 7)
    return rows, own, Oracle(rows, None, "euclidean", own=own)


def test_a_row_gets_the_queries_that_do_not_want_it(kernel, self_join):
    rows, own, oracle = uneven()
    found, call = traced(ht.knn, rows, None, 4)
    assert_identical([part[own] for part in found], oracle.nearest(4))
    assert call.counts["pairs"] < 0.75 * len(rows) ** 2


def test_clusters_and_duplicates_on_many_threads(self_join):
    rows = blobs(np.random.default_rng(0), (9000, 5), spread=0.1)
    rows[::5] = rows[1::5]
    ht.set_config(threads=8)
    found, call = traced(ht.knn, rows, None, 30)
    assert SELF_JOIN in call.reason
    distances, indices = (part[::-1] for part in ht.knn(rows, rows[::-1], 31))
    others = indices != np.arange(len(rows))[:, None]
    assert_identical(found, [part[others].reshape(-1, 30) for part in (distances, indices)])


def test_queries_that_equal_the_data_find_themselves_too(self_join, override):
    override(piece_bytes=12_000)
    for case in distance_cases(range(300, 324), (1, 3, 4, 9, 17), 400):
        best = Oracle(case.data, case.data, case.metric).nearest(case.k)
        index = grown(case.data, case.metric, [max(len(case.data) * 3 // 4, 1)])
        index.search(None, 1)  # or a few queries would just measure the newest rows
        for search in (index.search, functools.partial(ht.knn, case.data, metric=case.metric)):
            with naming(case):
                found, call = traced(search, case.data.copy(), case.k)
                assert SELF_JOIN in call.reason
                assert_identical(found, best)


def test_queries_that_differ_in_one_value_are_separate(self_join):
    data = normal((100, 8))
    queries = data.copy()
    queries[-1, -1] = np.nextafter(queries[-1, -1], np.float32(9))
    found, call = traced(ht.knn, data, queries, 3)
    assert SELF_JOIN not in call.reason
    assert_identical(found, Oracle(data, queries, "euclidean").nearest(3))


def test_the_estimators_that_search_their_own_rows(self_join):
    from halftile.neighbors import KNeighborsTransformer, LocalOutlierFactor

    for fit in (KNeighborsTransformer().fit_transform, LocalOutlierFactor().fit):
        with ht.profile() as profile:
            fit(normal((100, 8)))
        assert SELF_JOIN in profile.calls[-1].reason


def test_duplicates_are_not_all_measured(self_join):
    found, call = traced(ht.knn, np.ones((1500, 30)), None, 2)
    assert found.indices.tolist() == [[1, 2], [0, 2], *[[0, 1]] * 1498]
    assert call.counts["survivors"] < 1500**2 / 10


def test_not_under_dot_or_with_a_mask(self_join):
    data = normal((100, 8))
    assert SELF_JOIN not in traced(ht.knn, data, None, 3, metric="dot")[1].reason
    assert (
        SELF_JOIN not in traced(ht.Index(data).search, None, 3, mask=np.arange(100) > 9)[1].reason
    )


@pytest.mark.parametrize(
    ("data", "k", "pays"),
    [
        (normal((5000, 64)), 2, True),
        (normal((5000, 64)), 400, False),
        (normal((5000, 8)), 2, False),
        (blobs(np.random.default_rng(0), (8000, 64), centres=8), 2, False),
    ],
    ids=["gaussian", "large k", "few columns", "clusters"],
)
def test_the_choice(force, pin_rates, data, k, pays):
    force(cpu.FILTER_KERNELS[0])
    pin_rates(float32=1)
    _, call = traced(ht.knn, data, None, k)
    assert (SELF_JOIN in call.reason) == pays
    assert not pays or call.counts["pairs"] < 0.7 * len(data) ** 2


def test_a_narrow_screen_is_preferred(force, pin_rates, override):
    force(cpu.FILTER_KERNELS[0])
    pin_rates(float32=1)
    override(screen=True)
    data = low_rank(np.random.default_rng(0), (4096, 128), rank=8, noise=1e-3)
    assert SELF_JOIN not in traced(ht.knn, data, None, 2)[1].reason


@linux_only
def test_subnormal_queries_do_not_pass_for_the_data_under_flush_to_zero(override):
    override(self_join=True)
    data, queries = (normal((200, 20), seed=seed) * np.float32(1e-40) for seed in (0, 1))
    with flush_to_zero():
        found = ht.knn(data, queries, 2)
    assert_identical(found, Oracle(data, queries, "euclidean").nearest(2))

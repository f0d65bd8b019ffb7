"""Every filter kernel and every way in, against a plain float64 search, bit for bit."""

import functools

import numpy as np
import pytest
from calls import traced
from search.checks import check, check_index, check_knn, grown, naming
from search.hard_data import blobs, each_metric, hard_case, shell
from search.oracle import Oracle, assert_identical

import halftile as ht
from halftile import cpu

NARROW = (1, 2, 3, 4, 5, 8, 15, 16, 17, 24, 25, 31, 33, 48, 65)
WIDE = (127, 128, 300, 784, 1025, 4096)


@pytest.mark.kernels
def test_each_metric_and_dtype(kernel):
    for seed in range(24):
        case = hard_case(seed, (3, 20, 37), 80)
        with naming(case):
            found, call = traced(ht.knn, case.data, case.queries, case.k, metric=case.metric)
            assert call.kernel == kernel.name
            assert_identical(found, case.oracle.nearest(case.k))
        if seed < 8:
            check_index(case, ht.Index(case.data, metric=case.metric))


def test_hard_data(kernel):
    for seed in range(24, 96):
        check(hard_case(seed, NARROW, 200))


def test_hard_data_in_several_leaves(kernel):
    for seed in range(4):
        check(hard_case(seed, (2, 7, 26), 700))


def test_wide_rows(kernel):
    for seed, width in enumerate(WIDE * 4):
        check(hard_case(seed, (width,), 70))


@pytest.mark.kernels
def test_the_widest_integer_sums(kernel):
    signs = np.array([1, 1, 1, -1, -1, -1, 0, 0.5], np.float32)
    data = signs[:, None] * np.ones(32768, np.float32)
    data[:, 0] *= np.linspace(0.9, 1, len(data))
    assert_identical(
        ht.Index(data).search(data[2:4], 2), Oracle(data, data[2:4], "euclidean").nearest(2)
    )


def test_after_adds(kernel):
    for seed in range(48, 72):
        case = hard_case(seed, NARROW, 200)
        cuts = [max(int(share * len(case.data)), 1) for share in (0.3, 0.7, 0.92, 0.98)]
        check_index(case, grown(case.data, case.metric, cuts))


@pytest.mark.parametrize("piece_bytes", [1500, 8000])
def test_knn_in_pieces(kernel, override, piece_bytes):
    override(piece_bytes=piece_bytes)
    for seed in range(24, 48):
        check_knn(hard_case(seed, NARROW, 200))


@pytest.mark.parametrize("piece_bytes", [1500, 1 << 20])
def test_few_queries_need_no_filter(kernel, override, piece_bytes):
    override(piece_bytes=piece_bytes)
    for seed in range(24, 72):
        case, count = hard_case(seed, NARROW, 200), 1 + seed % 3
        data = np.asfortranarray(case.data)  # so that it has to be copied, in pieces
        with naming(case):
            found, call = traced(ht.knn, data, case.queries[:count], case.k, metric=case.metric)
            assert "no filter" in call.reason
            assert_identical(found, [part[:count] for part in case.oracle.nearest(case.k)])
        check_knn(hard_case(seed, NARROW, 4))


@functools.cache
def regions(metric, columns):
    """Rows enough for several regions, and oracles for some queries and for some of the rows."""
    random = np.random.default_rng(columns)
    rows = blobs(random, (12_030, columns), centres=40, spread=0.02) + 3
    rows[::7] = rows[1::7]
    rows[::1000] *= 1e6
    data, queries = np.split(rows.astype(np.float32), [12_000])
    own = np.arange(0, len(data), 333)
    return data, queries, Oracle(data, queries, metric), own, Oracle(data, None, metric, own=own)


@each_metric
@pytest.mark.parametrize("columns", [3, 26])
def test_several_regions(kernel, metric, columns):
    data, queries, oracle, _, _ = regions(metric, columns)
    index, mask = grown(data, metric, [11_000]), np.arange(len(data)) % 5 == 0
    assert_identical(ht.knn(data, queries, 300, metric=metric), oracle.nearest(300))
    assert_identical(index.search(queries, 7), oracle.nearest(7))
    assert_identical(index.search(queries, 7, mask=mask), oracle.nearest(7, mask))
    radius = oracle.radius(7)
    assert_identical(index.search_radius(queries, radius), oracle.within(radius))


@pytest.mark.parametrize(("metric", "columns"), [("cosine", 3), ("euclidean", 26)])
def test_own_rows_in_several_regions(kernel, metric, columns):
    data, _, _, own, oracle = regions(metric, columns)
    index, radius = grown(data, metric, [11_000]), oracle.radius(3)
    assert_identical([part[own] for part in index.search(None, 3)], oracle.nearest(3))
    pairs = index.pairs(radius)
    assert_identical([part[np.isin(pairs.i, own)] for part in pairs], oracle.pairs(radius))
    assert index.search_radius(None, radius).offsets[-1] == 2 * len(pairs.i)


@each_metric
def test_one_query_on_several_threads(kernel, metric):
    data, queries, oracle, _, _ = regions(metric, 26)
    index, mask = grown(data, metric, [11_000]), np.arange(len(data)) % 900 == 0
    radius = oracle.radius(400)
    offsets, *within = oracle.within(radius)
    for q, threads in enumerate([1, 2, 3, 8]):
        ht.set_config(threads=threads)
        for k, allowed in [(1, None), (400, None), (10, mask)]:
            expected = [part[q : q + 1] for part in oracle.nearest(k, allowed)]
            assert_identical(index.search(queries[q], k, mask=allowed), expected)
        expected = [part[offsets[q] : offsets[q + 1]] for part in within]
        assert_identical(index.search_radius(queries[q], radius)[1:], expected)


@pytest.mark.kernels
@pytest.mark.parametrize(
    "coarse", [k for k in cpu.FILTER_KERNELS if k.b != "float32"], ids=lambda kernel: kernel.name
)
@each_metric
def test_the_comparison_fails_without_the_margins(force, override, coarse, metric):
    force(coarse)
    rows = shell(np.random.default_rng(0), (400, 24))
    data, queries = rows[1::2], rows[:40:2]
    if metric in ("cosine", "dot"):  # all at almost the same angle from the queries
        data[:, 0], queries[:, 0] = 0, 1
        data /= np.linalg.norm(data, axis=1, keepdims=True)
        data[:, 0] = 0.5
        data, queries = (part @ np.linalg.qr(rows[41:89:2])[0] for part in (data, queries))
    expected = Oracle(data, queries, metric).nearest(5)
    assert_identical(ht.knn(data, queries, 5, metric=metric), expected)
    override(margin_width=0)
    with pytest.raises(AssertionError):
        assert_identical(ht.knn(data, queries, 5, metric=metric), expected)

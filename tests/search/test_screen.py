"""The screen on principal columns: that it loses nothing, and when halftile takes it."""

import functools
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from calls import traced
from samples import normal
from search.checks import check_index, naming
from search.hard_data import blobs, distance_cases, low_rank
from search.oracle import Oracle, assert_identical

import halftile as ht
from halftile import cpu
from halftile.search import planner
from halftile.search.dbscan import dbscan

SCREENED = "screened on"
each_distance = pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine"])


@pytest.fixture
def screened(override):
    """A function that turns screens on or off, whatever the data. They start on."""
    override(screen=True)
    return lambda on: override(screen=on)


def test_hard_data(kernel, screened):
    spared = 0
    cases = distance_cases(range(200, 248), (2, 15, 17, 33, 130, 400), 160)
    for case in cases:
        index, radius = ht.Index(case.data, metric=case.metric), case.oracle.radius(1)
        screened(False)
        _, whole = traced(index.search_radius, case.queries, radius)
        screened(True)
        found, call = traced(index.search_radius, case.queries, radius)
        with naming(case):
            assert SCREENED in call.reason
            assert_identical(found, case.oracle.within(radius))
        spared += call.counts["pairs"] < whole.counts["pairs"]
        check_index(case, index)
    assert spared >= len(cases) / 4


def test_hard_data_in_pieces(kernel, screened, override):
    """Past the first piece a query has a limit from the start, so it meets the screen at once."""
    override(piece_bytes=8000)
    for case in distance_cases(range(200, 224), (2, 15, 17, 33, 130, 400), 160):
        with naming(case):
            found, call = traced(ht.knn, case.data, case.queries, case.k, metric=case.metric)
            assert SCREENED in call.reason
            assert_identical(found, case.oracle.nearest(case.k))


@functools.cache
def flat_case(metric, power):
    """Rows in a subspace, where the screen's bound is the distance itself and has no slack."""
    rows = np.ldexp(low_rank(np.random.default_rng(1), (1240, 40), rank=3, noise=0), power)
    data, queries = np.split(rows, [1200])
    return data, queries, Oracle(data, queries, metric)


@each_distance
def test_rows_that_the_projection_keeps_whole(kernel, screened, metric):
    for power in (0, -500, 490):
        data, queries, oracle = flat_case(metric, power)
        index, mask = ht.Index(data, metric=metric), np.arange(len(data)) % 3 == 0
        screened(False)
        _, whole = traced(index.search, queries, 5)
        screened(True)
        found, call = traced(index.search, queries, 5)
        assert_identical(found, oracle.nearest(5))
        assert call.counts["pairs"] < whole.counts["pairs"]
        assert_identical(index.search(queries, 5, mask=mask), oracle.nearest(5, mask))
        assert_identical(index.search(queries[0], 5), [part[:1] for part in oracle.nearest(5)])


def twins_off_the_subspace(seed):
    """Queries and their nearest rows, a step of one size apart within the principal subspace.

    Both lie far off it, so their images are what is left when large terms cancel.
    """
    random = np.random.default_rng(seed)
    axes = np.linalg.qr(random.standard_normal((64, 64)))[0]
    bulk = random.standard_normal((6000, 16)) @ axes[:16]
    queries = 1e5 * random.standard_normal((3, 48)) @ axes[16:]
    steps = random.standard_normal((3, 16))
    steps /= np.linalg.norm(steps, axis=1, keepdims=True)
    return np.vstack([bulk, queries + steps @ axes[:16]]), queries


def test_the_projections_own_rounding_is_in_the_margin(kernel, screened):
    for seed in range(6):
        data, queries = twins_off_the_subspace(seed)
        found, call = traced(ht.Index(data).search_radius, queries, 1 + 1e-9)
        assert SCREENED in call.reason
        assert found.indices.tolist() == [6000, 6001, 6002]


def test_that_comparison_fails_without_the_margin(force, screened, override):
    force(next(kernel for kernel in cpu.FILTER_KERNELS if kernel.b == "float32"))
    override(margin_width=0)
    lost = {}
    for on in (False, True):
        screened(on)
        lost[on] = sum(
            3 - len(ht.Index(data).search_radius(queries, 1 + 1e-9).indices)
            for data, queries in map(twins_off_the_subspace, range(6))
        )
    assert lost[True] > lost[False]


@each_distance
@pytest.mark.parametrize("weighted", [False, True])
def test_dbscan_keeps_its_labels(screened, metric, weighted):
    data, _, oracle = flat_case(metric, 0)
    options = {"metric": metric, "weights": np.arange(len(data)) % 3 if weighted else None}
    found, call = traced(dbscan, data, oracle.radius(4), 5, **options)
    screened(False)
    expected, whole = traced(dbscan, data, oracle.radius(4), 5, **options)
    assert_identical(found, expected)
    assert found.labels.max() > 1
    assert call.counts["pairs"] < whole.counts["pairs"]


def test_dot_is_never_screened(screened):
    data = normal((100, 40))
    assert SCREENED not in traced(ht.knn, data, data, 3, metric="dot")[1].reason


def test_threads_may_race_to_add_a_screen():
    data, queries, oracle = flat_case("euclidean", 0)
    index = ht.Index(data)

    def search(_):
        with planner.overriding(screen=True):
            return traced(index.search, queries, 5)

    with ThreadPoolExecutor(4) as pool:
        for found, call in pool.map(search, range(8)):
            assert SCREENED in call.reason
            assert_identical(found, oracle.nearest(5))


@pytest.fixture
def steady_rates(force, pin_rates, override):
    """The choice then depends on the data alone, and is open to searches of a test's size."""
    force(cpu.FILTER_KERNELS[0])
    pin_rates(float32=4)
    override(fits_per_search=3)
    ht.set_config(threads=1)


def chosen(data, queries=1500):
    found, call = traced(ht.knn, data, data[:queries], 3)
    assert_identical([part[:2] for part in found], Oracle(data, data[:2], "euclidean").nearest(3))
    return call


@pytest.fixture(scope="module")
def nearly_flat():
    return low_rank(np.random.default_rng(0), (8000, 512), rank=8, noise=0.01).astype(np.float32)


@pytest.mark.usefixtures("steady_rates")
class TestTheChoice:
    def test_many_queries_on_rows_in_few_directions(self, nearly_flat):
        call = chosen(nearly_flat)
        assert SCREENED in call.reason
        assert call.counts["pairs"] < 0.6 * 1500 * len(nearly_flat)

    def test_rows_in_many_directions_get_a_wider_screen(self, override):
        data = (normal((8000, 60)) @ normal((60, 512), seed=1)).astype(np.float32)
        call = chosen(data, queries=4000)
        assert 64 <= int(re.search(r"screened on (\d+)", call.reason)[1]) <= 96
        assert call.counts["pairs"] < 0.2 * 4000 * len(data)

        override(late_screen_bytes=8000 * (4 * 32 + 16))
        index = ht.Index(data)
        before = index.nbytes
        index.search(data[:4000], 3)
        assert index.nbytes - before < 8000 * 4 * 64

    def test_few_queries(self, nearly_flat):
        assert "screen" not in chosen(nearly_flat, queries=50).reason

    def test_gaussian_rows(self, override):
        override(layout=ht._core.SegmentLayout.tree)
        assert "no screen: the rows vary in too many" in chosen(normal((8000, 512))).reason

    def test_clusters(self):
        data = blobs(np.random.default_rng(0), (8000, 512), 8, spread=0.5).astype(np.float32)
        data[:, 0] += 1000 * (np.arange(len(data)) % 8)
        assert "no screen: the boxes rule out enough" in chosen(data, queries=400).reason

    def test_neighbours_that_the_other_columns_decide(self, nearly_flat):
        data = nearly_flat + normal(nearly_flat.shape) * 2.5
        assert "no screen: it would save too little" in chosen(data).reason

    def test_a_rejected_screen_is_not_fitted_again(self, nearly_flat, monkeypatch):
        data, fits, fit = nearly_flat + normal(nearly_flat.shape) * 2.5, [], ht._core.Projection
        monkeypatch.setattr(ht._core, "Projection", lambda *args: fits.append(1) or fit(*args))
        index = ht.Index(data)
        for batch in (data[:1500], data[1500:3000]):
            assert "it would save too little" in traced(index.search, batch, 3)[1].reason
        assert len(fits) == 1

    def test_an_index_keeps_its_screen_within_its_bound(self, nearly_flat):
        index = ht.Index(nearly_flat)
        before = index.nbytes
        assert "screen" not in traced(index.search, nearly_flat[0], 3)[1].reason
        assert SCREENED in traced(index.search, nearly_flat[:1500], 3)[1].reason
        assert SCREENED in traced(index.search, nearly_flat[0], 3)[1].reason
        assert 0 < index.nbytes - before <= (before - nearly_flat.nbytes) / 5

    def test_a_large_screen_is_made_with_the_index(self, nearly_flat, override):
        override(late_screen_bytes=1000)
        index, call = traced(ht.Index, nearly_flat)
        assert SCREENED in call.reason
        before = index.nbytes
        index.search(nearly_flat[:1500], 3)
        assert index.nbytes == before


def test_without_memory_for_a_screen_the_search_goes_on(screened, monkeypatch):
    def refuse(*args):
        raise MemoryError

    monkeypatch.setattr(ht._core, "Projection", refuse)
    data, queries = normal((200, 64)), normal((20, 64), seed=1)
    found, call = traced(ht.knn, data, queries, 3)
    assert "no memory for a screen" in call.reason
    assert_identical(found, Oracle(data, queries, "euclidean").nearest(3))

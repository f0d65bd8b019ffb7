"""`halftile.dask.dbscan` gives the labels of one machine, however the rows are chunked."""

import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
from dask_cluster.chunked import at_random, cut, lattice
from numpy.testing import assert_array_equal
from processes import flush_to_zero, linux_only
from samples import normal
from search.oracle import distances
from sklearn.cluster import DBSCAN

import halftile as ht
from halftile._integrations.dask import clusters
from halftile.dask import dbscan
from halftile.search import planner
from halftile.search.dbscan import dbscan as on_one_machine

pytestmark = pytest.mark.usefixtures("in_process")


def check(data, eps, min_samples, metric="euclidean"):
    """Compare with scikit-learn on plain float64 sums, and with one machine."""
    rows, squared = data.compute(), metric == "euclidean"
    sums = distances(rows, rows, "sqeuclidean" if squared else metric)
    apart = (sums > (eps * eps if squared else eps)) & ~np.eye(len(rows), dtype=bool)
    expected = DBSCAN(0.5, min_samples=min_samples, metric="precomputed").fit_predict(apart * 1.0)
    lazy = dbscan(data, eps, min_samples, metric=metric)
    assert (lazy.chunks, lazy.dtype) == (data.chunks[:1], np.int64)
    labels = lazy.compute()
    assert_array_equal(labels, expected, strict=True)
    assert_array_equal(labels, on_one_machine(rows, eps, min_samples, metric=metric).labels)
    return labels


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("metric", "eps", "min_samples"),
    [
        ("euclidean", 1, 1),
        ("euclidean", 1, 2),
        ("euclidean", 2, 5),
        ("euclidean", 4, 20),
        ("sqeuclidean", 5, 7),
        ("cosine", 1e-4, 6),
    ],
)
def test_uneven_chunks(metric, eps, min_samples, seed):
    rows = lattice(300, 2, span=32, seed=seed)
    if seed == 0:
        rows = rows[np.argsort(rows[:, 0])]
    labels = check(at_random(rows, seed), eps, min_samples, metric)
    assert labels.max() > 0


@pytest.mark.parametrize(("screen", "min_samples"), [(False, 4), (True, 30)])
def test_blocks_of_many_leaves(screen, min_samples):
    # Clumps of every density, so that some rows are core in their own block, some only with the
    # others, and some never.
    clump = np.random.default_rng(0).integers(12, size=9000)
    rows = 9 * normal((12, 40))[clump] + (1 + clump[:, None] / 30) * normal((9000, 40), seed=1)
    expected = DBSCAN(7.6, min_samples=min_samples).fit(rows)
    with planner.overriding(screen=screen):
        labels = dbscan(cut(rows, 4000, 2000), 7.6, min_samples).compute()
    assert_array_equal(labels, expected.labels_)
    assert 1000 < len(expected.core_sample_indices_) < np.count_nonzero(labels >= 0) < 8500


def test_counts_are_the_same_from_three_sweeps():
    rows = np.repeat([0, 9], [5000, 1000])[:, None]  # too many edges for one sweep
    counts = np.empty(len(rows), np.int64)
    on_one_machine(rows, 1, 2000, counts=counts)
    assert (counts[:5000] >= 2000).all()
    assert (counts[5000:] == 1000).all()


def test_points_on_the_globe():
    rows = np.radians(lattice(300, 2, span=32) + np.array([58, 165]))
    assert check(at_random(rows, seed=0), np.radians(1), 5, "haversine").max() > 0


def test_a_chain_that_changes_block_at_every_link():
    order = np.random.default_rng(0).permutation(200)
    line = (order + (order >= 120))[:, None]
    labels = check(da.from_array(line, chunks=(25, 1)), 1, 3)
    assert np.bincount(labels).tolist() in ([120, 80], [80, 120])


@pytest.mark.parametrize("step", [1, -1])
def test_a_border_row_takes_the_lower_cluster(step):
    rows = np.array([0, 1, 2, 3, 7, 11, 12, 13, 14])[::step, None]
    assert check(da.from_array(rows, chunks=1), 4, 4).tolist() == [0] * 5 + [1] * 4


def test_the_sum_is_compared_and_not_its_root():
    data = da.from_array(np.array([[0, 0, 0], [1, 1, 1], [-1, -1, -1]]), chunks=(1, 3))
    assert check(data, np.sqrt(3), 3).tolist() == [-1] * 3
    assert check(data, np.nextafter(np.sqrt(3), 2), 3).tolist() == [0] * 3


@linux_only
def test_flush_to_zero_changes_nothing():
    data = cut(lattice(60, 2, span=18).astype(float) * 2.0**-530, 20, 20)
    radii = [2.0**-529, 1.5 * 2.0**-530]
    expected = [check(data, eps, 4) for eps in radii]
    with flush_to_zero():
        found = dask.compute(*(dbscan(data, eps, 4) for eps in radii))
    assert_array_equal(found, expected)
    assert not np.array_equal(*expected)


@pytest.mark.parametrize("eps", [0.5, 1])
@pytest.mark.parametrize("min_samples", [1, 2, 9, 40])
def test_a_zero_row_counts_itself_under_cosine(eps, min_samples):
    check(at_random(lattice(40, 2, span=3) - 1, seed=0), eps, min_samples, "cosine")


@pytest.mark.parametrize(
    ("eps", "min_samples"), [(0, 2), (1e200, 30), (np.inf, 30), (np.inf, 31), (1, 10**12)]
)
def test_extreme_arguments(eps, min_samples):
    check(at_random(lattice(30, 2), seed=0), eps, min_samples)


@pytest.mark.parametrize("dtype", [ht.bfloat16, np.uint8, np.int64])
def test_dtypes_and_chunked_columns(dtype):
    check(cut(lattice(90, 20, span=2).astype(dtype), 40, 0, 20, columns=7), 2.3, 4)


def test_one_chunk_and_one_row():
    check(cut(lattice(50, 2, span=12)), 1, 3)
    check(da.ones((1, 3)), 1, 1)


def test_small_batches(monkeypatch):
    monkeypatch.setattr(clusters, "_PAIRS_AT_ONCE", 100)
    check(at_random(lattice(300, 2, span=32), seed=0), 3, 12)


def test_dense_rows_need_no_memory_for_their_edges():
    # The spokes are too far apart to be core in their own chunk, and each reaches all of the hub.
    spokes = normal((2000, 64))
    spokes /= np.linalg.norm(spokes, axis=1, keepdims=True) * 2
    rows = np.vstack([spokes, np.zeros((10_000, 64), np.float32)])
    labels = dbscan(cut(rows, 2000, 5000), 0.501, 5)
    tracemalloc.start()
    try:
        with ht.profile() as profile:
            assert not labels.compute().any()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    edges = 2000 * 10_000
    assert peak < edges
    # The core's own lists are not traced, but it lists only the pairs that it has measured.
    assert sum(call.counts.get("survivors", 0) for call in profile.calls) < edges / 10

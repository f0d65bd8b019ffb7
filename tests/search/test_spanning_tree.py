"""HDBSCAN's tree, against Prim's algorithm on the whole float64 matrix."""

import functools
import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from search import hard_data, oracle

import halftile as ht
from halftile.search.hdbscan import single_linkage


def prim(rows, min_samples, metric="euclidean", alpha=1):
    """The edges, as (weight, lower row, higher row), of the one tree that their order leaves.

    Among equal weights, those between equal rows come first.
    """
    distances = oracle.distances(rows, rows, metric)
    np.fill_diagonal(distances, 0)
    core, count = np.sort(distances)[:, min_samples - 1], len(rows)
    with np.errstate(over="ignore"):
        weights = np.maximum(distances / alpha, np.maximum.outer(core, core))
    outside, edges, row = np.arange(1, count), [], 0
    best, ends = np.full(count - 1, np.inf), np.full(count - 1, 2 * count**2)
    while len(outside):
        offered = weights[row, outside]
        pairs = np.minimum(row, outside) * count + np.maximum(row, outside)
        pairs += count**2 * (rows[outside] != rows[row]).any(axis=1)
        better = (offered < best) | ((offered == best) & (pairs < ends))
        best[better], ends[better] = offered[better], pairs[better]
        at = np.where(best == best.min(), ends, 2 * count**2).argmin()
        edges.append((best[at], ends[at]))
        row = outside[at]
        outside, best, ends = (np.delete(array, at) for array in (outside, best, ends))
    return [(weight, *divmod(pair % count**2, count)) for weight, pair in sorted(edges)]


def assert_follows(merges, edges):
    """Each merge joins the components of its edge's ends, so they agree at every level."""
    assert_array_equal(merges["value"], [weight for weight, _, _ in edges])
    nodes = np.arange(len(edges) + 1)
    for step, ((left, right, _, size), (_, a, b)) in enumerate(zip(merges, edges, strict=True)):
        assert {left, right} == {nodes[a], nodes[b]}
        members = (nodes == left) | (nodes == right)
        assert size == members.sum()
        nodes[members] = len(nodes) + step


def _shapes(random):
    clumps = hard_data.blobs(random, (900, 24), centres=12) + 1024
    return {
        "duplicates": random.normal(size=(30, 20))[random.integers(30, size=900)],
        "grid": random.permutation(np.indices((30, 30)).reshape(2, -1).T).astype(np.uint8),
        "tight far clumps": clumps.astype(np.float32),
        "one huge cluster": random.normal(size=(900, 40)) * random.choice([1] * 50 + [9], (900, 1)),
        "many small clusters": hard_data.blobs(random, (900, 3), centres=40, spread=0.03),
        "all equal": np.ones((900, 20)),
    }


SHAPES = _shapes(np.random.default_rng(0))


@functools.cache
def _expected(shape):
    return prim(SHAPES[shape], 4)


@pytest.mark.parametrize("shape", SHAPES)
def test_every_kernel_finds_the_tree(kernel, shape):
    assert_follows(single_linkage(SHAPES[shape], 4), _expected(shape))


@pytest.mark.parametrize("seed", range(72))
def test_hard_data(seed, override):
    random = np.random.default_rng(seed)
    metric, dtype = hard_data.METRICS[seed % 3], hard_data.DTYPES[seed // 3 % 6]
    shape = random.integers(2, 400), random.choice([1, 2, 5, 17, 40])
    rows = hard_data.hard_rows(random, shape, dtype, metric)
    samples, alpha = min(random.choice([1, 2, 5, 30]), len(rows)), random.choice([1, 1, 0.7, 3])
    override(screen=seed % 4 == 0, self_join=seed % 5 == 0)
    ht.set_config(threads=1 + seed % 4)
    merges = single_linkage(rows, int(samples), metric=metric, alpha=alpha)
    assert_follows(merges, prim(rows, samples, metric, alpha))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (2.0**-300, 2**44)])
def test_large_clusters_are_bridged_by_their_closest_rows(metric, scale, offset):
    # Each cluster is flat, so its gap to the next along their line is nearly their distance.
    random = np.random.default_rng(3)
    clusters = random.normal(0, 0.3, (4, 1300, 2)) @ random.normal(size=(4, 2, 12))
    clusters = (clusters + random.normal(0, 9, (4, 1, 12)) + offset * (metric != "cosine")) * scale
    gaps = {
        (a, b): oracle.distances(clusters[a], clusters[b], metric).min()
        for a, b in itertools.combinations(range(4), 2)
    }
    bridges, sets = [], np.arange(4)
    for a, b in sorted(gaps, key=gaps.get):
        if sets[a] != sets[b]:
            sets[sets == sets[a]] = sets[b]
            bridges.append(gaps[a, b])
    merges = single_linkage(np.concatenate(clusters), 1, metric=metric)
    assert merges["value"][-3:].tolist() == bridges


def test_the_same_bits_whatever_the_threads_and_the_cpu():
    rows = np.round(hard_data.blobs(np.random.default_rng(1), (4500, 20), 60, 0.1) * 8)
    expected = single_linkage(rows, 5)
    for settings in ({"threads": 1}, {"threads": 5, "max_isa": "portable"}):
        with ht.config_context(**settings):
            assert single_linkage(rows, 5).tobytes() == expected.tobytes()


@pytest.mark.parametrize("distinct", [1, 10])
def test_copies_of_a_row_are_not_each_measured_against_other_copies(distinct):
    random = np.random.default_rng(2)
    rows = random.normal(size=(distinct, 20))[random.integers(distinct, size=5000)]
    with ht.profile() as profile:
        single_linkage(rows, 5)
    assert profile.calls[0].counts["survivors"] < 200 * len(rows)

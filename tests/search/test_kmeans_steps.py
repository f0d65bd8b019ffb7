"""The steps of k-means, against float64 searches and sums."""

import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from search import hard_data, oracle

import halftile as ht
from halftile import _core, cpu
from halftile.search import kmeans


def nearest(rows, centres):
    return oracle.distances(rows, centres, "sqeuclidean").argmin(axis=1)


def run(rows, k, iterations, weights=None):
    with kmeans.coded(rows, k, weights) as coded:
        seeds = rows[coded.seeds(k, np.random.RandomState(0))]
        return coded.cluster(
            lambda: seeds.astype(kmeans.centre_dtype(rows.dtype)), 1, iterations, 0
        )


@pytest.mark.parametrize("seed", range(24))
def test_assignments_on_hard_data(kernel, seed):
    case = hard_data.hard_case(4 * seed + 1, (1, 3, 17, 70), 300)
    for rows, centres in ((case.data, case.queries), (case.queries, case.data)):
        with kmeans.coded(rows, len(centres)) as coded:
            assert_array_equal(coded.nearest(centres), nearest(rows, centres))


@pytest.mark.parametrize("kind", ["normal", "blobs", "lattice", "line", "heavy tails"])
def test_each_iteration_assigns_exactly_and_moves_to_the_means(kernel, kind):
    random = np.random.default_rng(0)
    rows, weights = hard_data._KINDS[kind](random, (600, 20)) + 100, random.uniform(size=600)
    steps = [run(rows, 40, iterations, weights) for iterations in (1, 2, 3)]
    for step in steps:
        assert_array_equal(step.labels, nearest(rows, step.centres))
        costs = np.square(rows - step.centres[step.labels]).sum(axis=1)
        assert step.inertia == pytest.approx(math.fsum(costs * weights), rel=600 * 2**-52)
    for before, after in itertools.pairwise(steps):
        shares = (before.labels == np.arange(40)[:, None]) * weights
        means = shares @ rows / shares.sum(axis=1, keepdims=True)
        assert_allclose(after.centres, means, rtol=0, atol=600 * 2**-52 * np.abs(rows).max())


@pytest.mark.parametrize("dtype", hard_data.DTYPES, ids=str)
def test_the_same_bits_whatever_the_threads_and_the_cpu(dtype):
    rows = np.random.default_rng(1).uniform(0, 100, (7000, 37)).astype(dtype)
    expected = run(rows, 3, 4)
    assert_array_equal(expected.labels, nearest(rows, expected.centres))
    means = [rows[expected.labels == label].mean(axis=0, dtype=float) for label in range(3)]
    assert_allclose(run(rows, 3, 5).centres, means, rtol=2**-23)
    for settings in ({"threads": 1}, {"threads": 5, "max_isa": "portable"}):
        with ht.config_context(**settings):
            found = run(rows, 3, 4)
        oracle.assert_identical(found[:2], expected[:2])
        assert found[2:] == expected[2:]


def test_more_centres_than_one_run_of_panels(kernel):
    rows = np.random.default_rng(2).integers(2, size=(1240, 300)).astype(np.float32)
    with kmeans.coded(rows[:40], 1200) as coded:
        assert_array_equal(coded.nearest(rows[40:]), nearest(rows[:40], rows[40:]))


@pytest.mark.parametrize("distinct", [1, 3])
def test_equal_centres_are_measured_once(distinct):
    rows = np.random.default_rng(3).normal(size=(distinct, 40))[np.arange(2000) % distinct]
    with ht.profile() as profile:
        found = run(rows, 200, 300)
    assert found.inertia == 0
    assert found.iterations <= 2
    assert profile.calls[0].counts["survivors"] < 10 * len(rows)


def test_a_filter_that_cannot_tell_the_centres_apart_gives_way(pin_rates):
    pin_rates()
    rows = hard_data.blobs(np.random.default_rng(4), (2000, 64), centres=2)
    with ht.profile() as profile:
        found = run(rows, 200, 5)
    assert_array_equal(found.labels, nearest(rows, found.centres))
    assert "float32 filter" in profile.calls[0].reason


@pytest.mark.parametrize("bf16", [k for k in cpu.FILTER_KERNELS if k.a == "bfloat16"])
def test_split_codes(bf16, force, monkeypatch):
    monkeypatch.setattr(
        kmeans.plans, "codings", lambda _: [kmeans.plans.Coding(force(bf16), split=True)]
    )
    cases = [hard_data.hard_case(4 * seed + 1, (1, 3, 17, 70), 300) for seed in range(24)]
    random = np.random.default_rng(5)
    # Clumps about as wide as the parts' rounding.
    clumps = [hard_data.blobs(random, (400, 9), 2, 2.0**-power) for power in range(4, 18)]
    pairs = [(case.data, case.queries) for case in cases] + [np.split(c, 2) for c in clumps]
    for rows, centres in pairs:
        with kmeans.coded(rows, len(centres)) as coded:
            assert_array_equal(coded.nearest(centres), nearest(rows, centres))


@pytest.mark.parametrize("place", [0, 5])
@pytest.mark.parametrize(("value", "weight"), [(1e30, 1), (1, 1e30)])
def test_an_outlier_that_leaves_a_cluster_leaves_no_trace(place, value, weight):
    rows, weights = np.random.default_rng(6).normal(size=(50, 20)), np.ones(50)
    rows[place], weights[place] = value, weight
    means = _core.Means(cpu.FILTER_KERNELS[0], rows, weights, 2)
    labels, centres, masses = np.zeros(50, np.int32), np.zeros((2, 20)), np.empty(2)
    means.update(labels, centres, masses, 1)
    labels[place] = 1
    means.update(labels, centres, masses, 1)
    assert masses.tolist() == [49, weight]
    assert_allclose(centres, [rows[labels == 0].mean(axis=0), rows[place]], atol=50 * 2**-50)

"""Flat segments, whose limits are guessed and then proven."""

import functools
import math

import numpy as np
import pytest
from calls import traced
from samples import normal
from search.checks import check, check_knn
from search.hard_data import blobs, distance_cases, hard_case, low_rank
from search.oracle import Oracle, assert_identical

import halftile as ht
from halftile._core import SegmentLayout
from halftile.search import planner, plans

FLAT = "no tree"
WIDTHS = (1, 3, 17, 33, 65)


@pytest.fixture(params=[plans.CAUTION, -1], ids=["cautious", "rash"])
def flat(request, override):
    override(layout=SegmentLayout.flat, caution=request.param)


def test_hard_data(kernel, flat):
    for seed in range(400, 406):
        ht.set_config(threads=1 + seed % 2)
        check(hard_case(seed, WIDTHS, 300))


@pytest.mark.parametrize("screen", [False, True])
@pytest.mark.parametrize("self_join", [False, True])
def test_hard_data_in_pieces_with_the_other_shortcuts(flat, override, screen, self_join):
    override(piece_bytes=12_000, screen=screen, self_join=self_join)
    for case in distance_cases(range(400, 412), WIDTHS, 300):
        check_knn(case)


@pytest.mark.kernels
def test_many_queries_on_every_kernel(kernel, flat):
    ht.set_config(threads=1)
    data, queries = normal((100, 70)), normal((420, 70), seed=1)
    assert_identical(ht.knn(data, queries, 3), Oracle(data, queries, "euclidean").nearest(3))


@functools.cache
def awkward(kind):
    """Rows and queries on which a sample could mislead."""
    data, queries = normal((6000, 40)), normal((120, 40), seed=1)
    if kind == "sorted":
        data[:, 0] *= 10
        queries[:, 0] *= 10
        data = data[np.argsort(data[:, 0])]
    elif kind == "clumps":  # each of fewer rows than a guess has a rank for, or just more than k
        data[3000:3900] = np.repeat(queries[:30], 30, axis=0) + normal((900, 40), seed=2) / 100
    elif kind == "equal":
        data[1000:4000] = queries[0]
        queries[:60] = queries[0] + queries[:60] / 100
    return data, queries, Oracle(data, queries, "euclidean")


@pytest.mark.parametrize("kind", ["plain", "sorted", "clumps", "equal"])
@pytest.mark.parametrize("k", [1, 25, 100])
def test_few_guesses_fail(override, kind, k):
    override(layout=SegmentLayout.flat)
    data, queries, oracle = awkward(kind)
    index, numbers = ht.Index(data), np.arange(len(data))
    for mask in (None, numbers % 16 == 3, numbers >= 5000):
        with planner.overriding(always_sweep=True, copy_out=False):
            found, call = traced(index.search, queries, k, mask=mask)
        assert_identical(found, oracle.nearest(k, mask))
        assert call.counts.get("repeated", 0) <= 4


@pytest.mark.parametrize("own", [False, True])
def test_a_failed_guess_is_searched_again(override, own):
    data, queries, oracle = awkward("plain")
    override(layout=SegmentLayout.flat, self_join=own, caution=-1)
    if own:
        data = queries = data[:2500]
        oracle = Oracle(data, data[:120], "euclidean")
    found, call = traced(ht.knn, data, queries, 40)
    assert call.counts["repeated"] > len(queries) / 4
    assert_identical([part[:120] for part in found], oracle.nearest(40))


def test_guesses_spare_most_hits():
    data, queries, _ = awkward("plain")
    hits = []
    for caution in (plans.CAUTION, math.inf):
        with planner.overriding(layout=SegmentLayout.flat, caution=caution):
            hits.append(traced(ht.knn, data, queries, 100)[1].counts["hits"])
    assert hits[0] < 0.7 * hits[1]


def test_which_rows_get_a_tree(pin_rates):
    pin_rates(float32=1)
    random, diffuse = np.random.default_rng(0), normal((5000, 64))

    def is_flat(data, queries):
        return FLAT in traced(ht.knn, data, queries, 1)[1].reason

    assert is_flat(diffuse, diffuse[:1000])
    assert not is_flat(diffuse[:, :8], diffuse[:1000, :8])
    clusters = blobs(random, (5000, 64), centres=100, spread=0.01)
    assert not is_flat(clusters, clusters[:1000])
    thin = low_rank(random, (5000, 64), rank=6, noise=0.01)
    assert not is_flat(thin, thin[:1000])
    assert is_flat(thin, thin[:5])  # so few queries would not repay it
    # The sample of the rows misses this clump, but the queries give it away.
    diffuse[2000:2020] = diffuse[2000]
    assert not is_flat(diffuse, diffuse[2000] + diffuse[:1000] / 100)

"""Searches among some of an index's rows, and the three ways in which they run."""

import numpy as np
import pytest
from calls import traced
from samples import normal
from search.checks import naming
from search.dictionary import Dictionary
from search.hard_data import each_metric, hard_case
from search.oracle import Oracle, assert_identical

import halftile as ht
from halftile.search import index_search

RNG = np.random.default_rng(0)
ROWS = normal((300, 24))[RNG.integers(300, size=6000)]  # so every distance is tied
IDS = RNG.permutation(6000) * 2**40 - 2**50


def changed(metric):
    """An index with two parts, a tail and removed rows, and the same as a dictionary."""
    index = ht.Index(ROWS[:5000], ids=IDS[:5000], metric=metric)
    index.add(ROWS[5000:5900], ids=IDS[5000:5900])
    index.add(ROWS[5900:], ids=IDS[5900:])
    model = Dictionary(metric, 24, zip(IDS.tolist(), ROWS, strict=True))
    index.remove(IDS[::15])
    for id in IDS[::15]:
        del model[id]
    return index, model


@each_metric
@pytest.mark.parametrize(
    ("count", "share", "way"),
    [
        (1, 0.01, "direct"),
        (5, 0.01, "direct"),
        (300, 0.01, "copy"),
        (2, 0.7, ""),
        (40, 0.7, ""),
    ],
)
def test_each_way_finds_the_same(metric, count, share, way):
    index, model = changed(metric)
    queries, mask = normal((count, 24), seed=1), np.random.default_rng(1).random(len(index)) < share
    allowed = index.ids[mask]
    nearest = model.nearest(queries, 7, allowed)
    radius = nearest[0][0, -1]
    within = model.within(queries, radius, allowed)
    for limits in [{"mask": mask}, {"among": np.tile(allowed[::-1], 2)}]:
        for search, size, expected in (
            (index.search, 7, nearest),
            (index.search_radius, radius, within),
        ):
            found, call = traced(search, queries, size, **limits)
            assert_identical(found, expected)
            assert ("copied out" in call.reason) == (way == "copy")
            if way:  # the other rows cost nothing
                assert call.counts["pairs"] <= count * len(allowed)
                assert call.counts["survivors"] <= count * len(allowed)


def test_hard_data_searched_directly(kernel, monkeypatch):
    monkeypatch.setattr(index_search.Planner, "copies_out", lambda *_: False)
    monkeypatch.setattr(index_search.IndexSearch, "_prefers_direct", lambda *_: True)
    for seed in range(24):
        case = hard_case(seed, (1, 3, 17, 48, 130), 300)
        with naming(case):
            index = ht.Index(case.data, metric=case.metric)
            for mask in (None, case.mask):
                assert_identical(
                    index.search(case.queries, case.k, mask=mask), case.oracle.nearest(case.k, mask)
                )
            many = case.data[:70]
            assert_identical(index.search(many, 1), Oracle(case.data, many, case.metric).nearest(1))
            radius = case.oracle.radius(case.k)
            assert_identical(index.search_radius(case.queries, radius), case.oracle.within(radius))


def test_ties_go_to_the_lower_id(kernel, override):
    index, model = changed("euclidean")
    assert_identical(index.search(ROWS[:30], 3), model.nearest(ROWS[:30], 3))
    override(self_join=True)
    ids = np.arange(400)[::-1]
    index = ht.Index(ROWS[:20].repeat(20, axis=0), ids=ids)
    found, call = traced(index.search, None, 3)
    assert "self-join" in call.reason
    assert_identical(
        found, Dictionary("euclidean", 24, zip(ids, index.get(ids), strict=True)).nearest(None, 3)
    )


def test_a_mask_and_among_must_both_allow_a_row():
    index = ht.Index(ROWS[:9], ids=range(10, 19))
    found = index.search(ROWS[0], 3, mask=np.arange(9) > 3, among=[11, 15, 17], pad=True)
    assert sorted(found.indices[0]) == [-1, 15, 17]


@each_metric
def test_padding(metric):
    index, worst = ht.Index([[1, 0], [0, 1]], ids=[2**63 - 1, 5], metric=metric), np.inf
    distances, ids = index.search([2, 1], 4, pad=True)
    assert ids.tolist() == [[2**63 - 1, 5, -1, -1]]
    assert distances[0, 2:].tolist() == [-worst if metric == "dot" else worst] * 2
    assert index.search(None, 2, pad=True).indices.tolist() == [[5, -1], [2**63 - 1, -1]]
    assert index.search(None, 1, among=[5], pad=True).indices.tolist() == [[5], [-1]]


@pytest.mark.parametrize(
    ("queries", "limits", "message"),
    [
        (ROWS, {"among": [4, 4]}, "among allows only 1 row; lower k, or pass pad=True"),
        (ROWS, {"among": []}, "among allows no rows; pass pad=True"),
        (ROWS, {"mask": np.zeros(9, bool)}, "the mask allows no rows; pass pad=True"),
        (None, {"among": [4]}, "among allows no rows besides each query's own; pass pad=True"),
    ],
)
def test_too_few_rows_without_padding(queries, limits, message):
    with pytest.raises(ValueError, match=f"k is 2 but {message}"):
        ht.Index(ROWS[:9]).search(queries, 2, **limits)

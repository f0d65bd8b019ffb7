"""The 4-bit copy that an index makes for single queries."""

import numpy as np
import pytest
from calls import traced
from samples import normal
from search.hard_data import low_rank
from search.oracle import Oracle, assert_identical

import halftile as ht
from halftile import config
from halftile.search import filters

COARSE = "4-bit codes"


@pytest.fixture(autouse=True)
def small_segments_too(override, pin_rates):
    if filters.coarsest(config.current()) is None:
        pytest.skip("this CPU has no 4-bit filter")
    pin_rates()
    override(fewest_coarse_bytes=0)


@pytest.fixture(scope="module")
def rows():
    return low_rank(np.random.default_rng(0), (6060, 256), rank=12, noise=0.01).astype(np.float32)


def reasons(index, queries, k):
    return [traced(index.search, query, k)[1].reason for query in queries]


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "dot"])
def test_many_single_queries_get_it_and_keep_their_answers(rows, metric):
    data, queries = np.split(rows, [6000])
    ids = 7 * np.arange(len(data)) - 100
    index, oracle = ht.Index(data, ids=ids, metric=metric), Oracle(data, queries, metric)
    before = index.nbytes
    seen = reasons(index, queries, 3)
    assert not any(COARSE in reason for reason in seen[:40])
    assert all(COARSE in reason for reason in seen[50:])
    assert data.size / 2 < index.nbytes - before < data.size

    for mask in (None, np.arange(len(data)) % 3 > 0):
        distances, numbers = oracle.nearest(3, mask)
        for q, threads in enumerate([1, 2, 3, 8]):
            ht.set_config(threads=threads)
            found, call = traced(index.search, queries[q], 3, mask=mask)
            assert COARSE in call.reason
            assert_identical(found, [distances[q : q + 1], ids[numbers[q : q + 1]]])
    assert COARSE not in traced(index.search, queries, 3)[1].reason
    assert COARSE not in traced(index.search, queries[0], 50)[1].reason


def test_it_is_dropped_when_it_rules_out_too_little():
    data = normal((2060, 1024))
    index = ht.Index(data[:2000])
    before = index.nbytes
    assert not any(COARSE in reason for reason in reasons(index, data[2000:], 10))
    assert index.nbytes == before

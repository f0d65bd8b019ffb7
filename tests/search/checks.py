"""Each way to search a hard case, against its oracle."""

import contextlib

import numpy as np
from search.oracle import assert_identical

import halftile as ht


@contextlib.contextmanager
def naming(case):
    try:
        yield
    except Exception as error:
        error.add_note(str(case))
        raise


def check_knn(case):
    with naming(case):
        found = ht.knn(case.data, case.queries, case.k, metric=case.metric)
        assert_identical(found, case.oracle.nearest(case.k))
        found = ht.knn(case.data, None, case.k, metric=case.metric)
        assert_identical(found, case.own_oracle.nearest(case.k))


def check_index(case, index):
    with naming(case):
        for queries, oracle in [(case.queries, case.oracle), (None, case.own_oracle)]:
            for mask in (None, case.mask):
                found = index.search(queries, case.k, mask=mask)
                assert_identical(found, oracle.nearest(case.k, mask))
            on_a_pair = oracle.radius(case.k)
            for radius in (
                on_a_pair,
                np.nextafter(on_a_pair, np.inf if case.metric == "dot" else 0),
            ):
                assert_identical(index.search_radius(queries, radius), oracle.within(radius))
        assert_identical(index.pairs(on_a_pair), case.own_oracle.pairs(on_a_pair))


def check(case):
    check_knn(case)
    check_index(case, ht.Index(case.data, metric=case.metric))


def grown(data, metric, cuts):
    first, *others = np.split(data, cuts)
    index = ht.Index(first, metric=metric)
    for rows in others:
        index.add(rows)
    return index

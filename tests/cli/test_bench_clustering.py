"""The clustering benchmarks tell right answers from wrong ones."""

import numpy as np
import pytest
from sklearn import cluster

from halftile_bench.search.datasets import Source
from halftile_bench.search.duplicates import Deduplication
from halftile_bench.search.hdbscan import Hierarchy
from halftile_bench.search.kmeans import Lloyd

DATA = Source("blobs", 300, 8).load()


@pytest.mark.parametrize(("min_samples", "is_right"), [(5, True), (4, False)])
def test_hierarchies(min_samples, is_right):
    tree = cluster.HDBSCAN(5, min_samples, copy=True).fit(DATA.rows)._single_linkage_tree_
    job = Hierarchy(DATA, ["brute"])
    assert len(job.checked) > 30
    assert (job.check(np.array(tree.tolist()), None)["differ"] == 0) == is_right


def test_assignments():
    job = Lloyd(DATA, 4)
    labels = np.square(DATA.rows[:, None] - job.start.astype(float)).sum(axis=2).argmin(axis=1)
    assert job.check((labels, job.start), None) == {"differ": 0}
    labels[-1] ^= 1
    assert job.check((labels, job.start), None) == {"differ": 1}


def test_duplicates(bench):
    job = Deduplication(Source("duplicates", 300, 64).load())
    is_repeat = ~np.isin(np.arange(300), np.unique(job.rows, axis=0, return_index=True)[1])
    assert job.check(is_repeat, None)["differ"] == 0
    assert job.check(np.zeros(300, bool), None)["recall"] == 0
    _, document = bench("duplicates --contenders halftile")
    assert document["results"][0]["contenders"]["halftile"]["checks"]["differ"] == 0


@pytest.mark.parametrize("line", ["hdbscan --suite main cost", "kmeans --suite k8"])
def test_a_quick_run(bench, line):
    _, document = bench(f"{line} --contenders halftile")
    assert document["results"][0]["contenders"]["halftile"]["checks"] == {"differ": 0}

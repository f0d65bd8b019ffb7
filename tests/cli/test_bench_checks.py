"""The float64 checks must pass right answers, ties included, and catch wrong ones."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.cluster import DBSCAN

from halftile_bench.matmul.jobs import Product
from halftile_bench.search import reference
from halftile_bench.search.datasets import Data, Source
from halftile_bench.search.jobs import Clustering, Neighbours, Prediction


def on_a_line(rows, queries=(), labels=()):
    return Data(np.float32(rows)[:, None], np.float32(queries)[:, None], np.int64(labels))


@pytest.mark.parametrize("name", ["gaussian", "tight-blobs", "duplicates", "scales"])
@pytest.mark.parametrize("offset", [0, 1e6])
def test_the_reference_agrees_with_direct_distances(name, offset):
    data = Source(name, 300, 20, 30).load()
    rows, queries = data.rows + offset, data.queries + offset
    direct = cdist(queries, rows, "sqeuclidean")
    np.testing.assert_allclose(reference.nearest(rows, queries, 5)[0], np.sort(direct)[:, :5])

    radius = 1.0001 * np.sqrt(np.quantile(direct, 0.05))
    for found, squares in zip(reference.within(rows, queries, radius), direct, strict=True):
        np.testing.assert_array_equal(found, np.flatnonzero(squares <= radius**2))


@pytest.mark.parametrize(
    ("answer", "differ"), [([0, 1], 0), ([2, 0], 0), ([0, 3], 1), ([0, 0], 1), ([0, -1], 1)]
)
def test_any_of_tied_neighbours_will_do(answer, differ):
    job = Neighbours(on_a_line([0, 1, -1, 1.0001], queries=[0]), k=2)
    assert job.check([answer], None) == {"differ": differ, "recall": 1 - differ / 2}


def test_a_search_of_the_data_may_or_may_not_return_each_row_itself():
    job = Neighbours(on_a_line([0, 1, 5]), k=1)
    assert job.check([[1], [0], [1]], None)["differ"] == 0
    assert job.check([[0, 1], [1, 0], [2, 1]], None)["differ"] == 0
    assert job.check([[0], [0], [0]], None)["differ"] == 2


def test_predictions():
    data = on_a_line([0, 1, 5], queries=[0], labels=[2, 4, 6])
    classify, regress = (Prediction(data, 2, regression=flag) for flag in (False, True))
    assert [classify.check([label], None)["differ"] for label in (2, 4, 6)] == [0, 0, 1]
    assert [regress.check([value], None)["differ"] for value in (3.0, 3.1)] == [0, 1]


def test_clusterings():
    job = Clustering(Source("uniform", 400, 2).load(), eps=0.05)
    model = DBSCAN(eps=job.eps, min_samples=job.min_samples).fit(job.rows)
    labels, core = model.labels_, model.core_sample_indices_
    renamed = np.where(labels < 0, -1, 1000 - labels)
    assert job.check((renamed, core), None) == {"differ": 0, "clusters": labels.max() + 1}

    split = labels.copy()
    split[core[0]] = 999
    for wrong in [(split, core), (labels, core[1:]), (np.maximum(labels, 0), core)]:
        assert job.check(wrong, None)["differ"] > 0


def test_the_error_of_a_product_covers_its_last_element():
    job = Product(100, 70, 8, "float32", heads=(2, 3), transposed=True)
    answer = np.matmul(*job.operands())
    assert job.check(answer, None)["error"] < 1e-6
    answer[-1, -1, -1, -1] += 1
    assert job.check(answer, None)["error"] > 1e-2

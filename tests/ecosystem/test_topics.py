"""BERTopic on our clusterers, and `HDBSCAN.predict` beside the hdbscan package's."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score

from halftile.cluster import HDBSCAN, KMeans

VECTORS, SUBJECTS = make_blobs(150, 32, centers=3, random_state=0)
WORDS = ["cat", "tax", "sea"]
DOCUMENTS = [f"{WORDS[subject]} note{at}" for at, subject in enumerate(SUBJECTS)]


@pytest.mark.parametrize(
    "clusterer", [HDBSCAN(10, copy=True, prediction_data=True), KMeans(3, random_state=0)], ids=repr
)
def test_bertopic_fits_and_transforms(clusterer, monkeypatch):
    # PCA stands in for UMAP, whose import alone compiles for a minute.
    monkeypatch.setitem(sys.modules, "umap", None)
    bertopic = pytest.importorskip("bertopic")
    model = bertopic.BERTopic(umap_model=PCA(5), hdbscan_model=clusterer, language=None)
    fitted, _ = model.fit_transform(DOCUMENTS[:120], VECTORS[:120])
    assert adjusted_rand_score(fitted, SUBJECTS[:120]) == 1
    topics, _ = model.transform(DOCUMENTS[120:], VECTORS[120:])
    assert [model.get_topic(topic)[0][0] for topic in topics] == [WORDS[s] for s in SUBJECTS[120:]]


def test_predictions_are_those_of_the_hdbscan_package():
    hdbscan = pytest.importorskip("hdbscan")
    centres = [[0, 0], [20, 0], [0, 20]]
    rows, queries = (make_blobs(n, centers=centres, random_state=n)[0] for n in (300, 60))
    queries[-10:] += 100
    ours = HDBSCAN(30, 6, copy=True, prediction_data=True).fit(rows)
    # Its min_samples leaves the row itself out.
    theirs = hdbscan.HDBSCAN(30, 5, prediction_data=True, approx_min_span_tree=False).fit(rows)
    labels, strengths = ours.predict(queries, return_probabilities=True)
    expected, most = hdbscan.approximate_predict(theirs, queries)
    assert adjusted_rand_score(np.r_[ours.labels_, labels], np.r_[theirs.labels_, expected]) == 1
    assert_array_equal(labels < 0, np.arange(60) >= 50)
    # It takes the fitted rows' core distances from one neighbour fewer, so it is never less sure.
    assert (strengths <= most + 1e-12).all()
    assert_allclose(np.median(most - strengths), 0, atol=1e-12)

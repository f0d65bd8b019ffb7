"""An error names its cause, and the row of a value that is not finite."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from halftile import neighbors
from halftile.cluster import DBSCAN

X, Y = np.random.default_rng(2).normal(size=(30, 3)).astype(np.float32), np.arange(30) % 2

SEARCHES = [
    (neighbors.NearestNeighbors(), "kneighbors"),
    (neighbors.NearestNeighbors(), "radius_neighbors"),
    (neighbors.KNeighborsClassifier(), "predict"),
    (neighbors.KNeighborsClassifier(), "predict_proba"),
    (neighbors.KNeighborsRegressor(), "predict"),
    (neighbors.KNeighborsTransformer(), "transform"),
    (neighbors.RadiusNeighborsClassifier(), "predict_proba"),
    (neighbors.RadiusNeighborsRegressor(), "predict"),
    (neighbors.RadiusNeighborsTransformer(), "transform"),
    (neighbors.LocalOutlierFactor(novelty=True), "predict"),
]
FITS = [*(getattr(neighbors, name)() for name in neighbors.__all__), DBSCAN()]


@pytest.mark.parametrize(("model", "method"), [*SEARCHES, *((model, "fit") for model in FITS)])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
@pytest.mark.parametrize("container", [np.array, csr_array, pd.DataFrame])
def test_values_that_are_not_finite(model, method, value, word, metric, container):
    model, bad = clone(model).set_params(metric=metric).fit(X, Y), X.copy()
    bad[17, 2] = bad[20, 0] = value
    with pytest.raises(ValueError, match=f"^Input X contains {word}.* row 17, column 2;"):
        getattr(model, method)(container(bad), *([Y] if method == "fit" else []))


def test_nan_in_the_targets_or_the_weights():
    bad = np.where(Y, np.nan, 1)
    with pytest.raises(ValueError, match="Input y contains NaN"):
        neighbors.KNeighborsRegressor().fit(X, bad)
    with pytest.raises(ValueError, match="Input sample_weight contains NaN"):
        DBSCAN().fit(X, sample_weight=bad)


def test_a_refused_fit_leaves_the_estimator_as_it_was():
    model, bad = neighbors.NearestNeighbors(), np.full((5, 9), np.nan)
    with pytest.raises(ValueError, match="NaN"):
        model.fit(bad)
    with pytest.raises(NotFittedError):
        model.kneighbors(X)
    with pytest.raises(ValueError, match="NaN"):
        model.fit(X).fit(bad)
    assert model.kneighbors(X)[1].shape == (30, 5)


@pytest.mark.parametrize("model", FITS, ids=repr)
def test_bad_fits(model):
    with pytest.raises(ValueError, match="0 sample"):
        clone(model).fit(X[:0], Y[:0])
    with pytest.raises(ValueError, match="Metric 'cosine' not valid"):
        clone(model).set_params(metric="cosine", algorithm="kd_tree").fit(X, Y)
    with pytest.raises(ValueError, match="n_jobs == 0"):
        clone(model).set_params(n_jobs=0).fit(X, Y)


@pytest.mark.parametrize(("model", "method"), SEARCHES)
def test_bad_queries(model, method):
    with pytest.raises(NotFittedError):
        getattr(clone(model), method)(X)
    search = getattr(clone(model).fit(X, Y), method)
    with pytest.raises(ValueError, match=r"X has 2 features, but .* is expecting 3"):
        search(X[:, :2])
    with pytest.raises(ValueError, match="0 sample"):
        search(X[:0])
    with pytest.raises(ValueError, match="Expected 2D array"):
        search(X[0])


def test_bad_counts_and_radii():
    model = neighbors.NearestNeighbors().fit(X)
    with pytest.raises(ValueError, match="n_neighbors = 31, n_samples_fit = 30"):
        model.kneighbors(X, 31)
    with pytest.raises(ValueError, match="n_neighbors < n_samples_fit"):
        model.kneighbors(None, 30)
    with pytest.raises(ValueError, match="n_neighbors > 0"):
        model.kneighbors(X, 0)
    with pytest.raises(TypeError, match="enter integer value"):
        model.kneighbors(X, 2.0)
    with pytest.raises(ValueError, match=r"^radius_neighbors: radius is -1"):
        model.radius_neighbors(X, -1)

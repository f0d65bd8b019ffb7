"""Pickled estimators."""

import copy
import pickle

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

import halftile as ht
from halftile import neighbors
from halftile._integrations.sklearn import pickling
from halftile.cluster import DBSCAN

X = (np.arange(72).reshape(24, 3) ** 3 % 101).astype(np.float32)
Y = np.arange(24) % 3

MODELS = {
    "neighbors": (neighbors.NearestNeighbors(), "kneighbors"),
    "manhattan": (neighbors.NearestNeighbors(metric="manhattan"), "kneighbors"),
    "classifier": (neighbors.KNeighborsClassifier(), "predict_proba"),
    "regressor": (neighbors.KNeighborsRegressor(weights="distance"), "predict"),
    "radius": (neighbors.RadiusNeighborsTransformer(radius=3), "transform"),
    "transformer": (neighbors.KNeighborsTransformer(metric="cosine"), "transform"),
    "outliers": (neighbors.LocalOutlierFactor(4, novelty=True), "score_samples"),
    "dbscan": (DBSCAN(30, min_samples=2), None),
}
each_model = pytest.mark.parametrize("name", MODELS)


def fitted(name):
    return clone(MODELS[name][0]).fit(X, Y)


def answer(name, model):
    method = MODELS[name][1]
    result = getattr(model, method)(X + 0.5) if method else model.labels_
    return result.toarray() if method == "transform" else result


@each_model
def test_round_trips(name, tmp_path):
    model = fitted(name)
    joblib.dump(model, tmp_path / "model")
    with ht.config_context(max_isa="portable"):
        copies = [pickle.loads(pickle.dumps(model)), joblib.load(tmp_path / "model", mmap_mode="r")]
        found = [answer(name, each) for each in [*copies, copy.copy(model), copy.deepcopy(model)]]
    for result in found:
        assert_array_equal(result, answer(name, model))


@each_model
def test_before_fit(name):
    model = pickle.loads(pickle.dumps(MODELS[name][0]))
    assert vars(model) == vars(MODELS[name][0])


@each_model
def test_the_state_is_plain(name):
    def is_plain(value):
        if isinstance(value, dict):
            return all(map(is_plain, value.values()))
        return isinstance(value, np.ndarray | str | int | float | None)

    model = fitted(name)
    getattr(model, "_tree", None)  # builds it, if there is one
    before = dict(vars(model))
    assert is_plain(model.__getstate__())
    assert vars(model).keys() == before.keys()


@each_model
@pytest.mark.parametrize(
    ("version", "message"),
    [(99, "format version 99.*upgrade halftile"), (0, "is damaged: it has no format version")],
)
def test_a_newer_or_damaged_format(name, version, message, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(pickling, "FORMAT_VERSION", version)
        data = pickle.dumps(fitted(name))
    with pytest.raises(ValueError, match=message):
        pickle.loads(data)

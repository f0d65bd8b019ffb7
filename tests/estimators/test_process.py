"""The estimators in a process: imports, threads, joblib's workers and memory."""

import functools
import importlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from processes import linux_only, resident_bytes, run_isolated

import halftile as ht
from halftile.search.call import SearchCall

# scikit-learn is imported inside the tests, as one of them needs a process that has never seen it.

X, Y = np.random.default_rng(3).normal(size=(400, 24)).astype(np.float32), np.arange(400) % 3


def _import_without_sklearn():
    assert "sklearn" not in sys.modules
    sys.modules["sklearn"] = sys.modules["scipy"] = None
    for module in ("halftile.neighbors", "halftile.cluster"):
        with pytest.raises(ImportError, match=r"pip install 'halftile\[sklearn\]'"):
            importlib.import_module(module)


def test_sklearn_is_optional():
    run_isolated(_import_without_sklearn)


@pytest.mark.parametrize(
    ("n_jobs", "threads"), [(None, 4), (-1, 4), (-2, 3), (-9, 1), (2, 2), (9, 4)]
)
def test_n_jobs(n_jobs, threads, monkeypatch):
    from halftile.cluster import DBSCAN
    from halftile.neighbors import NearestNeighbors

    used = []
    monkeypatch.setattr(SearchCall, "__enter__", lambda call: used.append(call.threads) or call)
    ht.set_config(threads=4)
    model = NearestNeighbors(n_jobs=n_jobs).fit(X)
    model.kneighbors()
    model.radius_neighbors()
    DBSCAN(n_jobs=n_jobs).fit(X)
    assert used == [threads] * 4
    assert ht.get_config()["threads"] == 4


def test_threads_share_a_fitted_estimator():
    from halftile.neighbors import KNeighborsClassifier

    model = KNeighborsClassifier().fit(X, Y)
    expected = model.predict_proba(X)

    def predict(i):
        with ht.config_context(threads=1 + i % 3, max_isa="portable" if i % 2 else None):
            return model.predict_proba(X[i:])

    with ThreadPoolExecutor(8) as pool:
        for i, found in enumerate(pool.map(predict, range(32))):
            assert_array_equal(found, expected[i:])


def _reach_the_workers():
    import joblib
    from sklearn.model_selection import cross_val_score

    from halftile.neighbors import KNeighborsClassifier

    def is_portable(model, rows, _):
        with ht.profile() as profile:
            model.predict(rows)
        return ht.get_config()["max_isa"] == "portable" and "portable" in profile.calls[0].kernel

    def in_workers(scoring=is_portable):
        options = {"scoring": scoring, "cv": 2, "n_jobs": 2, "error_score": "raise"}
        return set(cross_val_score(KNeighborsClassifier(), X, Y, **options))

    with joblib.parallel_config(backend="threading"):
        with ht.config_context(max_isa="portable"):
            assert in_workers() == {False}
        ht.set_config(max_isa="portable")
        assert in_workers() == {True}

    os.environ["HALFTILE_PRECISION"] = "allow_bf16"
    assert in_workers() == {False}
    assert in_workers(lambda *_: ht.get_config()["precision"] == "allow_bf16") == {True}
    assert in_workers(lambda *_: ht.get_config()["threads"]) == {max(joblib.cpu_count() // 2, 1)}

    setup = functools.partial(ht.set_config, max_isa="portable")
    with joblib.parallel_config(backend="loky", initializer=setup):
        assert in_workers() == {True}


def test_how_settings_reach_joblib_workers():
    run_isolated(_reach_the_workers)


def _fit_many_times():
    from halftile.cluster import DBSCAN
    from halftile.neighbors import KNeighborsClassifier

    for fit in range(600):
        if fit == 100:
            settled = resident_bytes()
        KNeighborsClassifier().fit(X.copy(), Y).predict(X[:20])
        DBSCAN(5).fit(X.copy())
    assert resident_bytes() - settled < 3 << 20  # a kept copy of X for each fit would be 19 MB


@linux_only
def test_memory_levels_off_over_500_fits():
    run_isolated(_fit_many_times)


def _cluster_dense_data():
    from halftile.cluster import DBSCAN

    rows = np.random.default_rng(0).standard_normal((60_000, 64), np.float32)
    before = resident_bytes()
    labels = DBSCAN(12).fit_predict(rows)
    peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) << 10
    assert peak - before < 200e6
    assert (labels == 0).all()


@linux_only
def test_dense_dbscan_keeps_no_neighbour_lists():
    run_isolated(_cluster_dense_data)

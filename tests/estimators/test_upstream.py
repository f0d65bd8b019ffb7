"""scikit-learn's estimator checks, and its own tests with our classes put in."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import sklearn
from sklearn.utils import estimator_checks

import halftile as ht
from halftile import cluster, neighbors

ESTIMATORS = [
    *(getattr(neighbors, name)() for name in neighbors.__all__),
    neighbors.LocalOutlierFactor(novelty=True),
    cluster.DBSCAN(),
    cluster.HDBSCAN(copy=True),
    cluster.HDBSCAN(copy=True, prediction_data=True),
    cluster.KMeans(2, n_init=2),
]

RANDOM_STARTS = {
    f"check_sample_weight_equivalence_on_{kind}_data": (
        "repeating rows changes the random starts, so scikit-learn's KMeans fails this too"
    )
    for kind in ("dense", "sparse")
}

FILES = [
    "neighbors/tests/test_neighbors.py",
    "neighbors/tests/test_lof.py",
    "neighbors/tests/test_graph.py",
    "neighbors/tests/test_neighbors_pipeline.py",
    "cluster/tests/test_dbscan.py",
    "cluster/tests/test_hdbscan.py",
    "cluster/tests/test_k_means.py",
]

NATIVE_ONLY = [
    "test_kneighbors_classifier",
    "test_KNeighborsRegressor_multioutput_uniform_weight",
    "test_KNeighborsClassifier_multioutput",
    "test_radius_neighbors_classifier",
    "test_radius_neighbors_classifier_outlier_labeling",
    "test_radius_neighbors_regressor",
    "test_RadiusNeighborsClassifier_multioutput",
    "test_kneighbors_graph",
    "test_radius_neighbors_graph",
    "test_radius_neighbors_boundary_handling",
    "test_neighbors_digits",
    "test_unsupervised_inputs",
    "test_lof_values",
    "test_transformer_result",
    "test_boundaries",
    "test_dbscan_core_samples_toy",
    "test_hdbscan_feature_array",
    "test_kmeans_warns_less_centers_than_unique_points",
]
SKLEARN_ONLY = ["test_callable_metric", "test_dbscan_similarity", "test_dbscan_callable"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_estimator_checks(estimator):
    excused = RANDOM_STARTS if isinstance(estimator, cluster.KMeans) else None
    with ht.profile() as profile:
        estimator_checks.check_estimator(estimator, expected_failed_checks=excused, on_skip=None)
    assert any(call.backend == "native" for call in profile.calls)
    assert all("sparse" in call.reason for call in profile.calls if call.backend == "sklearn")

    name = type(estimator).__name__
    estimator_checks.check_param_validation(name, estimator)
    # With novelty, scikit-learn's own class fails this: it drops the names and then misses them.
    if not getattr(estimator, "novelty", False):
        estimator_checks.check_dataframe_column_names_consistency(name, estimator)


def test_its_own_tests_pass_on_halftile(tmp_path):
    root, report, ini = Path(sklearn.__file__).parent, tmp_path / "report", tmp_path / "pytest.ini"
    ini.write_text("[pytest]\n")
    paths = filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])
    env = os.environ | {
        "PYTHONPATH": os.pathsep.join(paths),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "SKLEARN_RUN_FLOAT32_TESTS": "1",
        "SKLEARN_SKIP_NETWORK_TESTS": "1",
        "SUBSTITUTE_REPORT": str(report),
    }
    options = ["-q", "--tb=short", "--disable-warnings", "--assert=plain", "-c", ini]
    options += ["-k", "not minibatch"]  # MiniBatchKMeans shares KMeans's file, and is not ours
    plugins = ["-p", "substitute", "-p", "no:cacheprovider", "--confcutdir", root]
    run = subprocess.run(
        [sys.executable, "-m", "pytest", *options, *plugins, *(root / file for file in FILES)],
        env=env,
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
    )
    print(run.stdout)
    assert run.returncode == 0

    used = json.loads(report.read_text())
    assert {name: used[name] for name in NATIVE_ONLY} == {name: ["native"] for name in NATIVE_ONLY}
    assert all(used[name] == ["sklearn"] for name in SKLEARN_ONLY)
    assert sum("native" in backends for backends in used.values()) >= 60

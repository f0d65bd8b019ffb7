"""``halftile hdbscan`` and ``halftile kmeans``."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cluster, datasets, preprocessing

X = datasets.make_blobs(200, 5, centers=4, random_state=0)[0]


@pytest.fixture(autouse=True)
def _files(cli):
    np.save("x.npy", X)
    Path("towns.csv").write_text("name,x\nA,0\nB,1\nC,5\nD,6\nE,20\n")
    Path("gap.csv").write_text("x,y\n0,1\n2,nan\n4,5\n")


@pytest.mark.parametrize(
    ("options", "parameters"),
    [
        ("", {}),
        ("--selection leaf", {"cluster_selection_method": "leaf"}),
        ("--metric cosine --min-cluster-size 9", {"metric": "cosine", "min_cluster_size": 9}),
    ],
)
def test_hdbscan_gives_sklearns_clusters(cli, options, parameters):
    cli(f"hdbscan x.npy --min-samples 1 {options} -o out.npz")
    found, model = np.load("out.npz"), cluster.HDBSCAN(min_samples=1, copy=True, **parameters)
    assert_array_equal(found["labels"], model.fit_predict(X))
    assert_allclose(found["probabilities"], model.probabilities_)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_kmeans_gives_sklearns_clusters(cli, metric):
    cli(f"kmeans x.npy -k 6 --seed 3 --n-init 2 --metric {metric} -o out.npz")
    rows = preprocessing.normalize(X) if metric == "cosine" else X
    found, model = np.load("out.npz"), cluster.KMeans(6, n_init=2, random_state=3).fit(rows)
    assert_array_equal(found["labels"], model.labels_)
    assert_allclose(found["centers"], model.cluster_centers_)
    assert_allclose(found["distances"], model.transform(rows).min(axis=1))


def test_tables_name_their_rows(cli):
    table = cli.table("hdbscan towns.csv --id-column name --min-cluster-size 2")
    assert list(table) == ["row", "id", "cluster", "probability"]
    assert (table["id"], table["cluster"]) == (list("ABCDE"), ["0", "0", "1", "1", "-1"])
    assert "Found 2 clusters, 1 row of noise" in cli.err
    for options, found in [("", "2 clusters"), ("--allow-single-cluster", "1 cluster,")]:
        cli(f"hdbscan towns.csv --id-column name --min-cluster-size 2 --epsilon 5 {options}")
        assert f"Found {found}" in cli.err

    table = cli.table("kmeans towns.csv --id-column name -k 3")
    assert list(table) == ["row", "id", "cluster", "distance"]
    assert list(map(float, table["distance"])) == [0.5, 0.5, 0.5, 0.5, 0]
    assert "Found 3 clusters;" in cli.err


@pytest.mark.parametrize("line", ["hdbscan x.npy", "kmeans x.npy -k 4"])
def test_pictures(cli, figures, line):
    cli(f"{line} --plot")
    assert figures[0].axes[0].get_title("left").startswith("x.npy: 4 clusters")
    assert Path("x-clusters.png").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("hdbscan x.npy --min-cluster-size 1", "a cluster has at least 2 rows"),
        ("hdbscan x.npy --min-cluster-size 201", "200 rows, too few for --min-cluster-size 201"),
        ("hdbscan x.npy --min-samples 201", "200 rows, too few for --min-samples 201"),
        ("hdbscan x.npy --epsilon -1", "a distance is zero or more"),
        ("hdbscan gap.csv --min-samples 1", "gap.csv, line 3"),
        ("kmeans x.npy -k 201", "-k is 201, but x.npy has 200 rows"),
        ("kmeans x.npy --seed -1", "--seed is -1"),
        ("kmeans gap.csv -k 2", "gap.csv, line 3"),
    ],
)
def test_errors_name_the_cause(cli, line, message):
    assert message in cli.error(line)

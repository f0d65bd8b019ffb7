"""What the pictures show, read back from matplotlib's own objects."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from halftile.cli.plots.clusters import project


@pytest.fixture
def blobs(cli):
    """Clusters of 300, 200 and 100 rows, and then 20 rows of noise."""
    rng = np.random.default_rng(0)
    centres = np.repeat([[0, 0], [20, 0], [0, 20]], [300, 200, 100], axis=0)
    noise = np.column_stack([np.arange(20) * 5 - 40, np.full(20, -30)])
    rows = np.vstack([centres + rng.uniform(-1, 1, centres.shape), noise])
    np.savetxt(
        "blobs.csv", rows, delimiter=",", header="cost $_{$,日本", comments="", encoding="utf-8"
    )
    return rows


def legend(axes):
    return [text.get_text() for text in axes.get_legend().get_texts()]


def test_clusters_are_drawn_where_they_lie(blobs, cli, figures):
    assert cli("dbscan blobs.csv --eps 1 --plot") == cli("dbscan blobs.csv --eps 1")
    (axes,) = figures[0].axes
    assert legend(axes) == ["cluster 0 (300)", "cluster 1 (200)", "cluster 2 (100)", "noise (20)"]
    assert_array_equal(np.vstack([dots.get_offsets() for dots in axes.collections]), blobs)
    assert axes.get_ylabel() == "日本"
    assert Path("blobs-clusters.png").exists()


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (np.arange(30.0)[:, None], "--eps 0.5 --min-samples 1"),
        (np.ones((1, 3)), "--eps 1"),
        (np.zeros((9, 4)), "--eps 1 --metric cosine"),
        (np.eye(5) * 1e300, "--eps 1"),
    ],
)
def test_every_row_of_odd_data_is_drawn(rows, options, cli, figures):
    np.save("a.npy", rows)
    cli(f"dbscan a.npy {options} --plot a.png")
    points = np.vstack([dots.get_offsets() for dots in figures[0].axes[0].collections])
    assert len(points) == len(rows)
    assert np.isfinite(points).all()


def test_the_projection_is_onto_the_principal_components():
    rows = np.random.default_rng(0).normal(size=(200, 30)) * np.logspace(1, -2, 30) + 50
    left, singular, _ = np.linalg.svd(rows - rows.mean(axis=0), full_matrices=False)
    points, shares = project(rows)
    assert_allclose(abs(points), abs(left[:, :2] * singular[:2]), atol=1e-6)
    assert_allclose(shares, singular[:2] ** 2 / np.sum(singular**2))


def test_the_suggested_eps_finds_the_clusters(blobs, cli, figures):
    eps = cli("dbscan blobs.csv")
    assert "Distance to neighbour 4" in cli.err
    assert not figures
    assert cli("dbscan blobs.csv --plot curve.png") == eps
    fourth = np.sort(np.linalg.norm(blobs[:, None] - blobs, axis=2))[:, 4]
    assert_allclose(figures[0].axes[0].lines[0].get_ydata(), np.sort(fourth), rtol=1e-14)
    found = cli.table(f"dbscan blobs.csv --eps {eps}")
    assert found["cluster"] == ["0"] * 300 + ["1"] * 200 + ["2"] * 100 + ["-1"] * 20


def test_identical_rows_suggest_zero(cli):
    np.save("a.npy", np.ones((9, 2)))
    assert cli("dbscan a.npy") == "0\n"


@pytest.mark.parametrize(
    ("options", "start"),
    [("a.png --eps 1", b"\x89PNG"), ("a.svg", b"<?xml"), ("a.PDF --eps 1", b"%PDF")],
)
def test_the_name_gives_the_format(options, start, blobs, cli):
    cli(f"dbscan blobs.csv --plot {options}")
    assert Path(options.split()[0]).read_bytes().startswith(start)


def test_a_failed_result_leaves_the_old_picture(blobs, cli, figures, monkeypatch):
    def refuse(*args, **options):
        raise OSError(5, os.strerror(5))

    monkeypatch.setattr(np.lib.format, "write_array", refuse)
    Path("a.png").write_text("earlier picture")
    assert "cannot write a.npz" in cli.error("dbscan blobs.csv --eps 1 --plot a.png -o a.npz")
    assert Path("a.png").read_text() == "earlier picture"


def timed(**seconds):
    special = {
        "stopped": {"seconds": None, "failure": "stopped", "first_call": 8.0},
        "refuses": {"seconds": None, "failure": "refuses"},
    }
    return {name: special.get(s, {"seconds": s, "failure": None}) for name, s in seconds.items()}


def save(benchmark, results, **facts):
    machine = {"cpu": "A CPU", "isa": "avx2", "threads": 2, "quick": False}
    document = {"format": 1, "benchmark": benchmark, **machine, **facts, "results": results}
    Path(f"{benchmark}.json").write_text(json.dumps(document))


@pytest.fixture
def results(cli):
    layers = [
        {
            "suite": "packed",
            "work": work,
            "shape": [m, 10, 10],
            "operations": m * 1e9,
            "ceiling_seconds": 0.25,
            "contenders": timed(halftile=seconds, numpy=4.0, onednn="refuses"),
        }
        for work, seconds, sizes in [("up", 0.5, (1, 8)), ("down", 2.0, (1, 8)), ("few", 9.0, (1,))]
        for m in sizes
    ]
    save("matmul", layers)
    case = {"work": "gaussian", "shape": [100, 10], "queries": 5}
    contenders = timed(halftile=1.0, faiss=4.0, sklearn="stopped", aocl="refuses")
    searches = [{"suite": suite, **case, "contenders": contenders} for suite in ("k10", "hard")]
    save("knn", [*searches, {"suite": "memory"}], ceilings={"int8": 2e4})


def test_saved_results_show_us_the_peers_and_the_ceiling(results, cli, figures):
    cli("bench plot matmul.json knn.json -o a.png")
    curves, bars = figures[0].axes
    speeds = {line.get_label(): line.get_ydata() for line in curves.lines}
    assert list(speeds) == ["ceiling", "halftile", "NumPy float32"]
    assert_allclose(list(speeds.values()), [[4, 32], [1, 8], [0.25, 2]])
    assert [bar.get_width() for bar in bars.patches] == [4, 1, 0.5]
    assert bars.collections[0].get_segments()[0][0, 0] == 8
    notes = {text.get_text() for text in bars.texts}
    assert {"4.0×, 1.00 s", "scikit-learn stopped at 8.00 s", "AOCL-DA refuses"} <= notes


def test_suites_are_chosen_by_name(results, cli, figures):
    cli("bench plot matmul.json knn.json --suite hard -o a.png")
    assert [axes.get_title("left") for axes in figures[0].axes] == ["knn: hard"]
    assert "these were: k10, hard" in cli.error("bench plot knn.json --suite memory -o a.png")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("{", "", "is not valid JSON"),
        ('"results"', '"other"', "is not a file that"),
        ('"format": 1', '"format": 2', "upgrade halftile"),
        ("4.0", '"4.0"', "missing or altered value"),
    ],
)
def test_foreign_results_are_refused(old, new, message, results, cli):
    Path("knn.json").write_text(Path("knn.json").read_text().replace(old, new))
    assert message in cli.error("bench plot knn.json -o a.png")
    assert not Path("a.png").exists()

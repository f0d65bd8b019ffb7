import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import save_file

import halftile as ht
from halftile import cpu
from halftile.cli import main
from halftile.io.tables import print_table
from halftile_bench import footprint, matmul


def timed(document):
    return [row for row in document["results"] if "contenders" in row]


def test_info_lists_every_kernel_with_its_fallback_reason(command):
    lines = command("info").splitlines()
    for kernel in cpu.report().kernels:
        status = kernel.fallback_reason or "usable"
        assert any(kernel.name in line and status in line for line in lines)


def test_info_needs_no_optional_package():
    script = (
        "import runpy, sys;"
        "sys.modules.update(dict.fromkeys(['torch', 'faiss', 'sklearn', 'huggingface_hub']));"
        "runpy.run_module('halftile', run_name='__main__')"
    )
    output = subprocess.check_output([sys.executable, "-c", script, "info"], text=True)
    assert ht.__version__ in output


def test_tables_are_markdown(capsys):
    print_table(("Name", "N"), [("a", "1,000")])
    assert (
        capsys.readouterr().out == "\n| Name   |     N |\n|:-------|------:|\n| a      | 1,000 |\n"
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("bench", "BENCHMARK"),
        ("bench matmul --model 7b", "270m"),
        ("bench matmul -m 0", "above 0"),
        ("bench knn --rounds -1", "above 0"),
        ("bench dbscan --contenders faiss", "sklearn"),
    ],
)
def test_bad_options_name_the_choices(line, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(line.split())
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("name", ["matmul", "knn", "dbscan"])
def test_unwritable_json_is_refused_before_the_run(name, refusal, tmp_path):
    assert "No such file" in refusal(f"bench {name} --json", tmp_path / "absent" / "out.json")
    assert "Is a directory" in refusal(f"bench {name} --json", tmp_path)


def test_a_refused_run_leaves_json_files_alone(refusal, tmp_path):
    old, new = tmp_path / "old.json", tmp_path / "new.json"
    old.write_text("earlier results")
    for path in (old, new):
        refusal("bench matmul --weights absent.safetensors --json", path)
    assert old.read_text() == "earlier results"
    assert not new.exists()


def test_filters_that_match_nothing_are_refused(refusal):
    assert "no case" in refusal("bench knn --suite k10 --columns 5")


def test_every_matmul_suite(bench, monkeypatch, figures, tmp_path):
    monkeypatch.setattr(footprint, "in_fresh_process", lambda function, *args: function(*args))
    suites = [*matmul.RACES, "memory"]
    output, document = bench(
        "matmul -m 4 --contenders halftile numpy --suite", *suites, "--plot", tmp_path / "a.png"
    )
    assert {row["suite"] for row in document["results"]} == set(suites)
    for row in timed(document):
        assert row["ceiling_seconds"] > 0
        assert row["contenders"]["halftile"]["checks"]["error"] < 1e-2
        assert row["contenders"]["numpy"]["checks"]["error"] < 1e-4
    assert "Packed BF16 weights vs best peer: geometric mean" in output
    legends = [[text.get_text() for text in a.get_legend().get_texts()] for a in figures[0].axes]
    assert legends == [["halftile", "NumPy float32", "ceiling"]] * len(matmul.RACES)


def test_a_checkpoint_runs_and_missing_peers_are_listed(bench, monkeypatch, tmp_path):
    contenders = [
        replace(c, module="not_installed") if c.module == "torch" else c for c in matmul.CONTENDERS
    ]
    monkeypatch.setattr(matmul, "CONTENDERS", contenders)
    values = np.random.default_rng(0).normal(size=(2, 700, 300)).astype(ht.bfloat16)
    path = tmp_path / "model.safetensors"
    save_file({"0.up_proj.weight": values[0], "0.gate_proj.weight": values[1]}, path)

    output, document = bench("matmul -m 3 --weights", path)
    (row,) = document["results"]
    assert (row["work"], row["shape"]) == ("gate, up", [3, 700, 300])
    assert list(row["contenders"]) == ["halftile", "numpy"]
    assert row["contenders"]["halftile"]["checks"]["error"] < 1e-2
    assert "Not installed, so left out: torch" in output


@pytest.mark.parametrize(
    "line",
    [
        "knn --suite k10 estimators few-columns hard --columns 2 128",
        "knn --suite one-query pairwise",
        "dbscan --suite main hard",
    ],
)
def test_halftile_answers_as_float64_does(line, bench, figures, tmp_path):
    _, document = bench(f"{line} --contenders halftile --plot", tmp_path / "a.png")
    assert len(figures[0].axes) == len({row["suite"] for row in timed(document)})
    assert {row["suite"] for row in timed(document)} == set(line.split("--")[1].split()[1:])
    for row in timed(document):
        checks = row["contenders"]["halftile"]["checks"]
        if row["suite"] == "pairwise":
            assert checks["error"] <= (1e-4 if row["work"].endswith("strict") else 0.065)
        else:
            assert checks["differ"] == 0


def test_peers_run_without_halftile(bench):
    output, document = bench("dbscan --suite few-columns --columns 2 --contenders scipy")
    (row,) = document["results"]
    assert row["contenders"]["scipy"]["checks"]["differ"] == 0
    assert "| uniform 5000×2 " in output

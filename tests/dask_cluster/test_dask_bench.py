"""``halftile bench dask``, which starts a cluster of its own."""

import json
import os
import subprocess
import sys

from dask_cluster.chunked import QUIET


def test_a_quick_run(tmp_path):
    path = tmp_path / "results.json"
    quiet = {f"DASK_{key.replace('.', '__')}": str(value) for key, value in QUIET.items()}
    ran = subprocess.run(
        [
            sys.executable,
            "-m",
            "halftile",
            "bench",
            "dask",
            "--quick",
            "--rounds=1",
            f"--json={path}",
        ],
        env=os.environ | quiet | {"HALFTILE_THREADS": "2"},
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stderr
    document = json.loads(path.read_text())
    *timed, growth = document["results"]
    assert [result["suite"] for result in timed] == ["knn", "dbscan", "dbscan-sparse"]
    assert growth["same_bits"]
    assert growth["bytes"] > 2000 * 3 * 4 > growth["tasks"] > 0
    for result, figure in zip(timed, document["summary"], strict=True):
        seconds = {name: times["seconds"] for name, times in result["contenders"].items()}
        assert result["same_bits"]
        assert figure["value"] == seconds["halftile"] / seconds["dask"]
        assert f"{figure['value']:.2f}×" in ran.stdout

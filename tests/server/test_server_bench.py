"""halftile bench serve runs."""

import json

from embedders import write_embedder

from halftile.cli import main
from halftile_bench.serve import SUITES


def test_every_suite_runs(folder, tmp_path):
    embedder, results = write_embedder(tmp_path / "embedder"), tmp_path / "results.json"
    options = "--quick --rounds 1 --contenders halftile halftile-library"
    line = f"bench serve {folder} --embedder {embedder} --json {results} {options}"
    assert main(line.split()) == 0
    rows = {row["suite"]: row for row in json.loads(results.read_text())["results"]}
    assert tuple(rows) == SUITES
    assert rows["soak"]["compared"] > rows["soak"]["differing"] == 0

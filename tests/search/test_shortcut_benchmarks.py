"""The benchmark suites that time each shortcut against its absence."""

import json

import pytest

from halftile.cli import main


@pytest.mark.parametrize("line", ["knn --suite screen once", "dbscan --suite screen"])
def test_both_ways_are_timed_and_agree(line, tmp_path, capsys):
    path = tmp_path / "results.json"
    assert main(["bench", *line.split(), "--quick", "--rounds", "1", "--json", str(path)]) == 0
    rows = json.loads(path.read_text())["results"]
    assert [row["suite"] for row in rows] == line.split()[2:]
    assert all(row["agree"] and row["ratio"] > 0 for row in rows)
    assert "Screen on vs off: Gaussian" in capsys.readouterr().out

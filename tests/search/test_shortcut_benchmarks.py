"""The benchmark suites that time each shortcut against its absence, and the machine itself."""

import json

import pytest

from halftile.cli import main
from halftile.search import costs


def results(line, tmp_path):
    path = tmp_path / "results.json"
    assert main(["bench", *line.split(), "--quick", "--rounds", "1", "--json", str(path)]) == 0
    return json.loads(path.read_text())["results"]


@pytest.mark.parametrize("line", ["knn --suite screen once", "dbscan --suite screen"])
def test_both_ways_are_timed_and_agree(line, tmp_path, capsys):
    rows = results(line, tmp_path)
    assert [row["suite"] for row in rows] == line.split()[2:]
    assert all(row["agree"] and row["ratio"] > 0 for row in rows)
    assert "Screen on vs off: Gaussian" in capsys.readouterr().out


def test_the_machines_table_has_every_cost(tmp_path):
    rows = results("knn --suite machine", tmp_path)
    assert [row["work"] for row in rows] == list(vars(costs.DEFAULT))
    assert all(row["measured"] >= 0 for row in rows)


def test_hnsw_is_timed_at_both_recalls(tmp_path):
    pytest.importorskip("faiss")
    rows = results("knn --suite hnsw", tmp_path)
    assert [row["recall"] for row in rows] == [0.95, 0.99]
    assert all(row["hnsw"]["build"] > 0 and row["exact"]["query"] > 0 for row in rows)

"""Counting how work would be shared among more threads than there are."""

import json

from halftile.cli import main
from halftile_bench.scaling.shares import Loop, barriers, longest_share


def test_an_idle_thread_takes_tasks_from_a_busy_one():
    assert Loop(2, 0, [3, 1, 1, 1, 1, 1]).longest_thread() == 4
    assert Loop(4, 0, 5 * [1]).longest_thread() == 2


def test_serial_code_counts_whole():
    loops = [Loop(2, 1, [2, 2]), Loop(1, 0, [3])]
    assert (longest_share(loops), barriers(loops)) == (6 / 8, 1)


def test_the_benchmark_counts_every_work_at_each_thread_count(tmp_path):
    path = tmp_path / "scaling.json"
    assert main(["bench", "scaling", "--quick", "--rounds", "1", "--json", str(path)]) == 0
    rows = json.loads(path.read_text())["results"]
    assert [row["threads"] for row in rows] == 8 * [8, 32, 64]
    for row in rows:
        assert 1 / row["threads"] <= row["longest_share"] <= 1 + 1e-9
    assert rows[-1]["longest_share"] < 0.5  # a thousand texts

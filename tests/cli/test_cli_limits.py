"""Endless or absurd input is refused with its limit named, and costs little memory."""

import contextlib
import gzip
import io
import json
import os
import resource
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from processes import address_space, linux_only, run_isolated

from halftile import system
from halftile.cli import main
from halftile.io.errors import CommandError
from halftile.io.readers import jsonl, lines
from halftile.io.readers.rows import open_rows
from halftile.io.readers.vectors import Dialect

LINE = "line is longer than the limit of 67,108,864 characters"
BLANKS = "line 3: more blank lines follow than the limit of 2,097,152"


def bomb(name, start, filling):
    """A megabyte of gzip that holds a gigabyte."""
    member = gzip.compress((filling * ((1 << 20) // len(filling))).encode())
    Path(name).write_bytes(gzip.compress(start.encode()) + member * 1024)
    return name


def refuse_under_caps(folder):
    import pyarrow  # noqa: F401  (its libraries are not part of the allowance)

    os.chdir(folder)
    with open("huge.csv", "wb") as file:
        file.write(b"1,2,3,4,5,6")
        file.truncate(1 << 30)
    embed = "embed --model unused -o out.npy"
    cases = [
        ("knn huge.csv", f"line 1: the {LINE}"),
        (f"knn {bomb('a.csv.gz', 'x,y', '1')}", LINE),
        (f"knn {bomb('a.jsonl.gz', '[', '1,')}", LINE),
        (f"knn {bomb('a.json.gz', '[{}, ' + chr(34), 'a')}", "record is longer than the limit"),
        (f"knn {bomb('b.csv.gz', 'x,y' + chr(10) + '1,2', chr(10))}", BLANKS),
        (f"{embed} {bomb('a.txt.gz', '', 'a ')}", LINE),
        (
            f"{embed} {bomb('c.csv.gz', 'text' + chr(10) + chr(34), 'a' * 999 + chr(10))}",
            "a cell is",
        ),
        ("knn - --encoding utf-8", LINE),
        ("generate unused", "standard input is longer than the limit of 8,388,608 bytes"),
    ]
    seconds = int(sum(os.times()[:2])) + 30
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
    with open("/dev/zero") as sys.stdin, address_space(500 << 20):
        for line, message in cases:
            with contextlib.redirect_stderr(io.StringIO()) as said:
                assert main(line.split()) == 1
            assert message in said.getvalue(), (line, said.getvalue())


@linux_only
def test_endless_input_is_refused_under_caps_on_memory_and_time(tmp_path):
    run_isolated(refuse_under_caps, str(tmp_path))


def test_a_pipe_that_is_read_twice_has_a_limit(cli, monkeypatch):
    monkeypatch.setattr(lines, "_LARGEST_COPY", 5_000_000)
    with open("/dev/zero") as endless:
        monkeypatch.setattr(sys, "stdin", endless)
        for line in ("embed - --model unused -o out.npy", "dedupe - --radius 0"):
            assert "limit of 5,000,000 bytes for a pipe" in cli.error(line)


def test_lines_that_pile_up_are_refused_before_the_memory_ends(cli, monkeypatch):
    monkeypatch.setattr(system, "available_memory", lambda: 10**8)
    assert "beyond line" in cli.error(f"knn {bomb('a.csv.gz', '', '1' * 99_999 + chr(10))}")


@pytest.mark.parametrize(
    ("name", "blank"), [("a.txt", " \r\n"), ("a.csv", ",\n"), ("a.json", "\n")]
)
def test_blank_lines_take_no_memory(name, blank, tmp_path):
    row = '{"text": 1}\n' if name == "a.json" else "text\n"
    (tmp_path / name).write_bytes((row * 2 + blank * 50_000).encode())
    tracemalloc.start()
    try:
        with open_rows(tmp_path / name, Dialect()) as rows:
            assert len(rows) == 2 - (name == "a.csv")
        assert tracemalloc.get_traced_memory()[1] < 600_000
    finally:
        tracemalloc.stop()


def test_a_quoted_start_in_a_tsv(cli):
    Path("a.tsv").write_text('x\ttext\n1\t"Stop!" he said.\n2\t"Go\n')
    assert "pass --no-quotes" in cli.error("knn a.tsv -k 1 --carry text")
    assert "pass --no-quotes" in cli.error("embed a.tsv --model unused -o out.npy")
    found = cli.table("knn a.tsv -k 1 --carry text --no-quotes")
    assert found["query_text"] == ['"Stop!" he said.', '"Go']
    with open_rows(Path("a.tsv"), Dialect(quotes=False)) as rows:
        assert [batch.texts(1) for batch in rows.batches()] == [found["query_text"]]


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("limit", [100, 101, 107, 1 << 26])
def test_a_json_array_reads_like_json_lines_however_long_its_line(indent, limit, cli, monkeypatch):
    monkeypatch.setattr(lines, "LONGEST_LINE", limit)
    monkeypatch.setattr(jsonl, "_CHUNK", 1)
    records = [{"id": f"é],{n}", "v": [n, -1e-9], "x": [-np.inf, True]} for n in range(40)]
    Path("a.json").write_text("\n" + json.dumps(records, indent=indent))
    assert_array_equal(cli.rows("a.json --columns v"), [record["v"] for record in records])
    found = cli.table("knn a.json --columns v --id-column id -k 1")
    assert found["query_id"] == pd.DataFrame(records)["id"].tolist()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[\n{"v": [1]},\n{"v": [2]}', "line 3: this is not JSON (Expecting ',' or ']')"),
        ('[\n{"v": [1]},\n]', "line 3: this is not JSON (Expecting value)"),
        ('[{"v": [1]},\n{"v":\n[2,]}]', "line 3: this is not JSON"),
        ('[{"v": [1]}] and', "line 1: this is not JSON (Expecting '[')"),
        ('[{"v": [1]}, {"v": [1, 2]}]', "line 1, record 2, column v: "),
        ("[" * 5000, "line 1: this is not JSON"),
        ("[ ]", "has no rows"),
    ],
    ids=range(7),
)
def test_a_fault_in_a_json_array(content, message, cli):
    Path("a.json").write_text(content)
    assert message in cli.error("knn a.json -k 1")


def test_a_prompt_on_standard_input(monkeypatch):
    monkeypatch.setattr(lines, "_LONGEST_PROMPT", 6)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("é\n".encode("utf-8-sig"))))
    assert lines.read_standard_input() == "é\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"1234567")))
    with pytest.raises(CommandError, match="limit of 6 bytes"):
        lines.read_standard_input()

"""A full disk, a killed process or a second writer loses nothing."""

import contextlib
import io
import os
import resource
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from embedders import write_embedder
from processes import run_isolated

import halftile as ht
from halftile import files
from halftile.cli import main
from halftile.io import outputs

ROWS = np.random.default_rng(0).random((300, 8), np.float32)
WRITERS = [
    *(f"knn rows.npy -k 3 -o out.{kind}" for kind in ("csv", "tsv", "parquet", "npz")),
    *(f"embed texts.csv --model model -o out.{kind}" for kind in ("npy", "parquet")),
    *(
        f"dedupe texts.csv --model model --radius 0 -o out.{kind}"
        for kind in ("csv", "csv.gz", "jsonl", "parquet")
    ),
    *(f"dedupe rows.{kind} --radius 0 -o out.{kind}" for kind in ("npy", "npz", "safetensors")),
    "kmeans rows.npy -k 2 --plot out.png",
    "index build rows.npy -o out.index",
    "index add more.npy out.index",
    "index remove 7 out.index",
]


def run_with_room(line, room):
    """Return the exit status and the messages of a command whose files may have `room` bytes."""
    *words, output = line.split()
    words.insert(2 if words[1] in ("add", "remove") else len(words), output)
    before, messages = resource.getrlimit(resource.RLIMIT_FSIZE), io.StringIO()
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
    try:
        with contextlib.redirect_stderr(messages), contextlib.redirect_stdout(io.StringIO()):
            return main(words), messages.getvalue()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def fill_the_disk_late(folder):
    sys.dont_write_bytecode = True
    os.chdir(folder)
    ht.Index(ROWS).save("old.index")
    old = Path("old.index").read_bytes()
    for line in WRITERS:
        output = Path(line.split()[-1])
        output.write_bytes(old)
        assert run_with_room(line, 1 << 30)[0] == 0, line
        size = output.stat().st_size
        for room in (size - 1, size - 1 - size % 4096 // 2, size - min(4096, size // 2)):
            output.write_bytes(old)
            status, messages = run_with_room(line, room)
            assert status == 1, (line, room)
            assert f"cannot write {output}" in messages, messages
            assert output.read_bytes() == old, line
        assert run_with_room(line, size)[0] == 0, line
    assert not list(Path().glob(".halftile*"))


def test_every_writer_notices_a_disk_that_fills_at_the_end(tmp_path):
    np.save(tmp_path / "rows.npy", ROWS)
    np.savez(tmp_path / "rows.npz", rows=ROWS)
    safetensors.numpy.save_file({"rows": ROWS}, tmp_path / "rows.safetensors")
    np.save(tmp_path / "more.npy", ROWS[:5] + 1)
    texts = [f"{n},{'one two three and'[: n % 17]} {'two ' * (n // 17)}\n" for n in range(100)]
    (tmp_path / "texts.csv").write_text("id,text\n" + "".join(texts))
    (tmp_path / "model").mkdir()
    write_embedder(tmp_path / "model")
    run_isolated(fill_the_disk_late, str(tmp_path))


def print_to_a_full_disk(folder):
    os.chdir(folder)
    sys.dont_write_bytecode = True
    Path("a.csv").write_text("x\n1.5\n2.5\n")
    os.dup2(os.open("out.csv", os.O_WRONLY | os.O_CREAT), 1)
    resource.setrlimit(resource.RLIMIT_FSIZE, (9, 9))
    assert main(["dedupe", "a.csv", "--radius", "0"]) == 1
    assert Path("out.csv").read_text() == "x\n1.5\n2.5"


def test_unbuffered_standard_output_notices_a_full_disk(tmp_path):
    run_isolated(print_to_a_full_disk, str(tmp_path), env={"PYTHONUNBUFFERED": "1"})


def get_killed_while_saving(folder):
    def die(tensors, draft, metadata):
        Path(draft).with_name(".tmpOfTheLibrary").write_bytes(bytes(1000))
        os.kill(os.getpid(), signal.SIGKILL)

    safetensors.numpy.save_file = die
    if not (child := os.fork()):
        ht.Index(ROWS).save(Path(folder, "a.index"))
        os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL


def test_the_next_save_sweeps_what_a_killed_one_left_and_nothing_else(tmp_path):
    (tmp_path / ".halftile-notes.tmp").mkdir()
    with files.replacing(tmp_path / "running") as draft:
        draft.write_text("whole")
        run_isolated(get_killed_while_saving, str(tmp_path))
        assert len(list(tmp_path.glob("*/.tmpOfTheLibrary"))) == 1
        ht.Index(ROWS).save(tmp_path / "b.index")
    assert sorted(os.listdir(tmp_path)) == [".halftile-notes.tmp", "b.index", "running"]
    assert (tmp_path / "running").read_text() == "whole"


@pytest.mark.parametrize(
    ("second", "count"),
    [("add link.index more.npy", 310), ("remove a.index 0", 304), ("build more.npy -o a.index", 5)],
)
def test_a_second_change_waits_for_the_first(second, count, cli, monkeypatch):
    np.save("more.npy", ROWS[:5] + 1)
    ht.Index(ROWS).save("a.index")
    os.symlink("a.index", "link.index")
    waiting, fsync, later = threading.Event(), os.fsync, []

    def start_the_second(descriptor):
        monkeypatch.setattr(os, "fsync", fsync)
        later.append(pool.submit(main, ["index", *second.split()]))
        assert waiting.wait(60)

    monkeypatch.setattr(os, "fsync", start_the_second)
    monkeypatch.setattr(outputs, "say", lambda text: waiting.set())
    with ThreadPoolExecutor(1) as pool:
        cli("index add a.index more.npy")
        assert later[0].result() == 0
    assert len(ht.Index.load("a.index")) == count

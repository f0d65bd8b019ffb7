import gzip
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy

import halftile as ht
from halftile.cli import main

ROWS = np.array([[0, 0], [3, 4], [3, 5]], np.float32)
TOWNS = "town,x,y\nAby,0,0\nBro,3,4\nCay,3,5\n"


def table(text):
    return [line.split(",") for line in text.split()]


NEAREST = table("query,rank,neighbor,distance 0,1,1,5.0 1,1,2,1.0 2,1,1,1.0")
NAMED = table(
    "query,query_id,rank,neighbor,neighbor_id,distance "
    "0,Aby,1,1,Bro,5.0 1,Bro,1,2,Cay,1.0 2,Cay,1,1,Bro,1.0"
)


@pytest.fixture(autouse=True)
def towns(command):
    Path("towns.csv").write_text(TOWNS)


def test_knn(command):
    assert command("knn towns.csv --id-column town -k 1") == NAMED
    np.savez("new.npz", a=[[9, 3, 4]], b=ROWS, names=["Dal"])
    options = "--query-key a --query-columns 2-3 --query-id-column names --metric dot"
    assert command(f"knn towns.csv new.npz -k 1 {options}")[1] == ["0", "Dal", "1", "2", "29.0"]


def test_pairs(command):
    found = command("pairs towns.csv --id-column 1 --radius 25 --metric sqeuclidean")
    assert found == table("i,i_id,j,j_id,distance 0,Aby,1,Bro,25.0 1,Bro,2,Cay,1.0")


def test_dbscan(command):
    found = command("dbscan towns.csv --id-column town --eps 1 --min-samples 2 --plot c.svg")
    assert found == table("row,id,cluster,core 0,Aby,-1,0 1,Bro,0,1 2,Cay,0,1")
    assert "<svg" in Path("c.svg").read_text()
    [[eps]] = command("dbscan towns.csv --min-samples 2")
    assert 1 <= float(eps) <= 5


def test_index(command):
    command("index build towns.csv --id-column town --metric euclidean -o towns.index")
    assert command("index search towns.index -k 1") == NAMED
    assert command("index search towns.index --radius 1") == [NAMED[0], *NAMED[2:]]
    ht.Index(ROWS).save("plain.index")
    assert command("index search plain.index -k 1") == NEAREST


def test_input_formats(command, monkeypatch):
    np.save("a.npy", ROWS)
    np.save("bf16.npy", ROWS.astype(ht.bfloat16))
    np.savez("a.npz", rows=ROWS)
    safetensors.numpy.save_file({"rows": ROWS}, "a.safetensors")
    for name, dtype in ("a.fvecs", "<f4"), ("a.bvecs", "u1"), ("a.ivecs", "<i4"):
        Path(name).write_bytes(b"".join(b"\2\0\0\0" + row.astype(dtype).tobytes() for row in ROWS))
    for name in "a.hdf5", "a.h5":
        with h5py.File(name, "w") as file:
            file["train"], file["test"] = ROWS, ROWS[:1]
    pq.write_table(pa.table({"x": ROWS[:, 0], "y": ROWS[:, 1]}), "a.parquet")
    pq.write_table(pa.table({"vector": list(ROWS)}), "a.pq")
    for name in "a.tsv", "a.tab", "a.txt", "a.dat", "a.data", "a":
        Path(name).write_text(TOWNS.replace(",", "\t"))
    Path("a.csv.gz").write_bytes(gzip.compress(TOWNS.encode()))
    with open("towns.csv") as piped:
        monkeypatch.setattr(sys, "stdin", piped)
        for name in [*Path().iterdir(), "-"]:
            assert command(f"knn {name} -k 1") == NEAREST, name
    assert command("knn a.h5 a.h5 -k 1")[1:] == table("0,1,0,0.0")
    assert len(command("knn a.h5 --key train -k 2")) == 7


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (b"a,x,y\n9,0,0\n8,3,4\n7,3,5\n", "--columns x,y"),
        (b"a,x,y\n9,0,0\n8,3,4\n7,3,5\n", "--columns 2-"),
        (b"a,d_1,d_2\n9,0,0\n8,3,4\n7,3,5\n", "--columns 'd_*'"),
        (b"0,000;0,000\n3,000;4,000\n3,000;5,000\n", "--decimal ,"),
        (b"0,1\n0,0\n3,4\n3,5\n", "--header"),
        (b"0,1\n3,5\n3,6\n", "--no-header"),
        (b"a,b\nx,y\n0,0\n3,4\n3,5\n", "--skip-lines 1"),
        (b"\xe5,y\n0,0\n3,4\n3,5\n", "--encoding cp1252"),
        (b"x:y\n0:0\n3:4\n3:5\n", "--separator :"),
        ("Towns\r\n\r\nx;y\r\n0;0\r\n3,0;4,0\r\n;\r\n3;5\r\n".encode("utf-16"), ""),
    ],
)
def test_options_for_text(command, content, options):
    Path("a.csv").write_bytes(content)
    assert command(f"knn a.csv -k 1 {options}") == NEAREST


@pytest.mark.parametrize(
    ("line", "arrays"),
    [
        ("knn towns.csv -k 1 --id-column town", "distances indices ids query_ids"),
        ("index search towns.index --radius 1", "offsets distances indices ids query_ids"),
        ("pairs towns.csv --radius 1 --id-column town", "i j distances ids"),
        ("dbscan towns.csv --eps 1 --id-column town", "labels core ids"),
    ],
)
def test_output_formats(command, line, arrays):
    command("index build towns.csv --id-column town --output towns.index")
    printed = command(line)
    for ending in "csv", "tsv", "parquet", "npz":
        assert command(f"{line} -o out.{ending}") == []
    assert table(Path("out.csv").read_text()) == printed
    assert table(Path("out.tsv").read_text().replace("\t", ",")) == printed
    assert pq.read_table("out.parquet").column_names == printed[0]
    with np.load("out.npz") as saved:
        assert set(saved) == set(arrays.split())
        assert saved["ids"].tolist() == ["Aby", "Bro", "Cay"]


def test_exit_statuses(command):
    command("knn missing.csv", status=1)
    with pytest.raises(SystemExit, match="2"):
        command("knn towns.csv -k none")
    version = subprocess.check_output([sys.executable, "-m", "halftile", "--version"], text=True)
    assert version == f"halftile {ht.__version__}\n"


def test_info_and_check(command):
    with ht.config_context(max_isa="portable"):
        assert "portable" in str(command("info"))
        assert "portable" in str(command("check"))


def test_tune(command, monkeypatch, tmp_path):
    monkeypatch.setenv("HALFTILE_CACHE_DIR", str(tmp_path / "cache"))
    assert "256" in str(command("tune 512x256 -m 128"))
    assert any(path.is_file() for path in Path("cache").rglob("*"))
    safetensors.numpy.save_file({"w": np.ones((24, 40), np.float32)}, "model.safetensors")
    options = "--rows 2 3 --dtype float32 --x-dtype bfloat16 --gated --unpacked --wide"
    assert "40" in str(command(f"tune 8x8 --weights model.safetensors {options}"))


COMMON = "--quick --json a.json --plot a.png --rounds 2 --patience 3 --contenders halftile"
SEARCH = f"{COMMON} --data fashion --columns 784 --fashion-mnist folder"


@pytest.mark.parametrize(
    "line",
    [
        f"matmul {COMMON} --model 270m 1b -m 1 --rows 2 --backend all --weights name",
        "matmul --suite packed gated squares attention float32 allow_bf16 call memory",
        "matmul --suite compression tuning",
        f"knn {SEARCH} --suite k10 k100 estimators pairwise one-query few-columns hard",
        "knn --suite screen once memory scale",
        f"dbscan {SEARCH} --suite main few-columns hard screen memory scale",
        f"model name {COMMON} --suite generation prompt",
        "model --prompt-tokens 8 --new-tokens 8 --error-tokens 8",
        "dask --quick --json a.json --rounds 2 --suite knn dbscan",
        "plot a.json b.json -o a.png --suite k10",
    ],
)
def test_the_benchmarks_options_parse(capsys, line):
    """An unknown option stops the run, and is reported only once all the others have parsed."""
    with pytest.raises(SystemExit):
        main(["bench", *line.split(), "--unknown"])
    assert capsys.readouterr().err.endswith("unrecognized arguments: --unknown\n")

"""``halftile dedupe`` writes the input's own rows, and drops only those that repeat a kept one."""

import datetime
import decimal
import gzip
import json
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from embedders import write_embedder
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file, save_file

from halftile.io.readers.rows import open_rows
from halftile.io.readers.vectors import Dialect
from halftile.io.row_writers import RowDestination
from halftile.models import Embedder

CHAIN = np.stack([np.arange(5), np.full(5, 7)], 1).astype(np.float32)  # 0, 2 and 4 are kept


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_embedder(tmp_path_factory.mktemp("model"))


@pytest.fixture
def dedupe(cli, folder):
    return lambda line, radius=0: cli(f"dedupe {line} --model {folder} --radius {radius}")


def test_an_empty_row_shifts_nothing(dedupe):
    Path("a.csv").write_text("text,src\none two,a\n,\nthree,b\none two,c\n")
    assert dedupe("a.csv --dropped d.csv") == "text,src\none two,a\nthree,b\n"
    assert Path("d.csv").read_text().splitlines() == [
        "row,text,src,duplicate_of,duplicate_text,duplicate_src,distance",
        "2,one two,c,0,one two,a,0.0",
    ]


@pytest.mark.parametrize(
    ("name", "encoding", "head", "rows", "options"),
    [
        ("a.csv", "utf-8", "n,text\n", ["007,=one\n", '1.50,"=one"\n', ' -1e5 ,"two\n""2"""'], ""),
        ("a.csv", "utf-8-sig", "sep=;\r\nPosts\r\n\r\ntext;\r\n", ["one;\r\n"] * 2 + ["é\r\n"], ""),
        ("a.csv", "latin-1", "text,by\n", ["one,é\n", "one,a\n", "two,ü\n"], ""),
        ("a.csv", "utf-8", "", ["a|one\n", "b|one\n", "c|two\n"], "--no-header --text-column 2"),
        ("a.tsv", "utf-16", "id\ttext\n", ['1\t"one" two\n'] * 2 + ['3\t"\n'], "--no-quotes"),
        ("a.txt", "utf-8", "", ["one \r\n", "one \n", "\n", "two"], ""),
        ("a.jsonl", "utf-8", "", ['{"text":"one", "x":1.10}\n', '"one"\n', '{"text":"é"}\n'], ""),
    ],
)
def test_kept_rows_are_verbatim(name, encoding, head, rows, options, dedupe):
    Path(name).write_bytes((head + "".join(rows)).encode(encoding))
    expected = (head + "".join(rows[:1] + rows[2:])).encode(encoding)
    dedupe(f"{name} {options} -o out-{name}")
    assert Path(f"out-{name}").read_bytes() == expected
    Path(f"{name}.gz").write_bytes(gzip.compress(Path(name).read_bytes()))
    dedupe(f"{name}.gz {options} -o out-{name}.gz")
    assert gzip.decompress(Path(f"out-{name}.gz").read_bytes()) == expected


def test_parquet_keeps_every_type(dedupe):
    table = pa.table(
        {
            "text": pa.array(["one", "one", "two"]).dictionary_encode(),
            "small": pa.array([1, 2, None], pa.int8()),
            "when": pa.array([1, 2, 3], pa.timestamp("ns", "Europe/Oslo")),
            "price": [decimal.Decimal("1.10")] * 3,
            "tags": [[{"a": 1}], [], None],
            "image": [b"\xff", b"", b"\xfe"],
        },
        metadata={"licence": "ours"},
    )
    Path("shards").mkdir()
    pq.write_table(table, "a.parquet")
    pq.write_table(table[:1], "shards/0.parquet")
    pq.write_table(table[1:].select(table.column_names[::-1]), "shards/1.parquet")
    for source in ("a.parquet", "shards"):
        dedupe(f"{source} -o out.parquet --dropped d.csv")
        assert pd.read_csv("d.csv")[["small", "duplicate_small"]].to_numpy().tolist() == [[2, 1]]
        saved = pq.read_table("out.parquet")
        assert saved.schema.equals(pq.read_schema("a.parquet"), check_metadata=True)
        assert saved.to_pylist() == table.take([0, 2]).to_pylist()


def test_a_table_changes_its_format(dedupe):
    records = [{"text": "=one", "n": -1e-5}, {"text": "=one"}, {"text": "two;", "late": [1]}]
    Path("a.json").write_text(json.dumps(records, indent=1))
    for ending in ("json", "jsonl", "csv", "parquet"):
        dedupe(f"a.json -o out.{ending}")
    assert json.loads(Path("out.json").read_text()) == records[::2]
    assert list(map(json.loads, Path("out.jsonl").read_text().splitlines())) == records[::2]
    assert Path("out.csv").read_text() == 'text,n,late\n\'=one,-1e-05,\n"two;",,[1]\n'
    whole = [{"n": None, "late": None} | record for record in records[::2]]
    assert pq.read_table("out.parquet").to_pylist() == whole
    pq.write_table(
        pa.table({"text": ["a"], "x": [np.nan], "on": [datetime.date(2024, 1, 2)]}), "b.parquet"
    )
    dedupe("b.parquet -o out.jsonl")
    assert Path("out.jsonl").read_text() == '{"text": "a", "x": null, "on": "2024-01-02"}\n'


def test_texts_follow_the_rule_and_equal_ones_are_embedded_once(dedupe, folder, monkeypatch):
    rng = np.random.default_rng(0)
    words = ["one", "two", "three", "and"]
    texts = [" ".join(rng.choice(words, rng.integers(1, 5))) for _ in range(340)]
    vectors = Embedder.load(folder).encode(texts).astype(float)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    distances = 1 - vectors[:300] @ vectors.T
    radius = np.quantile(distances[distances > 1e-9], 0.02) * (1 + 1e-6)
    kept, expected = [], []
    for row, near in enumerate(distances.round(12)):
        if near[300:].min() <= radius:
            expected.append((row, near[300:].argmin(), "test.txt", near[300:].min()))
        elif near[kept].min(initial=2) <= radius:
            expected.append((row, kept[near[kept].argmin()], "a.csv", near[kept].min()))
        else:
            kept.append(row)

    embedded, stream = [], Embedder._stream
    monkeypatch.setattr(
        Embedder,
        "_stream",
        lambda self, texts, *rest: stream(self, (embedded.append(t) or t for t in texts), *rest),
    )
    pd.DataFrame({"body": texts[:300]}).to_csv("a.csv", index_label="n")
    Path("test.txt").write_text("\n".join(texts[300:]))
    dedupe("a.csv --text-column body --against test.txt -o out.csv --dropped d.parquet", radius)
    assert embedded == list(dict.fromkeys(texts))
    assert pd.read_csv("out.csv")["n"].tolist() == kept
    rows, matches, names, apart = zip(*expected, strict=True)
    dropped = pd.read_parquet("d.parquet")
    assert set(names) == {"a.csv", "test.txt"}
    assert_array_equal(dropped[["row", "duplicate_of"]].T, [rows, matches])
    assert_array_equal(dropped["duplicate_file"], names)
    assert_allclose(dropped["distance"], apart, atol=1e-11)
    assert dropped["body"].tolist() == [texts[row] for row in rows]
    shifted = [m + 300 * (name == "test.txt") for m, name in zip(matches, names, strict=True)]
    assert dropped["duplicate_body"].tolist() == [texts[row] for row in shifted]


def test_a_long_text_counts_in_full(dedupe):
    texts = ["one " * 200 + ending * 200 + "\n" for ending in ("two ", "three ", "two ")]
    Path("a.txt").write_text("".join(texts))
    assert dedupe("a.txt", 1e-6) == "".join(texts[:2])


def test_standard_input_and_no_rows(dedupe, monkeypatch):
    Path("a.txt").write_text("one\ntwo\none\n")
    with open("a.txt") as piped:
        monkeypatch.setattr(sys, "stdin", piped)
        assert dedupe("-") == "one\ntwo\n"
    Path("empty.csv").write_text("id,text\n")
    assert dedupe("empty.csv --against a.txt --dropped d.npz") == "id,text\n"
    assert dedupe("a.txt --against empty.csv --dropped d.parquet") == "one\ntwo\n"


def save_hdf5(name, rows):
    with h5py.File(name, "w") as file:
        file["set/rows"], file["names"] = rows, [str(row[0]) for row in rows]
        file["other"], file.attrs["distance"], file["set"].attrs["by"] = [1, 2], "euclidean", "us"


def load_hdf5(name):
    with h5py.File(name) as file:
        arrays = [file[key][()].tolist() for key in ("set/rows", "names", "other")]
        return arrays, dict(file.attrs), dict(file["set"].attrs)


def frame(rows):
    return pd.DataFrame({"name": [f"n{x:g}" for x in rows[:, 0]], "v": list(rows)})


def as_bytes(name):
    return Path(name).read_bytes()


def lines(rows, separator):
    return "".join(f"w{x:g}{separator}{x:.2f}{separator}{y:g}\n" for x, y in rows)


VECTOR_FILES = {
    "npy": (lambda name, rows: np.save(name, rows.astype(">i2")), as_bytes),
    "fvecs": (lambda name, rows: np.insert(rows.view("i4"), 0, 2, 1).tofile(name), as_bytes),
    "fbin": (
        lambda name, rows: np.r_[np.int32(rows.shape), rows.view("i4").flat].tofile(name),
        as_bytes,
    ),
    "npz": (
        lambda name, rows: np.savez(name, rows=rows, names=rows[:, 0].astype(str), other=[1, 2]),
        lambda name: {key: (a.dtype, a.tolist()) for key, a in np.load(name).items()},
    ),
    "safetensors": (
        lambda name, rows: save_file({"rows": rows.copy(), "n": rows[:, 0].astype(int)}, name),
        lambda name: {key: (a.dtype, a.tolist()) for key, a in load_file(name).items()},
    ),
    "h5": (save_hdf5, load_hdf5),
    "parquet": (lambda name, rows: frame(rows).to_parquet(name), pq.read_table),
    "jsonl": (lambda name, rows: frame(rows).to_json(name, orient="records", lines=True), as_bytes),
    "csv": (
        lambda name, rows: Path(name).write_text("Title\n\nw;x;y\n" + lines(rows, ";")),
        as_bytes,
    ),
    "vec": (
        lambda name, rows: Path(name).write_text(f"{len(rows)} 2\n" + lines(rows, " ")),
        as_bytes,
    ),
}


@pytest.mark.parametrize("ending", VECTOR_FILES)
def test_a_file_of_vectors_keeps_its_format(ending, cli):
    save, load = VECTOR_FILES[ending]
    save(f"a.{ending}", CHAIN)
    save(f"expected.{ending}", CHAIN[::2])
    cli(f"dedupe a.{ending} --radius 1 -o out.{ending} --dropped d.csv")
    assert load(f"out.{ending}") == load(f"expected.{ending}")
    dropped = pd.read_csv("d.csv")[["row", "duplicate_of", "distance"]]
    assert_array_equal(dropped, [[1, 0, 1], [3, 2, 1]])


@pytest.mark.parametrize(
    ("prefix", "options", "tests"), [("", "", 4), ("", "--carry n", 5), ("x_", "--key x_train", 5)]
)
def test_a_training_sets_labels_go_with_it_and_its_test_set_stays(prefix, options, tests, cli):
    train = {f"{prefix}train": CHAIN, "y_train": np.arange(5)}
    if not prefix:
        train["n"] = np.arange(5)
    test = {f"{prefix}test": CHAIN[:tests], "y_test": np.arange(tests), "neighbors": CHAIN[:tests]}
    np.savez("a.npz", **train, **test)
    cli(f"dedupe a.npz {options} --radius 1 -o out.npz")
    np.testing.assert_equal(dict(np.load("out.npz")), {k: a[::2] for k, a in train.items()} | test)


def test_rows_near_a_test_set_go_first(cli):
    Path("shards").mkdir()
    np.save("shards/0.npy", CHAIN[:2])
    np.save("shards/1.npy", CHAIN[2:])
    np.save("far.npy", [[-1, 7]])
    np.save("near.npy", [[9, 9], [-0.5, 7]])
    cli("dedupe shards --radius 1 --against far.npy --against near.npy -o out.npy --dropped d.csv")
    assert_array_equal(np.load("out.npy"), CHAIN[1::2], strict=True)
    assert Path("d.csv").read_text().split() == [
        "row,duplicate_of,duplicate_file,distance",
        *("0,1,near.npy,0.5", "2,1,shards,1.0", "4,3,shards,1.0"),
    ]
    assert "dropping 0 near far.npy and 1 near near.npy and 2 duplicates" in cli.err
    assert "is an input" in cli.error("dedupe shards --radius 1 -o shards/1.npy")


def test_without_a_radius_several_are_shown(cli, folder):
    Path("a.txt").write_text("one\x1b[2J\ntwo and three\none\x1b[2J\n")
    shown = cli(f"dedupe a.txt --model {folder}")
    assert [cell.strip() for cell in shown.splitlines()[3].split("|")[1:-1]] == ["0", "1", "33.3%"]
    assert "row 2: one\\x1b[2J\n           row 0: one\\x1b[2J" in shown
    np.save("a.npy", CHAIN)
    table = [line.split("|")[1:3] for line in cli("dedupe a.npy").splitlines()[3:5]]
    assert np.array(table, float).tolist() == [[0, 0], [1, 2]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a.csv --radius 1", "has a column of texts; give --model"),
        ("a.csv --radius 1 --text-column text", "--text-column needs --model"),
        ("a.csv --radius 1 --columns id --model M", "--columns is for a file of vectors"),
        ("a.csv --model M -o out.csv", "-o needs --radius"),
        ("a.csv --model M --radius -1", "zero or more"),
        ("a.csv --model M --radius 1 -o a.csv", "is an input"),
        ("a.csv --model M --radius 1 --against b.csv -o b.csv", "is an input"),
        ("a.csv --model M --radius 1 -o out.csv --dropped ./out.csv", "the same file"),
        ("a.csv --model M --radius 1 -o out.npy", "cannot tell what to write"),
        ("b.csv --model M --radius 1 -o out.jsonl", "line 2, column 1 (by): the text cannot be"),
        ("b.csv --model M --radius 1 --dropped d.csv", "line 2, column 1 (by): the text cannot be"),
        ("a.npy --radius 1 -o out.csv", "a name that ends in .npy"),
        ("a.npy --radius 1 -o out.npy", "a.npy, row 1, column 1: nan"),
    ],
)
def test_refusals_come_before_the_model_is_loaded(line, message, cli):
    Path("a.csv").write_text("id,text\n1,one\n1,two\n")
    Path("b.csv").write_bytes(b"by,text\n\xe9,one\n")
    np.save("a.npy", [[0], [np.nan]])
    assert message in cli.error(f"dedupe {line}")


@pytest.mark.parametrize("ending", ["csv", "jsonl", "parquet"])
def test_a_forgotten_model_does_not_compare_the_labels(ending, cli):
    posts = pd.DataFrame({"label": [1, 1], "body": ["a cat on a mat", "the law of tax"]})
    posts.to_csv("a.csv", index=False)
    posts.to_json("a.jsonl", orient="records", lines=True)
    posts.to_parquet("a.parquet")
    assert "has a column of texts; give --model" in cli.error(f"dedupe a.{ending} --radius 0.1")
    assert "tax" not in cli(f"dedupe a.{ending} --radius 0.1 --columns label")


def test_a_file_that_changes_meanwhile_is_refused(cli, folder, monkeypatch):
    def load(*args, **options):
        Path("a.txt").write_text("one\none\ntwo \n")
        return loaded

    loaded = Embedder.load(folder)
    monkeypatch.setattr(Embedder, "load", load)
    Path("a.txt").write_text("one\ntwo\none\n")
    assert "a.txt changed" in cli.error("dedupe a.txt --model M --radius 0 -o out.txt")
    assert not Path("out.txt").exists()


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", "text;n\r\n=a;07;\r\n", 'text;n;n_;x\r\n=a;07;"\'=b;";-0.5\r\n'),
        ("a.csv", '"text",n\n"a",07', '"text",n,n_,x\n"a",07,"\'=b;",-0.5\n'),
        ("a.jsonl", '{"n":1.10 }', '{"n":1.10, "n_": "=b;", "x": -0.5}\n'),
        ("a.txt", "=a\n", "text,n,x\n'=a,\"'=b;\",-0.5\n"),
    ],
)
def test_rows_take_further_columns(name, content, expected, tmp_path, capsys):
    (tmp_path / name).write_bytes(content.encode())
    with open_rows(tmp_path / name, Dialect()) as rows:
        for path in (None, tmp_path / "out.parquet"):
            with RowDestination(path, rows, {"n": str, "x": float}).writing() as write:
                for batch in rows.batches():
                    write(batch, added=[["=b;"], [-0.5]])
    assert capsys.readouterr().out == expected
    assert pd.read_parquet(path).iloc[0, -2:].tolist() == ["=b;", -0.5]

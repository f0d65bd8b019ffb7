"""The files that embeddings come in: JSON Lines, lists as text, word vectors and shards."""

import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

ROWS = np.random.default_rng(0).integers(-400, 400, (7, 24)) / 8
TOKENS = ["the", '"', ",", "#", "nan", "2010", "'s"]
TEXTS = ["one, two", 'a "b"', "2024-01-31", "[1] see [2]", "five\nlines", "é", "12 kg"]
FRAME = pd.DataFrame({"text": TEXTS, "embedding": ROWS.tolist()})
WORDS = "".join(f"{t} {' '.join(map(str, row))}\n" for t, row in zip(TOKENS, ROWS, strict=True))
LINES = FRAME.to_json(orient="records", lines=True)


def write(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


def written_as(form):
    return FRAME.assign(embedding=list(map(form, ROWS)))


def names(cli, line):
    cli(f"dbscan {line} --eps 1 -o names.parquet")
    return pd.read_parquet("names.parquet")["id"].tolist()


TABLES = {
    "index.csv": FRAME.to_csv(),
    "filtered.csv": FRAME.set_axis([3, 9, 4, 20, 11, 8, 30]).to_csv(),
    "plain.csv": FRAME.to_csv(index=False),
    "empty-column.csv": FRAME.assign(note="").to_csv(),
    "semicolons.csv": FRAME.to_csv(sep=";"),
    "title.csv": "Our texts,\n\n" + FRAME.to_csv(index=False),
    "tabs.tsv": FRAME.to_csv(sep="\t", index=False),
    "arrays.csv": written_as(np.asarray).to_csv(),
    "arrays.tsv": written_as(np.asarray).to_csv(sep="\t", index=False),
    "scalars.csv": written_as(lambda row: list(row.astype(np.float32))).to_csv(),
    "postgres.csv": written_as(lambda row: f"{{{','.join(map(str, row))}}}").to_csv(),
    "a.jsonl": LINES,
    "windows.ndjson": LINES.replace("\n", "\r\n\r\n").encode("utf-16"),
    "a.jsonl.gz": gzip.compress(LINES.encode()),
    "records.json": FRAME.to_json(orient="records"),
    "text.jsonl": written_as(str).to_json(orient="records", lines=True),
    "more.jsonl": FRAME.assign(n=1, odd=[1, "a", {}, [], None, 2.5, True]).to_json(
        orient="records", lines=True
    ),
    "text.parquet": written_as(lambda row: str(row.tolist())).to_parquet(),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_column_of_lists_gives_the_rows(name, cli):
    write(name, TABLES[name])
    assert_array_equal(cli.rows(name), ROWS)
    assert names(cli, f"{name} --id-column text") == TEXTS


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", FRAME.to_csv(index=False, header=False)),
        ("a.txt", "".join(f"{row}\n" for row in ROWS.tolist())),
        ("a.jsonl", "".join(f"{row}\n" for row in ROWS.tolist())),
        ("a.jsonl", pd.DataFrame(ROWS).to_json(orient="records", lines=True)),
    ],
)
def test_no_row_is_taken_for_titles(name, content, cli):
    write(name, content)
    assert_array_equal(cli.rows(name), ROWS)


def test_lists_as_text_beside_numbers_are_used_when_asked_for(cli):
    FRAME.assign(year=range(7)).to_csv("a.csv")
    assert cli.rows("a.csv").shape == (7, 1)
    assert "pass --columns embedding" in cli.err
    assert_array_equal(cli.rows("a.csv --columns embedding"), ROWS)
    assert_array_equal(cli.rows("a.csv --id-column year"), ROWS)
    assert_array_equal(cli.rows("a.csv --columns year,embedding"), np.c_[range(7), ROWS])


@pytest.mark.parametrize(
    ("cell", "fault"),
    [
        ("", "the cell is empty"),
        ("[]", "the list is empty"),
        ("[1, 2]", "the list is not of 24 values"),
        ("[1, 2", "the list '[1, 2' is cut off"),
        ("[1, nan]", "'nan' is not a number"),
        ("[1,,2]", "the cell is empty"),
        ("[0,5, 1,5]", "'0,5' is not a number"),
        ("[1. 2. ... 9.]", "NumPy wrote ..."),
    ],
)
def test_a_fault_in_a_list_is_blamed_on_its_column(cell, fault, cli):
    frame = written_as(lambda row: str(row.tolist()))
    frame.loc[2, "embedding"] = cell
    frame.to_csv("a.csv")
    frame.to_parquet("a.parquet")
    assert f"a.csv, line 4, column 3 (embedding): {fault}" in cli.error("knn a.csv")
    assert f"a.parquet, row 2, column embedding: {fault}" in cli.error("knn a.parquet")


def test_tables_that_do_not_show_their_vectors(cli):
    FRAME.assign(other=FRAME["embedding"]).to_csv("a.csv")
    assert "lists in embedding, other; choose with --columns" in cli.error("knn a.csv")
    FRAME[["text"]][:6].to_csv("a.csv")
    assert "no column of numbers to use" in cli.error("knn a.csv")
    assert "left out column text (text)" in cli.err


@pytest.mark.parametrize("before", [3, 300])
@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ('{"id": 1, "v": [1, 2', ": this is not JSON"),
        ('{"id": 1}', ", column v: the cell is empty"),
        ('{"id": 1, "v": [1]}', ", column v: the list is not of 2 values"),
        ('{"id": 1, "v": 1}', ", column v: the list is not of 2 values"),
        ('{"id": 1, "v": [1, null]}', ", column v: the list has an empty value"),
        ('{"id": 1, "v": [1, NaN]}', ", column v: nan is not a finite number"),
        ('{"id": 1, "v": [1, "a"]}', ", column v: '\"a\"' is not a number"),
        ('{"id": 1, "v": [1, 9007199254740993]}', ", column v: float64 would round"),
        ('{"v": [1, 2]}', ", column id: the name is empty"),
        ('{"id": "\\ud800", "v": [1, 2]}', ", column id: the name cannot be decoded"),
    ],
)
def test_a_fault_in_json_is_named_by_line_and_column(line, fault, before, cli):
    write("a.jsonl", '{"id": 1, "v": [0.5, 1]}\n' * before + line)
    assert f"a.jsonl, line {before + 1}{fault}" in cli.error("knn a.jsonl --id-column id")


def test_whole_numbers_in_json_do_not_round_the_fractions_after_them(cli):
    rows = [[1, 2]] * 300 + [[0.1, 2]]
    write("a.jsonl", "\n".join(map(json.dumps, rows)))
    assert_array_equal(cli.rows("a.jsonl"), rows)


@pytest.mark.parametrize("name", ["a.txt", "a.vec", "a.vec.gz"])
@pytest.mark.parametrize("first", ["", "7 24\n"])
@pytest.mark.parametrize("end", ["\n", " \r\n"])
def test_word_vectors(name, first, end, cli):
    content = (first + WORDS).replace("\n", end).encode()
    write(name, gzip.compress(content) if name.endswith(".gz") else content)
    assert_array_equal(cli.rows(name), ROWS)
    assert names(cli, name) == TOKENS


@pytest.mark.parametrize("token", [". . .", "\u00a0", "a\u2028b", "007"])
def test_unusual_tokens(token, cli):
    write("a.vec", WORDS.replace("nan", token))
    assert names(cli, "a.vec")[4] == token


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("8 24\n" + WORDS, "line 1: it promises 8 rows, and the file has 7"),
        (WORDS + "cut 1 2", "line 8, column 4: the token has 2 numbers, and others 24"),
        (WORDS.replace("nan", "nan 5"), "line 5, column 26: the token has 25 numbers"),
        (WORDS + "x" + " 1" * 23 + " nan", "line 8, column 25: 'nan' is not a number"),
        ("alone\n", "no column of numbers"),
    ],
)
def test_faults_in_word_vectors(content, message, cli):
    write("a.vec", content)
    assert message in cli.error("knn a.vec")


def test_a_table_with_spaces_stays_a_table(cli):
    write("a.txt", '"Ann" 1 2\n"Bo" 3 4\nCy 5 6\n')
    assert list(cli.table("dbscan a.txt --eps 1")) == ["row", "cluster", "core"]
    assert names(cli, "a.txt --id-column 1") == ["Ann", "Bo", "Cy"]


def test_shards_are_read_in_the_order_of_their_numbers(cli):
    for folder in ("tables/a", "tables/.cache", "arrays"):
        Path(folder).mkdir(parents=True)
    frame = FRAME.assign(id=np.arange(7, dtype=np.int32))
    for number, rows in {1: slice(0), 2: slice(3), 9: slice(3, 4), 10: slice(4, 7)}.items():
        frame[rows].iloc[:, :: (-1) ** number].to_parquet(f"tables/a/part-{number}.parquet")
        np.save(f"arrays/{number}.npy", ROWS[rows].astype("f2" if number == 2 else "f4"))
    frame.to_parquet("tables/.cache/part-0.parquet")
    write("tables/_SUCCESS", "")
    assert_array_equal(cli.rows("arrays"), ROWS)
    assert "read 4 files, in the order 1.npy, 2.npy, 9.npy, 10.npy" in cli.err
    assert_array_equal(cli.rows("tables"), ROWS)
    assert names(cli, "tables --id-column id") == list(range(7))
    assert cli.table("dbscan tables --eps 1 --carry text")["text"] == TEXTS


def test_a_faulty_shard_is_named(cli):
    Path("shards").mkdir()
    assert "no Parquet or .npy files" in cli.error("knn shards")
    np.save("shards/a.npy", ROWS)
    np.save("shards/b.npy", ROWS[:, :3])
    assert "shards/b.npy has rows of 3 values, and shards/a.npy 24" in cli.error("knn shards")
    np.save("shards/b.npy", ROWS * np.inf)
    assert "shards/b.npy, row 0, column 1: " in cli.error("knn shards")
    FRAME.to_parquet("shards/c.parquet")
    assert "both Parquet and .npy" in cli.error("knn shards")


def test_a_column_that_only_later_shards_have_is_pointed_out(cli):
    Path("grown").mkdir()
    pd.DataFrame({"a": [1.0]}).to_parquet("grown/1.parquet")
    pd.DataFrame({"a": [2.0], "b": [3.0]}).to_parquet("grown/2.parquet")
    assert_array_equal(cli.rows("grown"), [[1], [2]])
    assert "left out b, which 1.parquet lacks" in cli.err


def test_a_column_given_by_number_is_that_of_the_first_shard(cli):
    Path("shards").mkdir()
    frame = FRAME.assign(token=TOKENS)
    frame[:3].to_parquet("shards/1.parquet")
    frame[3:].iloc[:, ::-1].to_parquet("shards/2.parquet")
    table = cli.table("dbscan shards --eps 1 --id-column 3 --carry 1")
    assert (table["id"], table["text"]) == (TOKENS, TEXTS)


def test_signs_of_missing_shards_are_pointed_out(cli):
    for folder in ("shards", "elsewhere"):
        Path(folder).mkdir()
    np.save("shards/a-00-of-02.npy", ROWS[:3])
    np.save("shards/a-01-of-02.npy", ROWS[3:])
    for name in ("a-00-of-02.npy.crc", "README.md"):
        write(f"shards/{name}", "text")
    assert_array_equal(cli.rows("shards"), ROWS)
    assert "passed over" not in cli.err
    assert "only" not in cli.err

    Path("shards/a-01-of-02.npy").rename("shards/a-01-of-02.npy.part")
    Path("shards/more").symlink_to("../elsewhere")
    assert_array_equal(cli.rows("shards"), ROWS[:3])
    assert "passed over a-01-of-02.npy.part, more (" in cli.err
    assert "only 1 of the 2 files a-*-of-02" in cli.err


@pytest.mark.parametrize("name", ["a.bin", "a.vec", "a.txt", "a.bin.gz"])
def test_binary_word_vectors_are_refused_as_such(name, cli):
    content = b"7 24\n" + b"".join(b"word " + row.astype("<f4").tobytes() + b"\n" for row in ROWS)
    write(name, gzip.compress(content) if name.endswith(".gz") else content)
    assert "save_word2vec_format(binary=False)" in cli.error(f"knn {name}")

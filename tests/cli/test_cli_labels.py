"""Names and carried columns reach the result with their types, and pairs make groups."""

import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

TEXTS = ["a, b", "", 'c "d"', "e\nf"]
FRAME = pd.DataFrame({"id": [5, 6, 7, 8], "text": TEXTS, "year": [1, 9, 3, 4], "x": [0, 1, 5, 7.5]})
OPTIONS = "--id-column id --carry text,year"


@pytest.fixture(autouse=True)
def files(cli):
    FRAME.to_csv("a.csv", index=False)
    FRAME.to_parquet("a.parquet")
    FRAME.to_json("a.jsonl", orient="records", lines=True)
    np.savez("a.npz", x=FRAME[["x"]], id=FRAME["id"], text=TEXTS, year=FRAME["year"])


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.jsonl", "a.npz"])
def test_every_command_carries_columns(name, cli):
    found = cli.table(f"knn {name} -k 1 {OPTIONS}")
    assert " ".join(found) == (
        "query query_id query_text query_year rank "
        "neighbor neighbor_id neighbor_text neighbor_year distance"
    )
    assert (found["query_text"], found["neighbor_year"]) == (TEXTS, list("9143"))
    cli(f"index build {name} {OPTIONS} -o a.index")
    assert cli.table("index search a.index -k 1") == found
    found = cli.table(f"pairs {name} --radius 3 {OPTIONS}")
    assert (found["i_text"], found["j_text"]) == (TEXTS[::2], TEXTS[1::2])
    assert cli.table(f"dbscan {name} --eps 1 {OPTIONS}")["text"] == TEXTS
    cli(f"knn {name} -k 1 {OPTIONS} -o out.npz")
    with np.load("out.npz") as saved:
        assert saved["data_text"].tolist() == saved["query_text"].tolist() == TEXTS


def test_queries_carry_what_they_have_or_what_is_asked(cli):
    Path("q.csv").write_text("x,note,text\n6,n,t\n")
    cli(f"index build a.csv {OPTIONS} -o a.index")
    for line, option in [
        (f"knn a.csv {OPTIONS} -k 1", "--query-"),
        ("index search a.index -k 1", "--"),
    ]:
        found = cli.table(f"{line} q.csv")
        assert (found["query_text"], found["neighbor_text"]) == (["t"], TEXTS[2:3])
        assert "query_year" not in found
        assert cli.table(f"{line} q.csv {option}carry note")["query_note"] == ["n"]


def test_a_carried_title_gives_way_and_never_becomes_a_formula(cli):
    Path("b.csv").write_text("cluster,=a,x\nred,=b,1\nblue,c,2\n")
    found = cli.table("dbscan b.csv --eps 1 --carry cluster =a")
    assert found["cluster"] == ["-1", "-1"]
    assert (found["cluster_"], found["'=a"]) == (["red", "blue"], ["'=b", "c"])


@pytest.mark.parametrize(
    "ids",
    [pa.array([1, 2, 3], kind) for kind in ("int64", "int32", "uint8")]
    + [pa.array([1, 2**63, 2**64 - 1], "uint64"), pa.array(["1", "02", "3"])],
    ids=lambda ids: str(ids.type),
)
def test_ids_keep_their_type(ids, cli):
    pq.write_table(pa.table({"id": ids, "x": [0.0, 1.0, 3.0]}), "b.parquet")
    cli("dbscan b.parquet --eps 1 --id-column id -o out.parquet")
    assert pq.read_table("out.parquet")["id"].chunk(0).equals(ids)
    cli("index build b.parquet --id-column id -o b.index")
    cli("index search b.index -k 1 -o out.parquet")
    assert pq.read_table("out.parquet")["query_id"].chunk(0).equals(ids)
    cli("index search b.index -k 1 -o out.npz")
    with np.load("out.npz") as saved:
        assert saved["ids"].tolist() == ids.to_pylist()


@pytest.mark.parametrize("name", ["a.jsonl", "a.npz"])
def test_whole_numbers_stay_so_in_every_typed_format(name, cli):
    cli(f"dbscan {name} --eps 1 {OPTIONS} -o out.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet").iloc[:, 1:4], FRAME.iloc[:, :3])


def test_carried_columns_of_other_types(cli):
    kept = {"n": [1, None], "ok": [True, False], "day": [datetime.date(2024, 1, 31), None]}
    pq.write_table(pa.table({**kept, "tags": [["a"], []], "x": [0.0, 1.0]}), "b.parquet")
    cli("dbscan b.parquet --eps 1 --carry n,ok,day,tags -o out.parquet")
    assert pq.read_table("out.parquet").to_pydict().items() >= kept.items()
    cli("index build b.parquet --carry n,ok,day,tags -o b.index")
    found = cli.table("index search b.index -k 1")
    cells = [found[f"query_{title}"] for title in ("n", "day", "tags")]
    assert cells == [["1", ""], ["2024-01-31", ""], ['["a"]', "[]"]]


@pytest.mark.parametrize(
    ("metric", "radius"), [("euclidean", 3**0.5), ("euclidean", 0), ("cosine", 0.004)]
)
def test_a_group_is_a_kept_row_and_those_dropped_for_it(metric, radius, cli):
    np.save("b.npy", np.random.default_rng(0).integers(12, size=(150, 3)))
    line = f"pairs b.npy --metric {metric} --radius {radius}"
    cli(f"{line} -o pairs.npz")
    with np.load("pairs.npz") as pairs:
        near = sorted(zip(pairs["j"], pairs["distances"], pairs["i"], strict=True))
    leaders = np.arange(150)
    for row, _, earlier in near:
        if leaders[row] == row and leaders[earlier] == earlier:
            leaders[row] = earlier
    groups = [np.flatnonzero(leaders == row) for row in np.unique(leaders)]
    count, groups = len(groups), [rows for rows in groups if len(rows) > 1]
    expected = [(row, g, row == rows[0]) for g, rows in enumerate(groups) for row in rows]
    found = cli.table(f"{line} --groups")
    assert list(found) == ["row", "group", "keep"]
    assert_array_equal(np.array(list(found.values()), int).T, expected)
    assert f"leaves {count} of the 150 rows" in cli.err


def test_a_chain_of_near_rows_is_not_one_group(cli):
    np.save("b.npy", np.arange(5.0)[:, np.newaxis])
    found = cli.table("pairs b.npy --radius 1 --groups")
    assert found == {"row": list("0123"), "group": list("0011"), "keep": list("1010")}
    assert "leaves 3 of the 5 rows" in cli.err


def test_no_groups(cli):
    cli(f"pairs a.csv --radius 0 --groups {OPTIONS} -o out.parquet")
    assert pq.read_table("out.parquet").shape == (0, 6)
    assert "dot is not one" in cli.error("pairs a.csv --radius 0 --groups --metric dot")

"""``halftile index add`` and ``remove``, and names that pass through Python."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import halftile as ht

TOWNS = 'town,people,x,y\nÅby,10,0,0\n007,20,3,4\n"Cay, N",30,3,5\n'


@pytest.fixture
def towns(cli):
    """A function that lists the index's rows from the origin on, as (number, name, people)."""
    Path("towns.csv").write_text(TOWNS)
    np.save("origin.npy", np.zeros(2))
    cli("index build towns.csv --id-column town --carry people -o a.index")

    def listing():
        found = cli.table("index search a.index origin.npy --radius 99")
        return list(
            zip(found["neighbor"], found["neighbor_id"], found["neighbor_people"], strict=True)
        )

    return listing


def test_added_rows_follow_the_indexs_columns(cli, towns):
    Path("new.csv").write_text("y,people,town,x\n1,40,Dal,0\n")
    cli("index add a.index new.csv")
    assert "Added 1 row. a.index has 4 rows" in cli.err
    assert towns()[:3] == [("0", "Åby", "10"), ("3", "Dal", "40"), ("1", "007", "20")]


def test_a_name_is_replaced_only_on_request(cli, towns):
    Path("new.csv").write_text("town,people,x,y\nÅby,11,9,9\nDal,40,0,1\n")
    assert "already has 'Åby'; pass --replace" in cli.error("index add a.index new.csv")
    assert len(towns()) == 3
    cli("index add a.index new.csv --replace")
    assert [row[1:] for row in towns()] == [
        ("Dal", "40"),
        ("007", "20"),
        ("Cay, N", "30"),
        ("Åby", "11"),
    ]


def test_the_other_rows_keep_their_numbers(cli, towns):
    cli("index remove a.index Åby")
    assert towns() == [("1", "007", "20"), ("2", "Cay, N", "30")]
    own = cli.table("index search a.index -k 1")
    assert (own["query"], own["query_id"], own["neighbor"]) == (
        ["1", "2"],
        ["007", "Cay, N"],
        ["2", "1"],
    )
    cli("index search a.index origin.npy -k 2 -o out.npz")
    with np.load("out.npz") as saved:
        assert saved["indices"].tolist() == [saved["numbers"].tolist()] == [[1, 2]]
        assert saved["ids"].tolist() == ["007", "Cay, N"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_index_is_emptied_and_filled_again(cli, towns, encoding):
    Path("gone.txt").write_bytes("Åby\r\n\r\nCay, N \r\n".encode(encoding))
    cli("index remove a.index --from gone.txt 007")
    assert "a.index has no rows" in cli.error("index search a.index origin.npy")
    cli("index add a.index towns.csv")
    assert towns() == [("3", "Åby", "10"), ("4", "007", "20"), ("5", "Cay, N", "30")]


def test_an_unknown_name(cli, towns):
    assert "has no row named '7'; pass --ignore-missing" in cli.error("index remove a.index Åby 7")
    assert "name the rows to remove" in cli.error("index remove a.index")
    assert len(towns()) == 3
    cli("index remove a.index --ignore-missing Åby 7")
    assert len(towns()) == 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("people,x,y\n1,0,0\n", "a.index has names, so new.csv needs them too"),
        ("town,x,y\nDal,0,0\n", "a.index carries people, but new.csv gives none"),
        ("town,people,x,y\nDal,1,0,nan\n", "'nan' is not a number"),
    ],
)
def test_rows_that_do_not_fit_change_nothing(cli, towns, content, message):
    before = Path("a.index").read_bytes()
    Path("new.csv").write_text(content)
    assert message in cli.error("index add a.index new.csv")
    assert Path("a.index").read_bytes() == before


def test_an_index_without_names_goes_by_its_ids(cli):
    ht.Index(np.float32([[0, 0], [3, 4]]), ids=[-5, 70]).save("a.index")
    Path("new.csv").write_text("x,y\n0.1,0.2\n")
    assert "cannot hold exactly; to round it, pass --round" in cli.error(
        "index add a.index new.csv"
    )
    assert "has no names" in cli.error("index add a.index new.csv --replace")
    cli("index add a.index new.csv --round")
    assert "has no row with the number '0'" in cli.error("index remove a.index 0")
    cli("index remove a.index -5")
    assert cli.table("index search a.index new.csv -k 2")["neighbor"] == ["71", "70"]


def test_names_stay_with_their_ids_through_python(towns):
    before = towns()
    ht.Index.load("a.index").save("a.index")
    assert towns() == before
    index = ht.Index.load("a.index", mmap=True)
    index.remove(1)
    index.upsert([9, 9], ids=0)
    index.add([0, 1])
    pickle.loads(pickle.dumps(index)).save("a.index")
    assert towns() == [("3", "", ""), ("2", "Cay, N", "30"), ("0", "", "")]


def test_a_documents_chunks_replace_those_that_it_had(cli):
    Path("old.csv").write_text("source,text,x\na.md,one,1\nb.md,other,2\na.md,two,3\n")
    Path("new.csv").write_text("source,text,x\na.md,uno,4\na.md,dos,5\na.md,tres,6\n")
    cli("index build old.csv --id-column source --carry text -o a.index")
    assert "already has 'a.md'; pass --replace" in cli.error("index add a.index new.csv")
    cli("index add a.index new.csv --replace")
    assert "Added 3 rows, in place of 2." in cli.err
    cells = ht.Index.load("a.index").metadata()
    assert cells["source"].tolist() == ["b.md", "a.md", "a.md", "a.md"]
    assert cells["text"].tolist() == ["other", "uno", "dos", "tres"]


@pytest.fixture
def typed(cli):
    """A function that lists the rows of an index with typed columns that some options allow."""
    cells = {"lang": ["en", "de", "en", None], "year": [23, 23, 24, 25], "ok": [True, False] * 2}
    frame = pd.DataFrame({**cells, "score": np.float32([0.1, 0.5, 0.5, 0.1]), "x": range(4)})
    frame.to_parquet("a.parquet")
    np.save("origin.npy", np.zeros(1))
    cli("index build a.parquet --carry lang,year,ok,score -o a.index")
    return lambda options: "".join(
        cli.table(f"index search a.index origin.npy {options}")["neighbor"]
    )


def test_where_in_a_search(typed, cli):
    assert typed("--where lang=en") == typed("--where ok=TRUE --radius 9") == "02"
    assert typed("--where year=23 --where year=25 -k 2") == "01"
    assert typed("--where year=23 --where year=24 --where lang=en") == "02"
    assert (typed("--where lang="), typed("--where score=0.1")) == ("3", "03")
    assert cli.table("index search a.index --where year=23")["neighbor"] == ["1", "0", "1", "1"]
    for condition, message in [
        ("lang=fr", "--where allows 0 rows"),
        ("year=soon", "gives 'soon' for year, which holds whole numbers"),
        ("yaer=23", "names 'yaer', but the index's columns are lang, year, ok, score"),
    ]:
        assert message in cli.error(f"index search a.index origin.npy --where {condition}")


def test_where_in_a_removal(typed, cli):
    cli("index remove a.index 0 1 --where lang=en")
    assert typed("-k 3") == "123"
    cli("index remove a.index --where ok=false")
    assert "Removed 2 rows. a.index has 1 row" in cli.err


def test_text_from_a_csv_widens_a_column_of_numbers(typed, cli):
    Path("new.csv").write_text("lang,year,ok,score,x\nfr,soon,True,0.5,9\n")
    cli("index add a.index new.csv")
    cells = ht.Index.load("a.index").metadata()
    assert cells["year"].tolist() == ["23", "23", "24", "25", "soon"]
    assert cells["lang"].tolist() == ["en", "de", "en", None, "fr"]


def test_names_that_mix_integers_and_floats_keep_their_spelling(cli):
    Path("a.jsonl").write_text('{"id": 1, "v": [0]}\n{"id": 1.5, "v": [1]}\n')
    cli("index build a.jsonl --id-column id -o a.index")
    cli("index add a.index a.jsonl --replace")
    assert cli.table("index search a.index -k 1")["query_id"] == ["1", "1.5"]
    cli("index remove a.index 1")
    assert len(ht.Index.load("a.index")) == 1


def test_metadata_from_python_is_carried_and_can_name_the_rows(cli):
    ht.Index([[0.0], [1.0]], metadata={"source": ["a", "b"], "page": [1, None]}).save("a.index")
    pd.DataFrame({"page": [7], "source": ["a"], "x": [5.0]}).to_parquet("new.parquet")
    assert cli.table("index search a.index -k 1")["query_page"] == ["1", ""]
    for options in ("--id-column source", ""):
        cli(f"index add a.index new.parquet --replace {options}")
        found = cli.table("index search a.index -k 1")
        assert (found["query_id"], found["query_page"]) == (["b", "a"], ["", "7"])


def test_added_rows_follow_the_indexs_arrays(cli):
    np.savez("a.npz", rows=[[0.0], [5.0]], town=["Aby", "Bro"], note=["a", "b"])
    np.savez("b.npz", rows=[[9.0]], town=["Cay"], note=["c"])
    Path("c.csv").write_text("note,x,town\nd,7.5,Dal\n")
    cli("index build a.npz --id-column town --carry note -o a.index")
    cli("index add a.index b.npz")
    assert "has no column ''" in cli.error("index add a.index c.csv --id-column=")
    cli("index add a.index c.csv")
    found = cli.table("index search a.index b.npz -k 3")
    assert found["neighbor_id"] == ["Cay", "Dal", "Bro"]
    assert found["neighbor_note"] == ["c", "d", "b"]


def test_integer_names_stay_integers(cli):
    pd.DataFrame({"id": [2**60 + 1, 5], "x": [0.5, 1.5]}).to_parquet("a.parquet")
    pd.DataFrame({"id": [7], "x": [2.5]}).to_parquet("b.parquet")
    cli("index build a.parquet --id-column id -o a.index")
    index = ht.Index.load("a.index")
    index.add([9])
    index.save("a.index")
    cli("index add a.index b.parquet")
    cli("index remove a.index 5")
    cli("index search a.index b.parquet -k 3 -o out.parquet")
    found = pd.read_parquet("out.parquet", dtype_backend="pyarrow")["neighbor_id"]
    assert found.tolist() == [7, 2**60 + 1, pd.NA]


def test_a_file_of_format_1_can_be_changed(cli):
    saved = Path(__file__).parents[1] / "released/saved/named-index-format1.safetensors"
    shutil.copy(saved, "a.index")
    ht.Index.load("a.index").save("a.index")
    cli("index remove a.index 007")
    assert cli.table("index search a.index -k 1")["neighbor_id"] == ["Cay, N", "Åby"]


def test_the_benchmark_finds_no_wrong_answer(bench):
    _, document = bench("index --rows 1000")
    assert {row["suite"] for row in document["results"]} == {"changes", "churn", "filters", "open"}


def test_a_frames_titles_order_a_files_columns(cli):
    Path("swapped.csv").write_text("b,a\n9,0\n")
    ht.Index(pd.DataFrame({"a": [0, 9], "b": [9, 0]})).save("frame.index")
    assert cli.table("index search frame.index swapped.csv -k 1")["neighbor"] == ["0"]
    cli("index add frame.index swapped.csv")
    assert ht.Index.load("frame.index").get(2).tolist() == [0, 9]
    ht.Index(pd.DataFrame([[0, 9], [9, 0]])).save("untitled.index")
    assert cli.table("index search untitled.index swapped.csv -k 1")["neighbor"] == ["1"]


def test_a_files_titles_check_a_frames_columns(cli):
    Path("titled.csv").write_text("name,a,b\nx,0,9\ny,9,0\n")
    cli("index build titled.csv --id-column name -o titled.index")
    index, query = ht.Index.load("titled.index"), pd.DataFrame({"a": [0], "b": [9]})
    assert index.search(query, 1).indices.tolist() == [[0]]
    with pytest.raises(ValueError, match="put them in the data's order"):
        index.search(query[["b", "a"]], 1)

"""An index's metadata, and `where`. `test_index_model` takes both through long histories."""

import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import safetensors
from numpy.testing import assert_array_equal

import halftile as ht
from halftile.search.parts import Part

ROWS = np.arange(4.0)[:, None]
CELLS = {
    "text": ["a", None, "", "é\0"],
    "year": [2**60 + 1, -1, None, 0],
    "score": [0.5, None, -0.0, np.inf],
    "ok": [None, True, False, True],
}


def lists(index, ids=None):
    columns = index.metadata(ids).items()
    return {name: [None if c != c else c for c in cells.tolist()] for name, cells in columns}


def allowed(index, **where):
    return index.search_radius([0], 99, where=where).indices.tolist()


@pytest.mark.parametrize(
    "frame",
    [
        dict,
        pa.table,
        pl.DataFrame,
        lambda cells: pd.DataFrame(cells, [9, 3, 7, 1], dtype=object),
        lambda cells: pd.DataFrame({name: pd.array(column) for name, column in cells.items()}),
        lambda cells: pa.table(cells).to_pandas(types_mapper=pd.ArrowDtype),
        lambda cells: {name: iter(column) for name, column in cells.items()},
    ],
)
def test_columns_from_any_table(frame):
    assert lists(ht.Index(ROWS, metadata=frame(CELLS))) == CELLS


def test_arrays_have_their_columns_types_and_are_copies():
    given = {"a": np.array(list("wxyz")), "b": np.arange(4), "c": np.float32([1, np.nan, 3, 4])}
    index = ht.Index(ROWS, metadata=given | {"d": True, "e": np.ma.masked_equal([1, 2, 1, 3], 1)})
    given["b"][:] = index.metadata()["b"][:] = 9
    cells = index.metadata()
    assert [column.dtype for column in cells.values()] == [object, np.int64, float, bool, object]
    assert_array_equal(cells["c"], [1, np.nan, 3, 4])
    assert (cells["b"].tolist(), cells["e"].tolist()) == ([0, 1, 2, 3], [None, 2, None, 3])
    assert pd.DataFrame(cells).shape == (4, 5)


def test_cells_come_in_the_shape_of_the_ids():
    index = ht.Index(ROWS, ids=[5, 6, 7, 8], metadata={"a": list("wxyz")})
    assert (lists(index, [8, 5, 8]), lists(index, 6)) == ({"a": ["z", "w", "z"]}, {"a": ["x"]})
    found = index.search([[0], [3]], 2).indices
    assert index.metadata(found)["a"].tolist() == [["w", "x"], ["z", "y"]]
    padded = index.search([0], 2, where={"a": "x"}, pad=True).indices
    assert index.metadata(padded)["a"].tolist() == [["x", None]]
    with pytest.raises(KeyError, match="ids has 0, which is not in the index"):
        index.metadata([-1, 0])
    assert ht.Index(ROWS).metadata() == {}


def test_where():
    index = ht.Index(ROWS, metadata=CELLS)
    assert (allowed(index, text=""), allowed(index, text=None)) == ([2], [1])
    assert allowed(index, text={"a", "é\0", "é", None}) == [0, 1, 3]
    assert (allowed(index, year=2**60), allowed(index, year=2**60 + 1)) == ([], [0])
    assert allowed(index, year=[-1.0, 0.5]) == allowed(index, year=range(-5, 0)) == [1]
    assert allowed(index, score=0) == allowed(index, ok=False) == [2]
    assert allowed(index, ok=True, year=np.array([0, 0, 7])) == [3]
    assert (allowed(index, year=[]), allowed(index)) == ([], [0, 1, 2, 3])
    with pytest.raises(ValueError, match="k is 2 but among and where allow only 1 row"):
        index.search([0], 2, among=[0, 1], where={"ok": True})


def test_an_upsert_replaces_the_whole_row():
    index = ht.Index(ROWS[:2], metadata={"text": ["old", "other"]})
    index.upsert([9], ids=0, metadata={"page": 3})
    assert lists(index) == {"text": [None, "other"], "page": [3, None]}
    assert allowed(index, text="old") == []


def test_a_column_gets_its_type_from_its_first_value(tmp_path):
    ht.Index(ROWS[:1], metadata={"a": [np.nan], "b": 1, "c": 0.5}).save(tmp_path / "index")
    index = ht.Index.load(tmp_path / "index")
    assert allowed(index, a="x") == []
    index.add(ROWS[1:3], metadata={"a": "x", "b": [2.0, np.nan], "c": [2, 3]})
    assert lists(index) == {"a": [None, "x", "x"], "b": [1, 2, None], "c": [0.5, 2, 3]}


def test_replacing_a_documents_chunks_is_whole_or_nothing(monkeypatch):
    index = ht.Index(ROWS[:0])
    for source in "ab":
        index.replace(ROWS[:2], where={"source": source}, metadata={"source": source})
    before, new = lists(index), {"where": {"source": "a"}, "metadata": {"source": "a", "n": 1}}
    with pytest.raises(ValueError, match="the id 2 is present already"):
        index.replace(ROWS[:3], ids=[0, 1, 2], **new)
    with pytest.raises(ValueError, match="metadata lacks the column 'source'"):
        index.replace(ROWS[:3], where={"source": "a"})
    with monkeypatch.context() as patch:
        patch.setattr(Part, "segment", lambda *_, **__: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            index.replace(ROWS[:3], **new)
    assert lists(index) == before
    assert index.replace(ROWS[:3], ids=[0, 1, 9], **new).tolist() == [0, 1, 9]
    assert lists(index) == {"source": list("bbaaa"), "n": [None, None, 1, 1, 1]}


def test_any_cell_is_stored(tmp_path):
    cells = CELLS | {"": ["\udc80", "=1", "😀", "\n"], "rows": [None] * 4}
    index = ht.Index(ROWS, metadata=cells)
    index.save(tmp_path / "index")
    assert lists(ht.Index.load(tmp_path / "index", mmap=True)) == cells
    assert lists(pickle.loads(pickle.dumps(index))) == cells
    with safetensors.safe_open(tmp_path / "index", "np") as file:
        assert file.get_tensor("metadata.0.utf8").tobytes() == "aé\0".encode()
        assert file.get_tensor("metadata.0.values").tolist() == [1, 1, 1, 4]
        assert file.get_tensor("metadata.0.present").tolist() == [True, False, True, True]


@pytest.mark.parametrize(
    ("metadata", "error", "message"),
    [
        ([{"text": "a"}] * 2, TypeError, "metadata is a list; it must be a data frame, or a dict"),
        ({0: "a"}, TypeError, "a column named 0"),
        (pd.DataFrame([[1, 2]] * 2, columns=["a", "a"]), ValueError, "two columns named 'a'"),
        ({"a": [1]}, ValueError, r"metadata\['a'\] has 1 cells for 2 rows"),
        ({"a": range(10**12)}, ValueError, "has 1000000000000 cells for 2 rows"),
        ({"a": {1, 2}}, TypeError, "is a set, which has no order"),
        ({"a": np.ones((2, 2))}, ValueError, r"has shape \(2, 2\)"),
        ({"a": [1, "b"]}, TypeError, "mixes int64 and string values"),
        ({"a": [[1], [2]]}, TypeError, "has a value of type list"),
        ({"a": datetime.date(2024, 1, 1)}, TypeError, "has a value of type date"),
        ({"a": np.zeros(2, "M8[ns]")}, TypeError, "has a value of type datetime64"),
        ({"a": np.uint64([1, 2**63])}, ValueError, "9223372036854775808, which int64 cannot hold"),
        ({"a": [0.5, 2**53 + 1]}, ValueError, "9007199254740993, which float64 cannot hold"),
        ({"year": "2024"}, TypeError, "has string values, but the index's column is int64"),
        ({"year": [1, 1.5]}, ValueError, "1.5, which the index's int64 column cannot hold"),
        ({"score": 2**53 + 1}, ValueError, "the index's float64 column cannot hold"),
        ({"ok": 1}, TypeError, "has int64 values, but the index's column is bool"),
    ],
)
def test_bad_metadata_is_named_and_changes_nothing(metadata, error, message):
    index = ht.Index(ROWS, metadata=CELLS)
    for change in (index.add, index.upsert):
        with pytest.raises(error, match=message):
            change(ROWS[:2], ids=[8, 9], metadata=metadata)
    assert lists(index) == CELLS


@pytest.mark.parametrize(
    ("where", "error", "message"),
    [
        ({"yaer": 1}, KeyError, "the column 'yaer', but the index has 'text', 'year'"),
        ({"year": "1"}, TypeError, r"where\['year'\] has string values"),
        ({"year": {"$gt": 1}}, TypeError, "has a value of type dict"),
        ("year > 1", TypeError, "it must be a dict"),
        ({}, ValueError, "say which rows"),
        (None, ValueError, "say which rows"),
    ],
)
def test_a_bad_where_removes_nothing(where, error, message):
    index = ht.Index(ROWS, metadata=CELLS)
    with pytest.raises(error, match=message):
        index.remove(where=where)
    with pytest.raises(error, match=message):
        index.replace(ROWS[:0], where=where)
    assert len(index) == 4

"""Data frames and their columns, as people hold their rows in them."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from samples import normal
from search.oracle import assert_identical

import halftile as ht

ROWS = normal((9, 3))
LISTS = pa.list_(pa.float32())
FRAME = pd.DataFrame(ROWS, columns=list("xyz"))

HOLDERS = {
    "series of arrays": lambda: pd.Series(list(ROWS), index=range(9, 0, -1)),
    "its values": lambda: pd.Series(list(ROWS)).to_numpy(),
    "series of lists": lambda: pd.Series(ROWS.tolist()),
    "frame of one list column": lambda: pd.DataFrame({"embedding": list(ROWS)}),
    "arrow-backed lists": lambda: pd.Series(list(ROWS), dtype=pd.ArrowDtype(LISTS)),
    "nullable frame": FRAME.convert_dtypes,
    "arrow-backed frame": lambda: FRAME.convert_dtypes(dtype_backend="pyarrow"),
    "frame of objects": lambda: FRAME.astype(object),
    "arrow lists": lambda: pa.array([[0], *ROWS.tolist()], pa.large_list(pa.float32()))[1:],
    "arrow fixed lists": lambda: pa.array([[0] * 3, *ROWS.tolist()], pa.list_(pa.float32(), 3))[1:],
    "arrow chunks": lambda: pa.chunked_array([list(ROWS[:4]), list(ROWS[4:])], LISTS),
    "arrow tensors": lambda: pa.FixedShapeTensorArray.from_numpy_ndarray(ROWS),
    "arrow table": lambda: pa.Table.from_pandas(FRAME),
    "polars lists": lambda: pl.Series(ROWS.tolist(), dtype=pl.List(pl.Float32)),
    "polars arrays": lambda: pl.Series(ROWS),
    "polars frame": lambda: pl.DataFrame(ROWS, schema=list("xyz")),
}
CALLS = {
    "knn": lambda data, queries: ht.knn(data, queries, 2),
    "search": lambda data, queries: ht.Index(data).search(queries, 2),
    "search_radius": lambda data, queries: ht.Index(data).search_radius(queries, 2),
    "add": lambda data, rows: ht.Index(data).add(rows),
    "upsert": lambda data, rows: ht.Index(data).upsert(rows, ids=range(9)),
    "pairwise_distances": ht.pairwise_distances,
}


@pytest.mark.parametrize("holder", HOLDERS.values(), ids=HOLDERS)
def test_the_result_is_that_of_the_same_numbers(holder):
    expected = ht.knn(ROWS, ROWS, 3)
    assert_identical(ht.knn(holder(), holder(), 3), expected)
    assert_identical(ht.Index(holder()).search(holder(), 3), expected)
    np.testing.assert_allclose(ht.pairwise_distances(holder()), ht.pairwise_distances(ROWS), 1e-4)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_floats_beside_booleans_and_integers(frame):
    columns = {"x": np.float32([0.5, 2]), "flag": [True, False]}
    assert_identical([ht.Index(frame(columns)).get([0, 1])], [np.float32([[0.5, 1], [2, 0]])])
    assert ht.Index(frame({**columns, "n": [3, 2**53]})).get(1).tolist() == [2, 0, 2**53]
    with pytest.raises(ValueError, match="column 'n' of data has 9007199254740993 in row 1"):
        ht.Index(frame({**columns, "n": [3, 2**53 + 1]}))


def test_one_row_of_a_mixed_frame_is_a_query():
    frame = pd.DataFrame({"x": [0.5, 2], "flag": [True, False]})
    assert ht.Index(frame).search(frame.iloc[1], 1).indices.item() == 1


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_columns_in_another_order_are_refused(call):
    swapped = FRAME[["z", "y", "x"]]
    for other in swapped, swapped.iloc[0], pl.from_pandas(swapped), pa.Table.from_pandas(swapped):
        with pytest.raises(ValueError, match="columns 'z', 'x' where the data has 'x', 'z'"):
            call(FRAME, other)


def test_columns_with_other_names_go_by_position():
    expected = ht.knn(ROWS, ROWS, 2)
    for queries in ROWS, FRAME, FRAME.set_axis(list("abc"), axis=1):
        assert_identical(ht.Index(FRAME).search(queries, 2), expected)


def test_a_saved_index_remembers_its_columns(tmp_path):
    ht.Index(FRAME).save(tmp_path / "index")
    index = pickle.loads(pickle.dumps(ht.Index.load(tmp_path / "index")))
    with pytest.raises(ValueError, match="put them in the data's order"):
        index.search(FRAME[["y", "x", "z"]], 1)


@pytest.mark.parametrize("column", [pd.Series, pl.Series, pa.array])
def test_faults_in_a_column_of_lists(column):
    with pytest.raises(ValueError, match="data has 1 values in row 2, but 2 in row 0"):
        ht.Index(column([[1.0, 2.0], [3.0, 4.0], [5.0]]))
    with pytest.raises(ValueError, match=r"data has (a missing value|no array) in row 1"):
        ht.Index(column([[1.0, 2.0], None]))
    with pytest.raises(ValueError, match=r"data has (a missing value|NaN) in row 1"):
        ht.Index(column([[1.0, 2.0], [3.0, None]]))


@pytest.mark.parametrize(
    ("other", "error", "message"),
    [
        (pd.array([1, None], "Int64"), ValueError, "has a missing value in row 1"),
        (pd.array([True, None], "bool[pyarrow]"), ValueError, "has a missing value in row 1"),
        (["1", "2"], TypeError, "does not hold numbers; leave it out"),
        (pd.to_datetime(["2020", "2021"]), TypeError, "does not hold numbers"),
        ([[1, 2], [3, 4]], TypeError, "holds arrays, beside other columns; pass it alone"),
    ],
)
def test_a_column_that_cannot_serve_is_named(other, error, message):
    with pytest.raises(error, match=f"column 'other' of data {message}"):
        ht.Index(pd.DataFrame({"x": [0.5, 1.5], "other": other}))

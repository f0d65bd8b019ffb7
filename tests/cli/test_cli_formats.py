"""The binary formats: each gives the values that were saved, or a refusal that names the file."""

import io
import pickle
import sys
import zipfile
from decimal import Decimal
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file

import halftile as ht
from halftile import system
from halftile.io.errors import CommandError
from halftile.io.readers import parquet, read_vectors
from halftile.io.readers.vectors import Request

ROWS = np.random.default_rng(0).integers(0, 100, (6, 3)).astype(np.float32)
NAMES = ["007", "é", "c", "d", "e", "f"]


def save_vecs(path, rows):
    counts = np.full((len(rows), 1), rows.shape[1], "<i4")
    Path(path).write_bytes(np.hstack([counts.view(np.uint8), rows.view(np.uint8)]).tobytes())


def save_bin(path, rows):
    Path(path).write_bytes(np.array(rows.shape, "<u4").tobytes() + rows.tobytes())


def save_hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


def save_parquet(path, **columns):
    pq.write_table(pa.table(columns), path, row_group_size=4)


SAVERS = {
    "a.npy": lambda path: np.save(path, ROWS),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(ROWS)),
    "big-endian.npy": lambda path: np.save(path, ROWS.astype(">f4")),
    "int64.npy": lambda path: np.save(path, ROWS.astype(np.int64)),
    "bf16.npy": lambda path: np.save(path, ROWS.astype(ht.bfloat16)),
    "a.npz": lambda path: np.savez(path, x=ROWS, labels=np.arange(6)),
    "bf16.npz": lambda path: np.savez_compressed(path, ROWS.astype(ht.bfloat16)),
    "a.safetensors": lambda path: save_file({"bias": np.ones(3), "w": ROWS}, path),
    "bf16.safetensors": lambda path: save_file({"w": ROWS.astype(ht.bfloat16)}, path),
    "a.fvecs": lambda path: save_vecs(path, ROWS),
    "a.bvecs": lambda path: save_vecs(path, ROWS.astype(np.uint8)),
    "a.ivecs": lambda path: save_vecs(path, ROWS.astype(np.int32)),
    "a.fbin": lambda path: save_bin(path, ROWS),
    "a.u8bin": lambda path: save_bin(path, ROWS.astype(np.uint8)),
    "a.i8bin": lambda path: save_bin(path, ROWS.astype(np.int8)),
    "a.hdf5": lambda path: save_hdf5(path, train=ROWS, test=ROWS[:2], neighbors=np.ones((2, 4))),
    "nested.H5": lambda path: save_hdf5(path, **{"group/x": ROWS}),
    "columns.parquet": lambda path: pd.DataFrame(
        ROWS, list(range(9, 3, -1)), list("xyz")
    ).to_parquet(path),
    "dotted.parquet": lambda path: save_parquet(
        path,
        **{
            "a.b": ROWS[:, 0],
            "a": ROWS[:, 1].astype(int),
            "c": list(map(Decimal, ROWS[:, 2].tolist())),
        },
    ),
    "lists.parquet": lambda path: save_parquet(path, name=NAMES, year=range(6), v=list(ROWS)),
    "fixed.parquet": lambda path: save_parquet(
        path, v=pa.FixedSizeListArray.from_arrays(ROWS.astype(np.float16).ravel(), 3)
    ),
}


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(parquet, "_BATCH_ROWS", 4)


@pytest.mark.parametrize("name", SAVERS)
def test_every_format_gives_the_saved_values(name, cli):
    SAVERS[name](name)
    rows = cli.rows(name)
    assert f"{name}: 6 rows of 3 columns" in cli.err
    assert_array_equal(rows.astype(float), ROWS)
    assert (rows.dtype == ht.bfloat16) == name.startswith("bf16")
    np.save("plain.npy", ROWS)
    assert cli(f"knn {name} -k 2") == cli("knn plain.npy -k 2")


@pytest.mark.parametrize("name", ["a.npy", "bf16.npy", "a.safetensors", "a.fvecs", "a.fbin"])
def test_large_formats_are_mapped_and_need_no_memory(name, cli, monkeypatch):
    SAVERS[name](name)
    monkeypatch.setattr(system, "available_memory", lambda: 0)
    owner = read_vectors(Path(name), Request()).rows
    while not isinstance(owner, np.memmap):
        owner = owner.base
    assert Path(owner.filename).name == name


@pytest.mark.parametrize("name", ["a.npz", "a.hdf5", "lists.parquet", "big-endian.npy"])
def test_other_formats_must_fit_in_memory(name, cli, monkeypatch):
    SAVERS[name](name)
    monkeypatch.setattr(system, "available_memory", lambda: 50)
    assert f"{name}" in cli.error(f"knn {name} -k 1")
    assert "of memory" in cli.err


@pytest.mark.parametrize("name", SAVERS)
def test_a_truncated_or_foreign_file_is_refused(name, cli):
    SAVERS[name](name)
    content = Path(name).read_bytes()
    for damaged in (
        content[:-1],
        content[: len(content) // 2 + 1],
        content[:9],
        b"",
        b"x,y\n1,2\n",
    ):
        Path(name).write_bytes(damaged)
        assert name in cli.error(f"knn {name} -k 1")


@pytest.mark.parametrize("name", ["a.npy", "bf16.npz", "a.safetensors", "a.fvecs", "lists.parquet"])
def test_a_changed_byte_is_read_or_refused_but_never_a_crash(name, cli):
    SAVERS[name](name)
    content, rng, refused = Path(name).read_bytes(), np.random.default_rng(0), 0
    for _ in range(100):
        damaged = bytearray(content)
        damaged[rng.integers(len(content))] = rng.integers(256)
        Path(name).write_bytes(damaged)
        try:
            read_vectors(Path(name), Request())
        except CommandError:
            refused += 1
    assert refused > 0


def test_headers_that_promise_more_than_the_file_holds(cli):
    header = io.BytesIO()
    facts = {"descr": "<f4", "fortran_order": False, "shape": (10**12, 128)}
    np.lib.format.write_array_header_1_0(header, facts)
    Path("a.npy").write_bytes(header.getvalue() + bytes(512))
    with zipfile.ZipFile("a.npz", "w") as archive:
        archive.write("a.npy")
    Path("a.fvecs").write_bytes((2**31 - 1).to_bytes(4, "little") + bytes(512))
    for name, chunks in (("a.h5", None), ("chunked.h5", (2, 128))):
        with h5py.File(name, "w") as file:
            dataset = file.create_dataset("x", (10**9, 128), "f4", chunks=chunks)
            if chunks:
                dataset[0] = 1
    Path("a.fbin").write_bytes(b"\xff" * 512)
    assert "a.npy is truncated" in cli.error("knn a.npy")
    for name in ("a.npz", "a.fvecs", "a.fbin", "a.h5", "chunked.h5"):
        assert " promises " in cli.error(f"knn {name}")


def test_a_second_array_in_a_npy_file_is_not_dropped(cli):
    with open("a.npy", "wb") as file:
        np.save(file, ROWS)
        np.save(file, ROWS)
    assert "more than one array" in cli.error("knn a.npy")


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_no_pickle_is_loaded(cli):
    objects = np.array([[Trap()]])
    np.save("a.npy", objects)
    np.savez("a.npz", x=objects)
    np.savez("names.npz", x=ROWS, names=objects[0])
    for name in ("a.pkl", "a.pt", "disguised.npy"):
        Path(name).write_bytes(pickle.dumps(Trap()))
    for line in ("a.npy", "a.npz", "names.npz --id-column names", "a.pkl", "a.pt"):
        assert "pickle" in cli.error(f"knn {line}")
    assert "not a .npy file" in cli.error("knn disguised.npy")
    assert "halftile index build" in cli.error("index search a.pkl")
    assert not Path("unpickled").exists()


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.ones(3), "shape (3,)"),
        (np.ones((2, 2, 2)), "shape (2, 2, 2)"),
        (np.ones((0, 3)), "shape (0, 3)"),
        (np.float32(1), "shape ()"),
        (np.ones((2, 2), complex), "complex128"),
        (np.array([["a"]]), "<U1"),
        (np.ones(2, "u1,u1"), "records"),
        (np.array([[1, 2], [3, np.nan]]), "a.npy, row 1, column 2: nan is not a finite number"),
        (np.array([[1], [2**53 + 1]]), "row 1, column 1: float64 would round 9007199254740993"),
    ],
)
def test_arrays_that_are_not_vectors(array, message, cli):
    np.save("a.npy", array)
    assert message in cli.error("knn a.npy -k 1")


def test_a_value_too_large_for_dot_is_blamed_on_its_column(cli):
    Path("a.csv").write_text("name,x,y\na,1,2\nb,3,1e200\n")
    assert "row 1, column y: 1e+200 is too large" in cli.error("knn a.csv -k 1 --metric dot")


def test_rows_of_different_lengths_in_fvecs(cli):
    Path("a.fvecs").write_bytes(np.array([1, 0, 3, 0, 0, 0], "<i4").tobytes())
    assert "row 1: it has 3 values, not 1" in cli.error("knn a.fvecs")


def test_columns_of_an_array(cli):
    np.save("a.npy", ROWS)
    assert_array_equal(cli.rows("a.npy --columns 2-"), ROWS[:, 1:])
    assert_array_equal(cli.rows("a.npy --columns 3,1"), ROWS[:, [2, 0]])
    assert "--id-column does not apply" in cli.error("knn a.npy --id-column 1")


def test_one_of_several_arrays_must_be_chosen(cli):
    np.savez("a.npz", x=ROWS, y=2 * ROWS, names=NAMES)
    assert "'x' (6, 3), 'y' (6, 3), 'names' (6,); choose with --key" in cli.error("knn a.npz")
    assert "no array 'z'" in cli.error("knn a.npz --key z")
    assert "one for each row" in cli.error("knn a.npz --key x --id-column y")
    assert_array_equal(cli.rows("a.npz --key y"), 2 * ROWS)


def test_names_in_every_format_that_has_them(cli):
    np.savez("a.npz", x=ROWS, name=NAMES)
    save_hdf5("a.h5", x=ROWS, name=NAMES)
    SAVERS["lists.parquet"]("a.parquet")
    pd.DataFrame(ROWS, pd.Index(NAMES, name="name"), list("xyz")).to_parquet("indexed.parquet")
    for name in ("a.npz", "a.h5", "a.parquet", "indexed.parquet"):
        assert cli.table(f"dbscan {name} --eps 1 --id-column name")["id"] == NAMES


def test_ann_benchmarks_files_give_train_as_data_and_test_as_queries(cli):
    save_hdf5("a.hdf5", train=ROWS, test=ROWS[[4, 2]], neighbors=np.ones((2, 4)))
    with h5py.File("a.hdf5", "a") as file:
        file.attrs["distance"] = "angular"
    assert cli.table("knn a.hdf5 a.hdf5 -k 1")["neighbor"] == ["4", "2"]
    assert "--metric cosine" in cli.err


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"x": [1.0] * 5 + [None]}, "row 5, column x: the cell is empty"),
        ({"x": [1.0] * 6, "y": [1.0] * 5 + [np.inf]}, "row 5, column y: inf is not a finite"),
        ({"x": [1] * 5 + [2**53 + 1]}, "row 5, column x: the number is beyond 2**53"),
        ({"v": [[1.0, 2.0]] * 5 + [None]}, "row 5, column v: the cell is empty"),
        ({"v": [[1.0, 2.0]] * 4 + [[1.0]]}, "row 4, column v: the list is not of 2 values"),
        ({"v": [[1.0, 2.0], [1.0, None]]}, "row 1, column v: the list has an empty value"),
        ({"u": [[1.0]], "v": [[1.0]]}, "lists in u, v; choose with --columns"),
        ({"x": ["1.5"]}, "no column of numbers to use; left out column x (string)"),
        ({"x": pa.array([], pa.float32())}, "has no rows"),
    ],
)
def test_faults_in_parquet(columns, message, cli):
    save_parquet("a.parquet", **columns)
    assert message in cli.error("knn a.parquet -k 1")


def test_a_missing_package_is_named_with_its_extra(cli, monkeypatch):
    for name in ("a.hdf5", "lists.parquet", "a.npy"):
        SAVERS[name](name)
    for module in ("h5py", "pyarrow.parquet", "matplotlib"):
        monkeypatch.setitem(sys.modules, module, None)
    for line in ("a.hdf5", "lists.parquet", "a.npy -o out.parquet"):
        assert "pip install 'halftile[files]'" in cli.error(f"knn {line}")
    for line in ("dbscan a.npy --plot", "bench knn --plot a.png"):
        assert "pip install 'halftile[plot]'" in cli.error(line)


def test_paths_that_are_not_data(cli):
    Path("a.xlsx").touch()
    Path("a.bin").touch()
    assert "cannot read absent.npy: No such file" in cli.error("knn absent.npy")
    assert "is a folder with no" in cli.error("knn .")
    assert "save the sheet as CSV" in cli.error("knn a.xlsx")
    assert ".npy, .npz" in cli.error("knn a.bin")


@pytest.mark.parametrize("kind", ["tensor", "list_view", "dictionary", "string_view", "json_"])
def test_arrows_other_types_of_list_and_text(kind, cli):
    rows = ROWS.astype("f4")
    texts = pa.array([str(row) for row in rows.tolist()])
    if kind == "tensor":
        column = pa.FixedShapeTensorArray.from_numpy_ndarray(rows)
    elif kind == "dictionary":
        column = texts.dictionary_encode()
    elif int(pa.__version__.partition(".")[0]) < 27:
        pytest.skip("older versions may not write this type to Parquet")
    elif kind == "list_view":
        column = pa.array(rows.tolist(), pa.list_view(pa.float32()))
    else:
        column = texts.cast(getattr(pa, kind)())
    pq.write_table(pa.table({"n": range(len(rows)), "v": column}), "a.parquet")
    is_text = kind not in ("tensor", "list_view")
    assert_array_equal(cli.rows("a.parquet" + " --id-column n" * is_text), ROWS)


@pytest.mark.parametrize(
    ("name", "dtype", "message"),
    [
        ("a.fbin", "f8", "as 64-bit values would take"),
        ("a.fbin", "f2", "as 16-bit values would take"),
        ("a.u8bin", "f4", "as 32-bit values would take; a .u8bin file has two little-endian"),
    ],
)
def test_values_of_another_size_than_the_ending_says(name, dtype, message, cli):
    Path(name).write_bytes(np.array(ROWS.shape, "<u4").tobytes() + ROWS.astype(dtype).tobytes())
    assert message in cli.error(f"knn {name}")


@pytest.mark.parametrize(
    ("saved", "name"),
    [
        ("a.npy", "b"),
        ("a.npy", "b.npz"),
        ("a.npz", "b.npy"),
        ("lists.parquet", "000000_0"),
        ("lists.parquet", "b.csv"),
        ("lists.parquet", "b.parquet.gzip"),
    ],
)
def test_a_misnamed_file_is_told_its_ending(saved, name, cli):
    SAVERS[saved](saved)
    Path(saved).rename(name)
    assert cli.error(f"knn {name}").endswith(f"end its name in {Path(saved).suffix}")


def test_files_that_are_yet_to_be_fetched_or_decompressed(cli):
    Path("shards").mkdir()
    for name in ("a.fbin", "shards/a.parquet"):
        Path(name).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")
        assert f"{name} is a Git LFS pointer" in cli.error(f"knn {name.partition('/')[0]}")
    Path("a.npy.gz").write_bytes(b"\x1f\x8b")
    assert "decompress it" in cli.error("knn a.npy.gz")

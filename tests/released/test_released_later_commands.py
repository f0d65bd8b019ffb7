"""The commands, options and kinds of file that came later."""

import gzip
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import halftile as ht
from halftile.cluster import HDBSCAN, KMeans

ROWS = np.array([[0, 0], [3, 4], [3, 5]], np.float32)


def table(text):
    return [line.split(",") for line in text.split()]


@pytest.fixture(autouse=True)
def towns(command):
    Path("towns.csv").write_text("town,x,y,note\nAby,0,0,a\nBro,3,4,b\nCay,3,5,c\n")


def test_input_formats(command):
    for name, dtype in ("a.fbin", "<f4"), ("a.u8bin", "u1"), ("a.i8bin", "i1"):
        Path(name).write_bytes(np.array([3, 2], "<u4").tobytes() + ROWS.astype(dtype).tobytes())
    lines = "".join(f'{{"embedding": {row}}}\n' for row in ROWS.tolist())
    for name in "a.jsonl", "a.ndjson":
        Path(name).write_text(lines)
    Path("a.jsonl.gz").write_bytes(gzip.compress(lines.encode()))
    Path("a.json").write_text("[0, 0]\n[3, 4]\n[3, 5]\n")
    Path("a.vec").write_text("a 0 0\nb 3 4\nc 3 5\n")
    Path("a.txt").write_text("3 2\na 0 0\nb 3 4\nc 3 5\n")
    Path("a.csv").write_text('v\n"[0, 0]"\n[3 4]\n"{3,5}"\n')
    for folder in "npy", "parquet":
        Path(folder).mkdir()
    for number, part in (2, ROWS[:1]), (10, ROWS[1:]):
        np.save(f"npy/part-{number}.npy", part)
        pq.write_table(pa.table({"v": list(part)}), f"parquet/part-{number}.parquet")
    for name in Path().iterdir():
        assert [row[-1] for row in command(f"knn {name} -k 1")[1:]] == ["5.0", "1.0", "1.0"], name
    assert command("knn a.vec -k 1")[1] == ["0", "a", "1", "1", "b", "5.0"]


def test_carried_columns_and_groups(command):
    header, first, *_ = command("knn towns.csv towns.csv -k 1 --carry note --query-carry town")
    assert {("query_town", "Aby"), ("neighbor_note", "a")} <= set(zip(header, first, strict=True))
    line = "pairs towns.csv --radius 1 --carry note"
    assert command(line) == table("i,i_note,j,j_note,distance 1,b,2,c,1.0")
    assert command(f"{line} --groups") == table("row,note,group,keep 1,b,0,1 2,c,0,0")
    command(f"{line} --groups --id-column town -o a.npz")
    with np.load("a.npz") as saved:
        assert set(saved) == {"rows", "groups", "keep", "ids", "data_note"}


def test_haversine_in_degrees(command):
    Path("a.csv").write_text("lat,lon\n0,10\n0,100\n")
    found = command("knn a.csv -k 1 --metric haversine --degrees")
    assert float(found[1][-1]) == pytest.approx(np.pi / 2)


def test_changing_an_index(command):
    columns = {"town": ["Aby", "Bro", "Cay"], "x": ROWS[:, 0], "y": ROWS[:, 1], "note": list("abc")}
    pq.write_table(pa.table(columns), "a.parquet")
    command("index build a.parquet --id-column town --carry note -o a.index")
    Path("new.csv").write_text("town,x,y,note\nBro,0,0.1,new\nDal,9,9,d\n")
    for refused in "add a.index new.csv --round", "add a.index new.csv --replace":
        command(f"index {refused}", status=1)
    command("index add a.index new.csv --replace --round")
    Path("gone.txt").write_text("Dal\nEke\n")
    command("index remove a.index Cay --from gone.txt", status=1)
    command("index remove a.index Cay --from gone.txt --ignore-missing")
    assert_array_equal(ht.Index.load("a.index").get([0, 3]), np.float32([[0, 0], [0, 0.1]]))
    command("index search a.index -k 1 -o out.npz")
    with np.load("out.npz") as saved:
        found = [saved[name].tolist() for name in ("indices", "numbers", "ids", "data_note")]
    assert found == [[[3], [0]], [0, 3], ["Aby", "Bro"], ["a", "new"]]
    ht.Index(ROWS).save("plain.index")
    command("index remove plain.index 1")
    assert ht.Index.load("plain.index").ids.tolist() == [0, 2]


@pytest.mark.parametrize(
    ("options", "parameters"),
    [
        ("", {}),
        ("--min-cluster-size 3 --min-samples 2", {"min_cluster_size": 3, "min_samples": 2}),
        (
            "--allow-single-cluster --selection leaf",
            {"allow_single_cluster": True, "cluster_selection_method": "leaf"},
        ),
        ("--min-samples 1 --epsilon 0.5", {"min_samples": 1, "cluster_selection_epsilon": 0.5}),
        ("--allow-single-cluster --selection eom", {"allow_single_cluster": True}),
        ("--metric cosine", {"metric": "cosine"}),
    ],
)
def test_hdbscan(command, rows, options, parameters):
    np.save("a.npy", rows[:, :2])
    model = HDBSCAN(copy=True, **parameters).fit(rows[:, :2])
    header, *found = command(f"hdbscan a.npy {options}")
    assert header == ["row", "cluster", "probability"]
    assert_allclose(np.array(found, float).T, [range(60), model.labels_, model.probabilities_])
    command(f"hdbscan a.npy {options} -o a.npz")
    with np.load("a.npz") as saved:
        assert_array_equal([saved["labels"], saved["probabilities"]], np.array(found, float).T[1:])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_kmeans(command, rows, distances, metric):
    np.save("a.npy", x := rows.astype(np.float64))
    if metric == "cosine":
        x /= np.linalg.norm(x, axis=1, keepdims=True)
    header, *found = command(f"kmeans a.npy --metric {metric}")
    assert header == ["row", "cluster", "distance"]
    assert_array_equal([int(row[1]) for row in found], KMeans(random_state=0).fit_predict(x))
    command(f"kmeans a.npy --metric {metric} -k 3 --n-init 4 --max-iter 2 --seed 1 -o a.npz")
    model = KMeans(3, n_init=4, max_iter=2, random_state=1).fit(x)
    with np.load("a.npz") as saved:
        assert_array_equal(saved["labels"], model.labels_)
        assert_allclose(saved["centers"], model.cluster_centers_)
        assert_allclose(saved["distances"], distances(x, saved["centers"]).min(1))


@pytest.mark.parametrize("line", ["hdbscan --min-cluster-size 2", "kmeans -k 2"])
def test_pictures(command, line):
    command(f"{line} towns.csv --plot a.svg")
    assert "<svg" in Path("a.svg").read_text()

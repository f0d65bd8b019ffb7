"""The search commands' answers, their names, their outputs and their limits."""

import errno
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import halftile as ht
from halftile import cli as program
from halftile import system
from halftile.io import writers

# Whole numbers, so that the float64 reference below has no rounding before its square root.
ROWS = np.random.default_rng(0).integers(-9, 10, (40, 3)).astype(float)
QUERIES = np.random.default_rng(1).integers(-9, 10, (7, 3)).astype(float)
NAMES = np.array([f"{n:03}" for n in range(40)])
HALFTILE = [sys.executable, "-m", "halftile"]


def distances(queries):
    return np.sqrt(np.square(queries[:, None] - ROWS).sum(axis=2))


def numbers(cells):
    return np.array(cells, float)


@pytest.fixture(autouse=True)
def files(cli, monkeypatch):
    monkeypatch.setattr(writers, "_BLOCK_ROWS", 16)
    np.save("rows.npy", ROWS)
    np.save("queries.npy", QUERIES)
    pd.DataFrame(ROWS, pd.Index(NAMES, name="name"), list("xyz")).to_csv("rows.csv")
    asked = pd.DataFrame(QUERIES, columns=list("xyz")).assign(name=list("abcdefg"), extra=1)
    asked[["z", "extra", "name", "x", "y"]].to_csv("queries.csv", index=False)


@pytest.mark.parametrize("line", ["rows.npy queries.npy -k 3", "rows.npy -k 3 queries.npy"])
def test_knn(line, cli):
    found = cli.table(f"knn {line}")
    assert list(found) == ["query", "rank", "neighbor", "distance"]
    assert_array_equal(numbers(found["query"]), np.repeat(range(7), 3))
    assert found["rank"] == ["1", "2", "3"] * 7
    nearest = np.argsort(distances(QUERIES), kind="stable")[:, :3]
    assert_array_equal(numbers(found["neighbor"]), nearest.ravel())
    assert_array_equal(numbers(found["distance"]), np.sort(distances(QUERIES))[:, :3].ravel())


def test_knn_without_queries_leaves_each_row_out(cli):
    found = cli.table("knn rows.csv --id-column name -k 1")
    assert found["query_id"] == list(NAMES)
    assert found["neighbor_id"] == list(NAMES[np.argmin(distances(ROWS) + 99 * np.eye(40), axis=1)])


def test_the_metric_and_a_single_query(cli):
    np.save("one.npy", QUERIES[0])
    found = cli.table("knn rows.npy one.npy -k 2 --metric dot")
    assert_array_equal(numbers(found["distance"]), np.sort(ROWS @ QUERIES[0])[:-3:-1])


def test_queries_follow_the_data_by_title_or_by_place(cli):
    expected = cli.table("knn rows.npy queries.npy")["distance"]
    found = cli.table("knn rows.csv queries.csv --id-column name")
    assert "queries.csv: left out column extra" in cli.err
    assert (found["distance"], found["query_id"][::10]) == (expected, list("abcdefg"))
    pd.DataFrame(QUERIES, range(7, 0, -1)).to_csv("bare.csv", header=False)
    found = cli.table("knn rows.csv bare.csv --id-column name")
    assert (found["distance"], found["query_id"][::10]) == (expected, list("7654321"))
    assert cli.table("knn rows.csv queries.npy --id-column name")["distance"] == expected
    line = "knn rows.npy queries.csv --query-columns x,y,z --query-id-column name"
    assert cli.table(line)["distance"] == expected
    both = cli.table("knn rows.npy queries.npy --columns 1,2")
    assert both == cli.table("knn rows.csv queries.csv --columns x,y")


def test_pairs(cli):
    found = cli.table("pairs rows.csv --id-column name --radius 5")
    i, j = np.nonzero(np.triu(distances(ROWS) <= 5, 1))
    assert list(found) == ["i", "i_id", "j", "j_id", "distance"]
    assert (found["i_id"], found["j_id"]) == (list(NAMES[i]), list(NAMES[j]))
    assert_array_equal(numbers(found["distance"]), distances(ROWS)[i, j])
    assert f"Found {len(i)} pairs" in cli.err


def test_dbscan(cli):
    Path("line.csv").write_text("x\n" + "\n".join(map(str, [0, 1, 2, 3, 7, 11, 12, 13, 14, 30])))
    found = cli.table("dbscan line.csv --eps 4 --min-samples 4")
    assert found["cluster"] == [*"000001111", "-1"]
    assert found["core"] == list("1111011110")
    assert "Found 2 clusters, 1 row of noise; the largest cluster has 50% of the rows" in cli.err
    assert "--eps" not in cli.err


@pytest.mark.parametrize(("eps", "advice"), [(99, "a smaller --eps"), (0, "a larger --eps")])
def test_dbscan_says_what_to_try_when_eps_looks_wrong(eps, advice, cli):
    cli(f"dbscan rows.npy --eps {eps}")
    assert advice in cli.err


@pytest.mark.parametrize("name", ["a.index", "a", "a.npy"])
def test_an_index_given_as_data_points_to_its_own_command(name, cli):
    ht.Index(ROWS).save(name)
    assert f"use `halftile index search {name}`" in cli.error(f"knn {name}")


@pytest.mark.parametrize(
    ("earlier", "later"), [("-k 5", "-k 2"), ("--no-header", "--header"), ("-o a.csv", "-o -")]
)
def test_an_option_that_overrides_itself_is_pointed_out(earlier, later, cli):
    expected = cli(f"knn rows.csv --id-column 1 {later} {later}")
    assert "warning" not in cli.err
    assert cli(f"knn rows.csv --id-column 1 {earlier} {later}") == expected
    assert f"warning: {later.split()[0]} overrides an earlier" in cli.err


def test_an_index_keeps_names_columns_and_metric(cli):
    cli("index build rows.csv --id-column name --metric sqeuclidean -o a.index")
    for queries in ("queries.csv", "queries.npy", ""):
        expected = cli(f"knn rows.csv {queries} --id-column name --metric sqeuclidean")
        assert cli(f"index search a.index {queries}") == expected
    for mmap in (False, True):
        found = ht.Index.load("a.index", mmap=mmap).search(QUERIES, 1)
        assert_allclose(found.distances[:, 0], distances(QUERIES).min(axis=1) ** 2, rtol=1e-15)
    assert sorted(Path().glob(".*")) == []


def test_the_librarys_own_index_is_searched_by_radius(cli):
    ht.Index(ROWS).save("a.index")
    found = cli.table("index search a.index queries.npy --radius 4")
    inside = [sorted((d, j) for j, d in enumerate(row) if d <= 4) for row in distances(QUERIES)]
    assert [] in inside
    expected = [(i, r, j, d) for i, row in enumerate(inside) for r, (d, j) in enumerate(row, 1)]
    assert_array_equal(numbers(list(found.values())).T, expected)


def test_a_damaged_index_is_refused(cli):
    cli("index build rows.csv --id-column name -o a.index")
    content = Path("a.index").read_bytes()
    at = content.index(b'"notes":"') + 30
    for damaged in (content[:-1], content[:-1] + b"?", content[:at] + b"AAAA" + content[at + 4 :]):
        Path("b.index").write_bytes(damaged)
        assert "b.index is " in cli.error("index search b.index")


@pytest.mark.parametrize(
    "line", ["knn -k 2", "pairs --radius 5", "pairs --radius 0", "dbscan --eps 6"]
)
def test_csv_tsv_and_parquet_hold_the_same_table(line, cli):
    line += " rows.csv --id-column name"
    printed = cli(line)
    for name in ("out.csv", "out.tsv", "out.PARQUET"):
        assert cli(f"{line} -o {name}") == ""
    assert Path("out.csv").read_text() == printed
    assert Path("out.tsv").read_text() == printed.replace(",", "\t")
    assert pd.read_parquet("out.PARQUET").to_csv(index=False) == printed


def test_npz_holds_the_librarys_arrays(cli):
    cli("knn rows.csv queries.csv --id-column name -k 3 -o out.npz")
    with np.load("out.npz", allow_pickle=False) as saved:
        assert_array_equal(saved["distances"], np.sort(distances(QUERIES))[:, :3])
        assert_array_equal(
            saved["ids"][saved["indices"][:, 0]], NAMES[distances(QUERIES).argmin(1)]
        )
        assert saved["query_ids"].tolist() == list("abcdefg")
    for line, keys in [("pairs --radius 5", "i j distances"), ("dbscan --eps 6", "labels core")]:
        cli(f"{line} rows.npy -o out.npz")
        with np.load("out.npz") as saved:
            assert saved.files == keys.split()


def test_names_stay_text_and_never_become_formulas(cli):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)"]
    plain = ["007", "1e5", "NA", "-5", 'a "b", c', "x;=1", "two\nlines", "日本"]
    pd.DataFrame({"name": formulas + plain, "x": range(12)}).to_csv("t.csv", index=False)
    line = "dbscan t.csv --eps 1 --id-column name"
    assert cli.table(line)["id"] == ["'" + name for name in formulas] + plain
    assert "4 texts as a formula" in cli.err
    assert '"x;=1"' in cli.out
    cli(f"{line} -o out.parquet")
    assert pd.read_parquet("out.parquet")["id"].tolist() == formulas + plain


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("knn rows.npy -k 40", "rows.npy has 40 rows, and each leaves itself out"),
        ("knn rows.npy queries.npy -k 41", "-k is 41, but rows.npy has 40 rows"),
        ("knn rows.npy queries.csv", "queries.csv has 4 columns of numbers, but the data has 3"),
        ("knn queries.csv rows.csv", "rows.csv has no column 'extra'"),
        ("knn rows.npy --query-key a", "none was given"),
        ("pairs rows.npy --radius -1", "zero or more"),
        ("dbscan rows.npy --eps -1", "zero or more"),
        ("dbscan rows.npy -o out.csv", "-o needs --eps"),
        ("dbscan rows.npy --min-samples 99", "too few"),
        ("index search absent.index", "No such file"),
        ("index search rows.npy", "`halftile index build` makes an index"),
        ("index build rows.npy -o -", "name a file"),
    ],
)
def test_requests_that_have_no_answer(line, message, cli):
    assert message in cli.error(line)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("knn rows.csv -o out.xlsx", ".csv, .tsv, .parquet or .npz"),
        ("knn rows.csv -o absent/out.csv", "No such file"),
        ("knn rows.csv -o .", "Is a directory"),
        ("knn rows.csv -o ./rows.csv", "is an input"),
        ("knn rows.npy queries.csv -o queries.csv", "is an input"),
        ("index build rows.npy -o rows.npy", "is an input"),
        ("dbscan rows.csv --eps 1 --plot out.bmp", ".png, .svg or .pdf"),
    ],
)
def test_a_bad_output_is_refused_before_anything_is_read(line, message, refusal):
    assert message in refusal(line)


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.npz", "out.index"])
def test_a_failed_run_leaves_the_old_file(name, cli, monkeypatch):
    def fill_disk(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def interrupt(descriptor):
        raise KeyboardInterrupt

    Path(name).write_text("earlier results")
    before = sorted(Path().iterdir())
    line = f"{'index build' if name == 'out.index' else 'knn'} rows.csv -o {name} --id-column"
    cli.error(f"{line} absent")
    monkeypatch.setattr(os, "fsync", fill_disk)
    assert f"cannot write {name}: " in cli.error(f"{line} name")
    monkeypatch.setattr(os, "fsync", interrupt)
    assert program.main(f"{line} name".split()) == 130
    assert Path(name).read_text() == "earlier results"
    assert sorted(path for path in Path().iterdir() if path.suffix != ".lock") == before


def test_a_replaced_file_keeps_its_mode_and_its_links(cli):
    Path("real.csv").touch(0o640)
    Path("link.csv").symlink_to("real.csv")
    cli("knn rows.npy -o link.csv")
    assert Path("real.csv").read_text() == cli("knn rows.npy -o -")
    assert Path("real.csv").stat().st_mode & 0o777 == 0o640


def test_a_named_pipe_is_written_to_and_not_replaced(cli):
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        cli("knn rows.npy -k 1 -o pipe")
        assert reader.read() == cli("knn rows.npy -k 1")


def test_a_result_too_large_for_memory_is_refused(cli, monkeypatch):
    monkeypatch.setattr(system, "available_memory", lambda: 10**7)
    np.save("many.npy", np.random.default_rng(0).random((3000, 2)))
    cli("index build many.npy -o many.index")
    assert "would need 48.0 MB of memory, and 10.0 MB" in cli.error("knn many.npy -k 1000")
    assert "lower -k" in cli.error("index search many.index -k 1000")
    assert "about 4,500,000 pairs would need 144.0 MB" in cli.error("pairs many.npy --radius 2")
    assert "lower --radius" in cli.error("index search many.index --radius 1")
    assert cli.table("pairs many.npy --radius 0.001")["i"]


def test_progress_goes_to_standard_error(cli):
    quiet = cli("knn queries.csv -k 1")
    ht.set_config(progress=True)
    assert cli("knn queries.csv -k 1") == quiet
    assert "read: 100%" in cli.err
    assert "knn: 100%" in cli.err


@pytest.mark.parametrize(
    "name",
    [
        "",
        "knn",
        "dbscan",
        "pairs",
        "embed",
        "index",
        "index build",
        "index search",
        "bench model",
        "bench plot",
    ],
)
def test_help_has_examples_that_parse(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        program.main([*name.split(), "--help"])
    lines = capsys.readouterr().out.partition("examples:\n")[2].splitlines()
    examples = [shlex.split(line, comments=True) for line in lines if line.startswith("  halftile")]
    assert examples
    for example in examples:
        assert program._parser().parse_args(example[1:]).run


def test_the_library_and_its_commands_leave_the_benchmarks_unloaded():
    script = "import sys, halftile.cli; halftile.cli.main(['knn', 'rows.npy']); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "halftile.cli.search.knn" in loaded
    assert "halftile_bench" not in loaded


def test_the_base_install_reads_standard_input_and_writes_utf8_in_any_locale():
    script = (
        "import sys; sys.modules.update(dict.fromkeys(sys.argv[1:]));"
        "from halftile.cli import main;"
        "lines = ['index build rows.npy -o a', 'index search a', 'pairs rows.npy --radius 1',"
        " 'knn rows.npy -o a.npz', 'dbscan rows.npy', 'dbscan - --eps 1 --id-column 1'];"
        "sys.exit(any(main(line.split()) for line in lines))"
    )
    extras = ["sklearn", "scipy", "torch", "pandas", "pyarrow", "h5py", "matplotlib"]
    output = subprocess.check_output(
        [sys.executable, "-c", script, *extras],
        input="日本,1.5\nb,2.5\n".encode(),
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
    )
    assert output.decode().endswith("0,日本,-1,0\n1,b,-1,0\n")


@pytest.mark.parametrize("stream", ["stdin", "stdout"])
def test_a_closed_stream_gets_a_message(stream, capsys, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, stream, None)
        assert program.main(["knn", "-"]) == 1
    assert "is closed" in capsys.readouterr().err


def test_a_closed_pipe_ends_the_command_quietly():
    np.save("many.npy", np.random.default_rng(0).random((5000, 2)))
    pipe = subprocess.PIPE
    with subprocess.Popen([*HALFTILE, "knn", "many.npy"], stdout=pipe, stderr=pipe) as child:
        assert child.stdout.readline() == b"query,rank,neighbor,distance\n"
        child.stdout.close()
        assert child.stderr.read() == b"many.npy: 5,000 rows of 2 columns, float64\n"
    assert child.returncode == 141

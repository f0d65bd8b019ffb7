"""Text tables as people save them give the clean table's values, or an error with the place."""

import gzip
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from halftile.io.readers import delimited

CLEAN = "name,x,y\nAnn,1.5,-2.25\nBo,1200.5,3\nCy,0.125,4\nDi,7,8.5\n"
VALUES = [[1.5, -2.25], [1200.5, 3], [0.125, 4], [7, 8.5]]
HEADER, BODY = CLEAN.split("\n", 1)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
FRAME = pd.read_csv(io.StringIO(CLEAN))

FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned": "  " + CLEAN.replace(",", "   ").replace("\n", " \n  "),
    "spaces around cells": CLEAN.replace(",", " , "),
    "decimal commas": EUROPEAN,
    "decimal commas and tabs": EUROPEAN.replace(";", "\t"),
    "decimal commas in quotes": FRAME.to_csv(index=False, decimal=","),
    "thousands commas": CLEAN.replace("1200.5", '"1,200.5"'),
    "thousands points": EUROPEAN.replace("1200", "1.200"),
    "thousands spaces": EUROPEAN.replace("1200", "1\u00a0200"),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "exponents": CLEAN.replace("1200.5", "1.2005E+03"),
    "all quoted": FRAME.to_csv(index=False, quoting=1),
    "utf-8 mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "utf-16 with no mark": CLEAN.encode("utf-16-le"),
    "utf-32": CLEAN.encode("utf-32"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "doubled line ends": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.strip(),
    "separator line": "sep=;\n" + EUROPEAN,
    "title": "Field survey\n" + CLEAN,
    "title with a comma": "Survey, March 2024\n" + EUROPEAN,
    "titles with as many commas as a row": "A, b, c\nD, e, f\n"
    + EUROPEAN.replace(";3", ";3,0").replace(";4", ";4,0").replace(";7", ";7,0"),
    "title as wide as the table": "Survey, north, south\n\n" + CLEAN,
    "padded title": "Survey,,\n,,\n" + CLEAN,
    "details": "Exported,2024\nRows,4,\n" + CLEAN,
    "group titles": "Who,Where,\n" + CLEAN,
    "comments": "# a note\n" * 12 + "# made, by, us\n" + CLEAN,
    "commented header": "# " + CLEAN,
    "empty rows": "\n\n" + CLEAN.replace("Bo", "\n  \n,,\nBo") + ",,\n\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "an empty first column": "," + CLEAN.replace("\n", "\n,"),
    "pandas index": FRAME.to_csv(),
    "pandas index, saved twice": pd.read_csv(io.StringIO(FRAME.to_csv())).to_csv(),
    "pandas index, moved last": FRAME.assign(**{"": range(4)}).to_csv(index=False),
    "R row names": FRAME.set_axis(range(1, 5)).to_csv(sep=" ", index_label=False),
    "a column of text": FRAME.assign(note='says "a; b",\nthen 2').to_csv(index=False),
    "undecodable text that is unused": FRAME.assign(note="é").to_csv().encode("cp1252"),
    "titles in another case": CLEAN.replace("name", " NAME "),
    "a title that means missing": CLEAN.replace(",y", ",Na"),
}


def write(content, name="t.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_as_the_clean_one(form, cli):
    write(FORMS[form])
    assert_array_equal(cli.rows("t.csv"), VALUES)
    assert "t.csv: 4 rows of 2 columns, float64: x, " in cli.err
    found = cli.table("dbscan t.csv --eps 1 --id-column name")
    assert found["id"] == ["Ann", "Bo", "Cy", "Di"]


@pytest.mark.parametrize(
    "content",
    [
        BODY,
        EUROPEAN.split("\n", 1)[1],
        "Field survey\n\n" + BODY,
        "# a note\n" + BODY,
        BODY.replace("Ann", "#1"),
        FRAME[["x", "y"]].to_csv(index=False, header=False, sep=";", decimal=","),
        FRAME[["x", "y"]].to_csv(index=False, header=False, sep=" "),
    ],
)
def test_no_header(content, cli):
    write(content)
    assert_array_equal(cli.rows("t.csv"), VALUES)
    assert "no header" in cli.err


@pytest.mark.parametrize("separator", ";\t|")
def test_a_titles_commas_do_not_split_decimal_commas(separator, cli):
    write("Survey, north, south\n\n" + f"1,5{separator}2,25\n" * 3)
    assert_array_equal(cli.rows("t.csv"), [[1.5, 2.25]] * 3)


@pytest.mark.parametrize("index", [None, ["a", "b"]])
def test_a_pandas_series(index, cli):
    pd.Series([1.5, 2], index).to_csv("t.csv")
    assert_array_equal(cli.rows("t.csv"), [[1.5], [2]])


def test_a_header_of_another_width_costs_no_row(cli):
    write("x,y\n1,2,3\n4,5,6\n7,8,9\n")
    assert "line 1, column 3: the header has 2 cells" in cli.error("knn t.csv -k 1 --header")


@pytest.mark.parametrize("label", ["", "Summe"])
def test_a_last_row_that_may_be_totals_is_pointed_out(label, cli):
    write(f"{CLEAN}{label},1209.125,13.25\n")
    assert len(cli.rows("t.csv")) == 5
    assert "line 6 is used, but is the sum" in cli.err


@pytest.mark.parametrize("name", ["q.csv", "q.parquet"])
def test_pandas_index_is_never_a_feature_of_the_queries(name, cli):
    np.save("data.npy", np.eye(3))
    FRAME[["x", "y"]].to_csv("q.csv")
    pd.read_csv("q.csv").to_parquet("q.parquet")
    assert_array_equal(cli.rows(name), VALUES)
    assert "2 columns of numbers, but the data has 3" in cli.error(f"knn data.npy {name} -k 1")


def test_pandas_numbered_titles_are_not_a_row(cli):
    values = np.random.default_rng(0).normal(size=(5, 3))
    pd.DataFrame(values).to_csv("t.csv")
    assert_array_equal(cli.rows("t.csv"), values)


@pytest.mark.parametrize(
    "options", [{}, {"header": "a b c"}, {"header": "a,b,c", "delimiter": ","}]
)
def test_numpy_savetxt_keeps_every_bit(options, cli):
    values = np.random.default_rng(0).normal(size=(5, 3)) * [1, 1e-300, 1e300]
    np.savetxt("t.txt", values, **options)
    assert_array_equal(cli.rows("t.txt"), values)


@pytest.mark.parametrize(
    ("form", "note"),
    [
        ("clean", "left out column name (text)"),
        ("pandas index", "left out column 1 (no title)"),
        ("empty rows", "skipped 3 empty rows, from line 5 on"),
        ("padded title", "skipped lines 1 to 2"),
        ("decimal commas", "read commas as decimal marks"),
        ("thousands points", "'1.200,5' as 1200.5"),
    ],
)
def test_nothing_is_dropped_or_retyped_silently(form, note, cli):
    write(FORMS[form])
    cli.rows("t.csv")
    assert note in cli.err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("0.125", ""), "line 4, column 2 (x): the cell is empty"),
        (CLEAN.replace("1.5,-2.25", ","), "line 2, column 2 (x): the cell is empty"),
        (CLEAN.replace("8.5", "tall"), "line 5, column 3 (y): 'tall' is not a number"),
        (CLEAN.replace("1.5", "NaN"), "line 2, column 2 (x): 'NaN' is not"),
        (CLEAN.replace("1.5", "-inf"), "line 2, column 2 (x): '-inf' is not"),
        (CLEAN.replace("1.5", "#DIV/0!"), "line 2, column 2 (x): '#DIV/0!' is not"),
        (CLEAN.replace("1.5", "1_5"), "line 2, column 2 (x): '1_5' is not"),
        (CLEAN.replace("1.5", "1e999"), "line 2, column 2 (x): '1e999' is too large"),
        (CLEAN.replace("1.5", str(2**53 + 1)), "line 2, column 2 (x): float64 would round"),
        (CLEAN.replace(",3\n", "\n"), "line 3, column 3 (y): the row has 2 cells"),
        (CLEAN.replace("1200.5", "1,200.5"), "line 3, column 4: the row has 4 cells"),
        (CLEAN.replace("Bo", '"Bo'), "line 3: a quotation mark is not closed"),
        (CLEAN.replace("Ann", '"A\nn"').replace("8.5", "?"), "line 6, column 3 (y)"),
        (CLEAN + CLEAN, "line 6, column 2 (x): 'x' is not a number"),
        (CLEAN + "Total,1209.125,13.25\n", "line 6, column 1 (name): this row holds totals"),
        (CLEAN + "Mean,302.3,3.313\n", "line 6, column 1 (name): this row holds means"),
        (
            CLEAN.replace(",", "\t").replace("Bo", '"Bo').replace("Di", 'Di"'),
            "line 3, column 1: a quotation mark joins this row to those down to line 5",
        ),
        (f"{HEADER}\n,cm,kg\n{BODY}", "line 2, column 2: 'cm' is not a number"),
        (EUROPEAN.replace("8,5", "8.5"), "line 5, column 3 (y): '8.5' is not a number where"),
        ("x,y\n1,2\n3,4,5\n", "line 3, column 3: the row has 3 cells"),
        ("x,y\n1 kg,2\n3 kg,4\n", "line 2, column 1 (x): '1 kg' is not a number"),
        ("x,y\n,2\n,4\n", "line 2, column 1 (x): the cell is empty; if the column is not"),
        ("name,x\na,1,5\nb,2,5\n", "line 1, column 3: the row has 2 cells"),
        ("NA,NA\n1,2\n3,4\n", "line 1, column 1: 'NA' is not a number"),
        ("1,oops\n1,2\n3,4\n", "line 1, column 2: 'oops' is not a number"),
        ("1\n1,2\n3,4\n", "line 1, column 2: the row has 1 cell"),
        ("code,x\n007,1\n010,2\n", "line 2, column 1 (code): '007' looks like a name"),
        ("x,größe\n1,2\n".encode("cp1252"), "line 1, column 2: the title cannot be decoded"),
        (b"abc\xff\0\1\2", "line 1: this is not plain text"),
    ],
)
def test_a_fault_is_named_by_file_line_and_column(content, message, cli):
    write(content)
    assert f"t.csv, {message}" in cli.error("knn t.csv -k 1")


@pytest.mark.parametrize(
    ("content", "option", "values"),
    [
        ("x;y\n1,234;2\n5;6\n", "--decimal ,", [[1.234, 2], [5, 6]]),
        ("x;y\n1,234;2\n5;6\n", "--decimal .", [[1234, 2], [5, 6]]),
        ("x;y\n1.234;2\n5;6\n", "--decimal ,", [[1234, 2], [5, 6]]),
        ("x\n1,5\n2,5\n", "--decimal ,", [[1.5], [2.5]]),
        ("Survey\n1,5\n2,5\n", "--skip-lines 1", [[1, 5], [2, 5]]),
        ("a,b\nx,y\n1,5\n2,5\n", "--skip-lines 1", [[1, 5], [2, 5]]),
        ("0,1\n5,6\n7,8\n", "--header", [[5, 6], [7, 8]]),
        ("0,1\n5,6\n7,8\n", "--no-header", [[0, 1], [5, 6], [7, 8]]),
        ("0,1,2\n.5,.5,.5\n", "--header", [[0.5, 0.5, 0.5]]),
        ("0,1,2\n.5,.5,.5\n", "--no-header", [[0, 1, 2], [0.5, 0.5, 0.5]]),
        ("a,2021,2022,2023\nb,.5,.5,.5\n", "--no-header", [[2021, 2022, 2023], [0.5, 0.5, 0.5]]),
        ("0\n1.5\n2.5\n", "--header", [[1.5], [2.5]]),
        ("word,0\na,1.5\nb,2.5\n", "--no-header", [[0], [1.5], [2.5]]),
        ("2023,2024\n5,6\n7,8\n", "--header", [[5, 6], [7, 8]]),
        ("x,450\n5,6\n7,8\n", "--header", [[5, 6], [7, 8]]),
        ("x,größe\n1,2\n".encode("cp1252"), "--encoding cp1252", [[1, 2]]),
    ],
)
def test_an_ambiguous_file_is_refused_with_the_option_that_settles_it(content, option, values, cli):
    write(content)
    message = cli.error("knn t.csv -k 1")
    assert option in message
    assert "t.csv, line " in message
    assert_array_equal(cli.rows(f"t.csv {option}"), values)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no rows"),
        ("\n,,\n", "has no rows"),
        ("x,y\n", "no rows of data"),
        ("a,b\nc,d\n", "no column of numbers"),
        (CLEAN.encode("utf-16")[:-1] + b"\xd8", "is not utf-16 text"),
    ],
)
def test_files_without_a_table(content, message, cli):
    write(content)
    assert message in cli.error("knn t.csv")


def test_what_comes_after_the_first_rows_is_checked_too(cli, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_CELLS", 64)
    start = "x;y;\n" + "1;2;\n" * 500
    write(start + "3,5;4;\n")
    assert_array_equal(cli.rows("t.csv"), [[1, 2]] * 500 + [[3.5, 4]])
    for end, place in [("3;;", "2 (y)"), ("3;4;5", "3"), ("3,500;4;", "1 (x)")]:
        write(start + end)
        assert f"line 502, column {place}:" in cli.error("knn t.csv")


def test_a_missing_value_in_a_single_column_is_reported(cli):
    pd.DataFrame({"x": [1, None, 3]}).to_csv("t.csv", index=False)
    assert_array_equal(cli.rows("t.csv"), [[1], [3]])
    assert "t.csv: skipped 1 empty row, from line 3 on" in cli.err


def test_gzip(cli):
    write(gzip.compress(EUROPEAN.encode("utf-16")), "t.CSV.gz")
    assert_array_equal(cli.rows("t.CSV.gz"), VALUES)
    write(gzip.compress(CLEAN.encode())[:-9], "t.csv.gz")
    assert "cannot decompress t.csv.gz" in cli.error("knn t.csv.gz")


@pytest.mark.parametrize(
    ("picks", "places"),
    [
        ("a_1,b", [0, 2]),
        ("b a_1", [2, 0]),
        ("'A 2'", [1]),
        ("'a_*'", [0, 1]),
        ("2-3", [0, 1]),
        ("3-", [1, 2, 3]),
        ("'c, d'", [3]),
    ],
)
def test_columns_are_picked_by_title_number_range_or_pattern(picks, places, cli):
    write('note,a_1,a_2,b,"c, d"\n,0,1,2,3\nfine,4,5,6,7\n')
    assert_array_equal(cli.rows(f"t.csv --columns {picks}"), np.arange(8).reshape(2, 4)[:, places])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--columns z", "no column 'z'; its columns are name, x, x"),
        ("--columns 0", "numbered 1 to 3"),
        ("--columns 2-4", "numbered 1 to 3"),
        ("--columns x", "columns 2 and 3 are both called 'x'"),
        ("--columns name", "line 2, column 1 (name): 'Ann' is not a number"),
        ("--id-column 1-2", "takes one column"),
        ("--key a", "--key does not apply"),
    ],
)
def test_bad_picks(options, message, cli):
    write(CLEAN.replace("y", "x", 1))
    assert message in cli.error(f"knn t.csv -k 1 {options}")


@pytest.mark.parametrize(("name", "fault"), [(b"", "is empty"), (b"B\xf6", "cannot be decoded")])
def test_bad_names(name, fault, cli):
    write(CLEAN.encode().replace(b"Bo", name))
    assert f"line 3, column 1 (name): the name {fault}" in cli.error("knn t.csv --id-column name")


def test_an_id_that_is_used_as_a_feature_is_pointed_out(cli):
    write("id,x\n1,2\n2,3\n")
    cli("knn t.csv -k 1")
    assert "pass --id-column id" in cli.err

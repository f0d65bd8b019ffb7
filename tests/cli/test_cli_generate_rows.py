"""halftile generate --input."""

import csv
import json
import os
import shlex
import signal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from language_models import write_model
from processes import run_isolated

from halftile.cli import main
from halftile.io.journal import Journal, open_journal
from halftile.models import LanguageModel

TEXTS = [f"row {i}" for i in range(70)]  # more than are at work at once


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def model(folder):
    return LanguageModel.load(folder)


@pytest.fixture
def kept(monkeypatch):
    """The prompts whose answers a command has worked out."""
    prompts, put = [], Journal.put
    monkeypatch.setattr(Journal, "put", lambda j, q, v: put(j, q, v) or prompts.append(q[0]))
    return prompts


def user(text):
    return [{"role": "user", "content": text}]


def json_rows(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def chance(model, prompt, continuation):
    """From the logits, in float64."""
    start, own = model.tokenize(prompt), model.tokenize(continuation)
    logits = model.logits(start + own)[len(start) - 1 : -1].astype(np.float64)
    chances = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    return chances[np.arange(len(own)), own].prod()


def test_choices_get_their_probabilities_and_the_columns_stay_as_they_were(cli, folder, model):
    lines = ["id;a.b;price", '007;"x; {y}";1,50', "=1+1;é;"]
    Path("in.csv").write_text("\r\n".join(lines) + "\r\n", newline="")
    cli(f"generate {folder} --input in.csv --template '{{{{{{a.b}}?' --choices a,ab,c -o out.csv")
    written = Path("out.csv").read_bytes().decode().split("\r\n")
    assert written[0] == lines[0] + ";answer;p_a;p_ab;p_c;error"
    for line, own, text in zip(written[1:], lines[1:], ["x; {y}", "é"], strict=False):
        answer, *probabilities, error = line.removeprefix(own + ";").split(";")
        a, ab, c = (chance(model, user("{" + text + "?"), choice) for choice in ("a", "ab", "c"))
        expected = np.array([a - ab, ab, c]) / (a + c)
        np.testing.assert_allclose(np.array(probabilities, float), expected, rtol=1e-4)
        assert (answer, error) == (["a", "ab", "c"][expected.argmax()], "")
    assert len(written) == 4


def test_a_raw_text_is_followed_by_a_space_and_the_choice(cli, folder, model):
    Path("in.txt").write_text("one\n")
    cli(f"generate {folder} --raw --input in.txt --template '{{text}}: ' --choices a,b -o o.jsonl")
    a, b = chance(model, "one:", " a"), chance(model, "one:", " b")
    assert json_rows("o.jsonl")[0]["p_a"] == pytest.approx(a / (a + b), rel=1e-4)


def test_a_schema_gives_a_typed_column_for_each_property(cli, folder, model):
    properties = {
        "id": {"type": "integer", "minimum": 0, "maximum": 99},
        "kind": {"enum": ["a", "b"]},
        "sure": {"type": ["boolean", "null"]},
        "tags": {"type": "array", "items": {"type": "boolean"}, "maxItems": 2},
    }
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    schema["additionalProperties"] = False
    Path("schema.json").write_text(json.dumps(schema), encoding="utf-8-sig")
    table = pa.table({"id": pa.array([1, None], pa.uint8()), "text": ["one", "two"]})
    pq.write_table(table, "in.parquet")
    cli(f"generate {folder} --input in.parquet --schema schema.json -o out.parquet")
    written = pq.read_table("out.parquet")
    assert written.select(["id", "text"]).equals(table)
    assert written.schema.types[3:7] == [pa.int64(), pa.string(), pa.bool_(), pa.string()]
    for row in written.to_pylist():
        assert row["answer"] == model.generate(user(row["text"]), schema=schema).text
        *cells, tags = (row[title] for title in written.column_names[3:7])
        assert [*cells, json.loads(tags)] == list(json.loads(row["answer"]).values())


def test_what_the_model_says_is_never_a_formula(cli, folder):
    Path("in.csv").write_text("text\none\n")
    for name in ("out.csv", "out.jsonl"):
        cli(f"generate {folder} --input in.csv --regex '=1[+]1' -o {name}")
    assert next(csv.DictReader(Path("out.csv").read_text().splitlines()))["answer"] == "'=1+1"
    assert json_rows("out.jsonl") == [{"text": "one", "answer": "=1+1", "error": None}]


@pytest.mark.parametrize("task", ["--choices a,b", "--regex '[ab]'"])
def test_a_row_that_does_not_fit_is_marked_and_the_others_are_answered(cli, folder, task):
    Path("in.txt").write_text(f"one\n{'a' * 800}\ntwo\n")
    cli(f"generate {folder} --input in.txt {task} -o out.jsonl")
    first, long, last = json_rows("out.jsonl")
    assert {first["answer"], last["answer"]} <= {"a", "b"}
    assert (long["answer"], "context holds 700" in long["error"]) == (None, True)
    assert "1 row without a whole answer" in cli.err


def test_an_answer_that_is_cut_off_is_marked(cli, folder):
    Path("in.txt").write_text("one\n")
    schema = """'{"type": "object", "properties": {"long name": {}}, "required": ["long name"]}'"""
    cli(f"generate {folder} --input in.txt --schema {schema} -n 3 -o out.jsonl")
    (row,) = json_rows("out.jsonl")
    assert (row["long name"], row["error"]) == (None, "cut off after 3 tokens")


def die_after_twenty_rows(line):
    put, count = Journal.put, iter(range(19))

    def put_and_die(*args):
        put(*args)
        if next(count, None) is None:
            os.kill(os.getpid(), signal.SIGKILL)

    Journal.put = put_and_die
    main(shlex.split(line))


def test_a_command_that_was_killed_goes_on_where_it_stopped(cli, folder, model, kept):
    Path("in.txt").write_text("\n".join(TEXTS))
    Path("out.jsonl").write_text("old")
    line = f"generate {folder} --input in.txt -n 5 --temperature 1 --seed 2 -o out.jsonl"
    with pytest.raises(AssertionError, match="exit status -9"):
        run_isolated(die_after_twenty_rows, line)
    assert Path("out.jsonl").read_text() == "old"
    cli(line)
    assert len(kept) == len(TEXTS) - 20
    expected = model.generate_batch(map(user, TEXTS), max_new_tokens=5, temperature=1, seed=2)
    assert [row["answer"] for row in json_rows("out.jsonl")] == [e.text for e in expected]
    assert sorted(os.listdir()) == ["in.txt", "out.jsonl"]


@pytest.mark.parametrize(
    ("change", "again"), [("", 1), ("--system Shh", 4), ("--dtype float32 --quantize int8", 4)]
)
def test_only_answers_that_still_hold_are_reused(cli, folder, kept, monkeypatch, change, again):
    def interrupt(*_):
        raise KeyboardInterrupt

    Path("in.txt").write_text("one\ntwo\nthree\n")
    line = f"generate {folder} --input in.txt --choices a,b -o out.csv"
    with monkeypatch.context() as patch:
        patch.setattr("halftile.io.row_writers.RowDestination.writing", interrupt)
        assert main(line.split()) == 130
    Path("in.txt").write_text("zero\none\ntwo\nthree\n")
    cli(f"{line} {change}")
    assert len(kept) == 3 + again


def test_equal_rows_are_sampled_apart_without_a_seed(cli, folder):
    Path("in.txt").write_text("one\none\n")
    cli(f"generate {folder} --input in.txt --temperature 9 --regex '[a-z]{{20}}' -o out.jsonl")
    first, second = json_rows("out.jsonl")
    assert first != second


def test_it_shows_its_progress(cli, folder, monkeypatch):
    monkeypatch.setenv("HALFTILE_PROGRESS", "on")
    Path("in.txt").write_text("one\n")
    assert cli.table(f"generate {folder} --input in.txt --regex a")["answer"] == ["a"]
    assert "100%" in cli.err


def test_two_commands_do_not_share_an_output(cli, folder):
    Path("in.txt").write_text("one\n")
    with open_journal(Path("out.csv"), None):
        assert "another command" in cli.error(f"generate {folder} --input in.txt -o out.csv")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("--input in.csv --template '{body}'", "body"),
        ("--input in.csv --template 'Label this'", "names no column"),
        ("--input in.csv --template '{text} }'", "lone brace"),
        ("--input in.csv -o in.csv", "is an input"),
        ("--input in.csv --choices a,b --temperature 1", "are scored"),
        ("--input in.csv --regex a --stop b -o out.csv", "stop"),
        ("Hello --input in.csv", "--template"),
        ("Hello -o out.csv", "need --input"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(cli, folder, args, message):
    Path("in.csv").write_text("id,text\n1,one\n")
    assert message in cli.error(f"generate {folder} {args}")
    assert os.listdir() == ["in.csv"]

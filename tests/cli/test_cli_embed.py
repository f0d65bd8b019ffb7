"""``halftile embed`` gives the vectors of exactly the file's texts, or names the line at fault."""

import csv
import gzip
import json
import os
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from embedders import write_embedder
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file, save_file

import halftile as ht
from halftile.models import Embedder, text_reader

TEXTS = ["one, two; three", 'and "three"', "", "2024", "text", "é one"]
FRAME = pd.DataFrame({"id": range(10, 16), "text": TEXTS})
CSV, LINES = FRAME.to_csv(index=False), "\n".join(TEXTS) + "\n"
JSON = FRAME.to_json(orient="records", lines=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_embedder(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def model(folder):
    return Embedder.load(folder)


@pytest.fixture
def embed(cli, folder):
    """Write a file, and return the command that embeds it."""

    def line(name, content, options="-o out.npy"):
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return f"embed {name} --model {folder} {options}"

    return line


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.txt", LINES, ""),
        ("a.txt", (LINES + "\n \n").replace("\n", "\r\n").encode("utf-16"), ""),
        ("a.txt", LINES.encode("cp1252"), "--encoding cp1252"),
        ("a.txt.gz", gzip.compress(LINES.encode()), ""),
        ("a.txt", FRAME.to_csv(sep="\t"), "--text-column text"),
        ("a.csv", CSV, ""),
        ("a.csv", FRAME.to_csv(sep=";"), ""),
        ("a.csv", "Our posts,\n# a note, here\n" + CSV.replace("id,text", "ID, Text"), ""),
        ("a.csv", CSV.replace("\n", ",\n\n"), ""),
        ("a.csv", CSV.replace("id,text", "id,body"), "--text-column body"),
        ("a.csv", CSV, "--text-column 2 --header"),
        ("a.csv", FRAME.to_csv(sep="|", header=False), "--text-column 3 --no-header"),
        ("a.tsv", FRAME.to_csv(sep="\t", index=False), ""),
        ("a.jsonl", JSON, ""),
        ("a.json", FRAME.to_json(orient="records", indent=2), ""),
        ("a.json", json.dumps(TEXTS), ""),
        ("a.jsonl", "\n".join(map(json.dumps, TEXTS)), ""),
        ("a.parquet", FRAME.to_parquet(), ""),
        ("a.parquet", pd.DataFrame({"body": TEXTS}, dtype="category").to_parquet(), ""),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)
def test_every_form_gives_the_texts_vectors(name, content, options, cli, embed, model):
    cli(embed(name, content, f"{options} -o out.npy"))
    assert_array_equal(np.load("out.npy"), model.encode(TEXTS), strict=True)
    assert f"{name}: 6 texts" in cli.err
    assert "1 of them empty" in cli.err


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.tsv", "a.jsonl", "a.parquet"])
def test_texts_keep_their_outer_spaces(name, cli, embed):
    frame = pd.DataFrame({"id": list("abcd"), "text": ["  one", " ", "two \t", "\xa0three\xa0"]})
    padded = frame.assign(id=frame["id"] + " ")
    content = {
        "a.txt": "\r\n".join(frame["text"]),
        "a.csv": padded.to_csv(index=False, quoting=csv.QUOTE_ALL),
        "a.tsv": padded.to_csv(index=False, quoting=csv.QUOTE_ALL, sep="\t"),
        "a.jsonl": frame.to_json(orient="records", lines=True),
        "a.parquet": frame.to_parquet(),
    }[name]
    cli(embed(name, content, "-o out.parquet" + " --id-column id" * (name != "a.txt")))
    saved = pd.read_parquet("out.parquet").drop(columns="embedding")
    assert saved.to_dict("list") == frame[saved.columns].to_dict("list")


def test_standard_input(cli, embed, model, monkeypatch):
    line = embed("a.txt", LINES).replace("a.txt", "-", 1)
    with open("a.txt") as piped:
        monkeypatch.setattr(sys, "stdin", piped)
        cli(line)
    assert_array_equal(np.load("out.npy"), model.encode(TEXTS))


def test_the_search_commands_read_the_output_with_its_ids(cli, embed, model):
    frame = pd.concat([FRAME, FRAME[:2].assign(id=[20, 21])], ignore_index=True).assign(year=2024)
    cli(embed("a.parquet", frame.to_parquet(), "--id-column id --carry year -o out.parquet"))
    saved = pd.read_parquet("out.parquet")
    pd.testing.assert_frame_equal(saved.drop(columns="embedding"), frame)
    assert_array_equal(cli.rows("out.parquet"), model.encode(frame["text"]), strict=True)
    found = cli.table("pairs out.parquet --radius 0 --groups --carry text")
    assert (found["id"], found["keep"]) == (["10", "20", "11", "21"], list("1010"))
    assert found["text"][1::2] == TEXTS[:2]
    cli("index build out.parquet -o a.index")
    found = cli.table("index search a.index out.parquet -k 1")
    assert (found["query_id"][-1], found["neighbor_id"][-1]) == ("21", "11")


def test_another_models_vectors_are_refused(cli, embed, folder, tmp_path):
    cli(embed("a.txt", LINES, "-o data.parquet"))
    shutil.copytree(folder, "copy")
    cli("embed a.txt --model copy --quantize int8 --prompt 'and ' -o alike.parquet")
    cli("knn data.parquet alike.parquet -k 1")
    weights = load_file("copy/model.safetensors")
    save_file({name: -values for name, values in weights.items()}, "copy/model.safetensors")
    cli("embed a.txt --model copy -o other.parquet")
    Path("shards").mkdir()
    for name in ("data.parquet", "other.parquet"):
        shutil.copy(name, "shards")
    for line in (
        "knn data.parquet other.parquet -k 1",
        "dedupe data.parquet --against other.parquet",
        "knn shards -k 1",
    ):
        message = cli.error(line)
        assert f"data.parquet was embedded with {folder}, and " in message
        assert f"other.parquet with {tmp_path / 'copy'};" in message
    assert "another version of" in cli.error("knn alike.parquet other.parquet -k 1")
    pd.read_parquet("other.parquet").to_parquet("unrecorded.parquet")
    cli("knn data.parquet unrecorded.parquet -k 1")


def test_an_index_keeps_its_model(cli, embed, folder, model):
    cli(embed("a.csv", CSV, "-o data.parquet"))
    cli("index build data.parquet -o a.index")
    ht.Index.load("a.index").save("a.index")
    found = cli.table("index search a.index --text text --text one --prompt 'é ' -k 6")
    expected = ht.knn(model.encode(TEXTS), model.encode(["text", "one"], prompt="é "), 6)
    assert found["query_text"] == ["text"] * 6 + ["one"] * 6
    assert list(map(float, found["distance"])) == expected.distances.ravel().tolist()

    shutil.copytree(folder, "copy")
    assert cli.table("index search a.index --text 2024 --model copy -k 1")["neighbor"] == ["3"]
    weights = load_file("copy/model.safetensors")
    save_file({name: -values for name, values in weights.items()}, "copy/model.safetensors")
    cli("embed a.csv --model copy -o other.parquet")
    for line in (
        "search {} other.parquet",
        "add {} other.parquet",
        "search {} --text a --model copy",
    ):
        assert f"a.index was embedded with {folder}, and " in cli.error(
            f"index {line.format('a.index')}"
        )


def test_texts_for_an_index_that_records_no_model(cli, folder, model):
    ht.Index(model.encode(TEXTS, truncate_dim=4)).save("a.index")
    line = "index search a.index -k 1 --text 2024"
    assert "does not record its model; name that with --model" in cli.error(line)
    assert "pass --truncate-dim 4" in cli.error(f"{line} --model {folder}")
    assert cli.table(f"{line} --model {folder} --truncate-dim 4")["distance"] == ["0.0"]
    assert "not both" in cli.error(f"{line} queries.npy")
    assert "--prompt is for --text" in cli.error("index search a.index --prompt a")


def test_texts_are_embedded_as_they_are_read(cli, embed, model, monkeypatch):
    read, lead, take = [], [], Embedder._stream

    def stream(self, texts, *options):
        done = 0
        for part in take(self, (read.append(text) or text for text in texts), *options):
            done += len(part.vectors)
            lead.append(len(read) - done)
            yield part

    ht.set_config(threads=1)
    monkeypatch.setattr(text_reader, "BATCH_CHARACTERS", 2000)
    texts = [TEXTS[n % 6] for n in range(2500)]
    lines = (json.dumps({"n": n if n < 2400 else 0.5, "text": t}) for n, t in enumerate(texts))
    expected = model.encode(TEXTS)[np.arange(2500) % 6]
    monkeypatch.setattr(Embedder, "_stream", stream)
    cli(embed("a.jsonl", "\n".join(lines), "--carry n -o out.parquet"))
    assert max(lead) < 300
    saved = pd.read_parquet("out.parquet")
    assert saved["n"].tolist() == [*range(2400), *[0.5] * 100]
    assert_array_equal(np.stack(saved["embedding"]), expected)


def test_the_models_options(cli, embed, folder):
    options = "--quantize int8 --prompt 'and ' --normalize --truncate-dim 8 -o out.npy"
    cli(embed("a.txt", LINES, options))
    model = Embedder.load(folder, quantize="int8")
    expected = model.encode(TEXTS, prompt="and ", normalize=True, truncate_dim=8)
    assert_array_equal(np.load("out.npy"), expected)


def test_progress_and_the_count_of_cut_texts(cli, embed, model, monkeypatch):
    monkeypatch.setattr(text_reader, "BATCH_CHARACTERS", 20)
    ht.set_config(progress=True)
    texts = [*TEXTS, "one " * 999, "two", "and " * 999]
    cli(embed("a.txt", "\n".join(texts)))
    assert_array_equal(np.load("out.npy"), model.encode(texts))
    assert "embed: 100%" in cli.err
    assert f"Cut 2 texts at the model's limit of {model.max_tokens} tokens" in cli.err
    cli(embed("a.txt", "\n".join(texts), "--long-texts average -o out.npy"))
    assert_array_equal(np.load("out.npy"), model.encode(texts, long_texts="average"))
    assert "Cut" not in cli.err


@pytest.mark.parametrize(("name", "content"), [("a.txt", ""), ("a.csv", "text\n"), ("a.jsonl", "")])
def test_no_texts(name, content, cli, embed, model):
    cli(embed(name, content))
    assert np.load("out.npy").shape == (0, model.dimension)
    cli(embed(name, content, "-o out.parquet"))
    assert len(pd.read_parquet("out.parquet")) == 0


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", JSON + '{"text": null}', "line 7, column text: a missing value is not a text"),
        ("a.jsonl", JSON + '{"text": NaN}', "line 7, column text: nan is not a text"),
        ("a.jsonl", JSON + '{"text": 7}', "line 7, column text: 7 is not a text"),
        ("a.jsonl", JSON + '{"text": "\\ud83d"}', "line 7, column text: the text cannot be"),
        ("a.parquet", pd.DataFrame({"text": ["a", None]}).to_parquet(), "row 1, column text: a m"),
        ("a.txt", LINES.encode("cp1252"), "line 6: the text cannot be decoded"),
        ("a.csv", CSV + "16,one, two\n", "line 8, column 3: the row has 3 cells"),
        ("a.csv", CSV + '16,"one\n', "line 8: a quotation mark is not closed"),
        ("a.csv", LINES, "line 1: the row 'one', 'two; three' has no title 'text'"),
        ("a.csv", "id,body\n1,text\n", "line 1: the row 'id', 'body' has no title 'text'"),
        ("a.jsonl", '{"a": "x", "b": "y"}', "choose among a, b with --text-column"),
        ("a.docx", "", "end its name in .txt"),
    ],
    ids=range(12),
)
def test_a_fault_is_named_by_its_place(name, content, message, cli, embed):
    assert message in cli.error(embed(name, content))
    assert not Path("out.npy").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o out.csv", ".parquet or .npy"),
        ("-o out.npy --id-column id", "write .parquet"),
        ("-o a.parquet", "is an input"),
        ("-o out.npy --truncate-dim 9999", "truncate_dim must be from 1 to"),
        ("-o out.npy --prompt-name absent", "no prompt named 'absent'"),
        ("-o out.npy --model .", "has no config.json"),
    ],
)
def test_bad_options(options, message, cli, embed):
    assert message in cli.error(embed("a.parquet", FRAME.to_parquet(), options))


def test_a_failed_save_leaves_the_old_file(cli, embed, monkeypatch):
    def fail(descriptor):
        raise OSError("no room")

    Path("out.npy").write_text("earlier")
    monkeypatch.setattr(os, "fsync", fail)
    assert "cannot write out.npy" in cli.error(embed("a.txt", LINES))
    assert Path("out.npy").read_text() == "earlier"
    assert sorted(os.listdir()) == ["a.txt", "out.npy"]


def test_the_example_finds_sentences_by_meaning(capsys):
    example = runpy.run_path(Path(__file__).parents[2] / "examples" / "semantic_search.py")
    example["main"](example["QUESTIONS"])
    nearest = capsys.readouterr().out.splitlines()[1::3]
    for line, word in zip(nearest, ["rain", "router", "striker"], strict=True):
        assert word in line
